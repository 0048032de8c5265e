"""Finds each text that repeats an earlier one.

1. A stage stores each text's shingles, and gives the driver its digest. Equal digests are exact duplicates.
2. Workers hash the other texts into bands, and group them by band into buckets.
3. They pair each text with a bounded number of each bucket's earlier ones, so a bucket of a million costs linear time.
4. They compute each pair's true Jaccard similarity. An estimate from 128 MinHashes would be off by 0.035.

No verdict depends on another, so the result is the same however the work is cut. Within these steps a text is called a
row, and is numbered by its place in the `ShingleStore`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.minhash import BAND_ENTRY, Banding, MakeBands, ShingleStore, Spans, StoredShingles, WantedRows
from hf_dataprep.core.kernels import kernel
from hf_dataprep.core.workers import in_groups_of
from hf_dataprep.pipeline import grouping
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.corpus import Scanned
from hf_dataprep.pipeline.grouping import Entries, GroupReducer, Groups, RowGroups, store_entries
from hf_dataprep.pipeline.kept import Removal, joined
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Task

EXACT = "exact duplicate"
NEAR = "near duplicate"


_PAIR_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64), ("earlier", np.int64)])

_ROWS_PER_KEY = 1024  # neighbours are checked together, since their shingles can be read together
_ROWS_AT_ONCE = 1 << 15

_SHINGLES_AT_ONCE = 4 << 20
_EMPTY = np.uint64(0)


@dataclass(frozen=True)
class _Buckets:
    """The rows of each bucket, ascending, and then those of the next."""

    rows: StoredBytes
    sizes: StoredBytes


@dataclass(frozen=True)
class _KeepSharedBuckets(GroupReducer[_Buckets]):
    def reduce(self, groups: Groups, scratch: Scratch) -> _Buckets:
        sizes = np.diff(groups.bounds)
        rows = groups.entries["row"][np.repeat(sizes > 1, sizes)]
        return _Buckets(scratch.store_bytes(rows.tobytes()), scratch.store_bytes(sizes[sizes > 1].tobytes()))


@dataclass(frozen=True)
class _Reach:
    """Which of a bucket's earlier rows a row is paired with."""

    all_up_to: int  # if there are no more than this, all of them. Otherwise:
    first: int
    last: int


# Most duplicates match the first row of a bucket. Only those that do not are worth a wider search.
_REACHES = (_Reach(all_up_to=1, first=1, last=0), _Reach(all_up_to=32, first=2, last=2))


@dataclass(frozen=True)
class _ProposePairs(Task[_Buckets, list[StoredBytes]]):
    label = "Pairing"
    reach: _Reach
    is_unmatched: NDArray[np.uint8]  # a bit for each row: whether it still looks for a match
    num_matchable: int  # only this many rows, the first, can be a match
    num_paired: int  # so many of each bucket's first rows were paired with the rest in an earlier round

    def run(self, item: _Buckets, scratch: Scratch) -> list[StoredBytes]:
        rows = np.frombuffer(item.rows.load(), np.int64)
        sizes = np.frombuffer(item.sizes.load(), np.int64)
        bucket_starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
        matchable_before = np.append(0, np.cumsum(rows < self.num_matchable))
        num_earlier = matchable_before[:-1] - matchable_before[bucket_starts]

        is_unmatched = (self.is_unmatched[rows >> 3] >> (7 - (rows & 7))) & 1 == 1
        seekers = np.flatnonzero(is_unmatched & (num_earlier > self.num_paired))
        stored = []
        for start in range(0, len(seekers), _ROWS_AT_ONCE):
            some = seekers[start : start + _ROWS_AT_ONCE]
            owners, places = self._partners(num_earlier[some])
            pairs = np.empty(len(owners), _PAIR_ENTRY)
            pairs["row"] = rows[some][owners]
            pairs["earlier"] = rows[bucket_starts[some][owners] + places]
            pairs["key"] = pairs["row"] // _ROWS_PER_KEY
            stored.append(store_entries(scratch, pairs))
        return stored

    def _partners(self, num_earlier: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each pair, its row's index in `num_earlier`, and its partner's place in the bucket."""
        reach = self.reach
        num_reached = np.where(num_earlier <= reach.all_up_to, num_earlier, reach.first + reach.last)
        counts = num_reached - self.num_paired
        owners = np.repeat(np.arange(len(counts)), counts)
        places = self.num_paired + np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        num_passed_over = (num_earlier - num_reached)[owners]
        return owners, np.where(places < reach.first, places, places + num_passed_over)


@dataclass(frozen=True)
class Matches:
    """Each row once, with an earlier row that it is similar enough to."""

    rows: np.ndarray
    earlier: np.ndarray
    similarities: np.ndarray


@dataclass(frozen=True)
class CheckPairs(GroupReducer[Matches]):
    """A row's match is the earliest of its candidates that reaches the threshold."""

    store: ShingleStore
    threshold: float

    def reduce(self, groups: Groups, scratch: Scratch) -> Matches:
        pairs = _distinct_pairs(groups.entries)
        rows, indices = np.unique(pairs, return_inverse=True)
        indices = indices.reshape(pairs.shape)
        spans = self.store.locate(rows)

        loaded_so_far = np.cumsum(spans.sizes[indices].sum(axis=1))
        starts = np.flatnonzero(np.diff(loaded_so_far // _SHINGLES_AT_ONCE, prepend=-1))
        similarities = np.zeros(len(pairs))
        for start, end in pairwise([*starts, len(pairs)]):
            similarities[start:end] = self._compare(spans, indices[start:end])

        passed = np.flatnonzero(similarities)
        firsts = passed[np.diff(pairs[passed, 0], prepend=-1) != 0]
        return Matches(pairs[firsts, 0], pairs[firsts, 1], similarities[firsts])

    def _compare(self, spans: Spans, pairs: NDArray[np.int64]) -> NDArray[np.float64]:
        """`pairs` are indices in `spans`."""
        wanted, indices = np.unique(pairs, return_inverse=True)
        shingles = self.store.load(spans.take(wanted))
        table = np.empty(_table_size(shingles.counts.max()), np.uint64)
        ends = _drop_repeats(shingles.values, shingles.bounds, table)
        similarities = np.zeros(len(pairs))
        indices = indices.reshape(pairs.shape)
        _find_matches(shingles.values, shingles.bounds, ends, indices, self.threshold, table, similarities)
        return similarities


def _distinct_pairs(entries: Entries) -> NDArray[np.int64]:
    """Lines of a row and an earlier row. A row's entries are together already, and its earlier rows come to ascend."""
    begins_row = np.diff(entries["row"], prepend=-1) != 0
    limit = entries["earlier"].max(initial=0) + 1
    packed = np.sort((np.cumsum(begins_row) - 1) * limit + entries["earlier"])
    ranks, earlier = np.divmod(packed[np.diff(packed, prepend=-1) != 0], limit)
    return np.stack([entries["row"][begins_row][ranks], earlier], axis=1)


@kernel
def _table_size(num_values: int) -> int:
    """Of a set with open addressing: a power of two, with room for short searches."""
    size = 4
    while size < 4 * num_values:
        size *= 2
    return size


@kernel
def _slot_of(table: NDArray[np.uint64], value: np.uint64) -> np.uint64:
    """Where the value is, or else the empty slot where it belongs."""
    mask = np.uint64(len(table) - 1)
    slot = value & mask
    while table[slot] != value and table[slot] != _EMPTY:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _drop_repeats(
    shingles: NDArray[np.uint64], bounds: NDArray[np.int64], room: NDArray[np.uint64]
) -> NDArray[np.int64]:
    """Move each row's distinct shingles to its start, and return where they end."""
    ends = np.empty(len(bounds) - 1, np.int64)
    for row in range(len(ends)):
        table = room[: _table_size(bounds[row + 1] - bounds[row])]
        table[:] = _EMPTY
        end = bounds[row]
        for index in range(bounds[row], bounds[row + 1]):
            shingle = max(shingles[index], np.uint64(1))  # 0 marks an empty slot
            slot = _slot_of(table, shingle)
            if table[slot] == _EMPTY:
                table[slot] = shingle
                shingles[end] = shingle
                end += 1
        ends[row] = end
    return ends


@kernel
def _find_matches(
    shingles: NDArray[np.uint64],
    starts: NDArray[np.int64],
    ends: NDArray[np.int64],
    pairs: NDArray[np.int64],
    threshold: float,
    room: NDArray[np.uint64],
    similarities: NDArray[np.float64],
) -> None:
    """Set the similarity of each row's first pair that reaches the threshold."""
    table = room
    row_in_table = matched_row = -1
    for pair in range(len(pairs)):
        row = pairs[pair, 0]
        own = shingles[starts[row] : ends[row]]
        other = shingles[starts[pairs[pair, 1]] : ends[pairs[pair, 1]]]
        if row == matched_row or min(len(own), len(other)) / max(len(own), len(other)) < threshold:
            continue
        if row != row_in_table:
            table = room[: _table_size(len(own))]
            table[:] = _EMPTY
            for shingle in own:
                table[_slot_of(table, shingle)] = shingle
            row_in_table = row

        shared = 0
        for shingle in other:
            shared += table[_slot_of(table, shingle)] == shingle
        similarity = shared / (len(own) + len(other) - shared)
        if similarity >= threshold:
            similarities[pair] = similarity
            matched_row = row


def find_duplicates(
    workspace: Workspace,
    batches: Sequence[StoredShingles],
    is_wanted: NDArray[np.bool_],
    threshold: float,
    against: Sequence[Scanned[StoredShingles]] = (),
) -> list[Removal]:
    """The wanted texts that repeat an earlier one, or, if `against` is given, one of its rows instead."""
    if not batches:
        return []
    other_rows = joined((other.row_numbers for other in against), np.int64)
    num_others = len(other_rows)
    batches = [*(other.value for other in against), *batches]
    bounds = np.cumsum([0, *(len(batch.text_bytes) for batch in batches)])
    store = ShingleStore([batch.file for batch in batches], bounds[:-1])
    num_matchable = num_others if against else int(bounds[-1])

    # Rows with no text may differ in all else, such as their pictures.
    is_compared = np.concatenate([batch.text_bytes > 0 for batch in batches])
    is_compared[num_others:] &= is_wanted
    copies = _exact_copies(np.concatenate([batch.digests for batch in batches]), is_compared, num_matchable)
    is_compared[copies.rows] = False
    buckets = _buckets(workspace, store, is_compared, Banding.for_threshold(threshold))

    is_unmatched = is_compared.copy()
    is_unmatched[:num_others] = False
    near = _near_copies(workspace, buckets, CheckPairs(store, threshold), is_unmatched, num_matchable)

    removals = []
    for reason, found in [(EXACT, copies), *((NEAR, matches) for matches in near)]:
        is_ours = found.rows >= num_others
        texts = found.rows[is_ours] - num_others
        matches = other_rows[found.earlier[is_ours]] if against else found.earlier[is_ours]
        removals.append(Removal(reason, texts, found.similarities[is_ours], matches, "against" if against else "data"))
    return removals


def _exact_copies(digests: NDArray[np.uint64], is_wanted: NDArray[np.bool_], num_matchable: int) -> Matches:
    rows = np.flatnonzero(is_wanted)
    rows = rows[grouping.order_by_key(digests[rows, 0])]
    bounds = grouping.bounds_of_groups(digests[rows, 0])
    firsts = np.repeat(rows[bounds[:-1]], np.diff(bounds))
    is_copy = (rows != firsts) & (firsts < num_matchable) & (digests[rows, 1] == digests[firsts, 1])
    return Matches(rows[is_copy], firsts[is_copy], np.ones(is_copy.sum()))


def _buckets(
    workspace: Workspace, store: ShingleStore, is_compared: NDArray[np.bool_], banding: Banding
) -> list[_Buckets]:
    masks = np.split(is_compared, store.first_rows[1:])
    wanted = [
        WantedRows(file, first_row, mask)
        for file, first_row, mask in zip(store.files, store.first_rows.tolist(), masks, strict=True)
        if mask.any()
    ]
    items = list(in_groups_of(wanted, grouping.PARTITION_BYTES, lambda rows: rows.file.values.size))
    bands = _grouped(workspace, BAND_ENTRY, workspace.run(MakeBands(banding), items))
    return [buckets for buckets in bands.reduce(_KeepSharedBuckets()) if buckets.rows.size]


def _near_copies(
    workspace: Workspace,
    buckets: list[_Buckets],
    check: CheckPairs,
    is_unmatched: NDArray[np.bool_],
    num_matchable: int,
) -> Iterator[Matches]:
    num_paired = 0
    for reach in _REACHES:
        propose = _ProposePairs(reach, np.packbits(is_unmatched), num_matchable, num_paired)
        pairs = _grouped(workspace, _PAIR_ENTRY, workspace.run(propose, buckets))
        if pairs.is_empty:
            return
        for matches in pairs.reduce(check):
            is_unmatched[matches.rows] = False
            yield matches
        num_paired = reach.first


def _grouped(workspace: Workspace, entry_type: np.dtype[np.void], stored: Iterable[list[StoredBytes]]) -> RowGroups:
    groups = RowGroups(workspace, entry_type)
    for entries in chain.from_iterable(stored):
        groups.add(entries)
    return groups
