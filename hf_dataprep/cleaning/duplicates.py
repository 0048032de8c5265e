"""Finds each text that repeats one that is kept.

1. A stage stores each text's tokens, and gives the driver its digest. Equal digests are exact duplicates.
2. Workers hash the other texts into bands, and group them by band into buckets.
3. They find the templates of the texts that share buckets.
4. They pair each text with a bounded number of each bucket's earlier ones, so a bucket of a million costs linear time,
   and compare each pair. The price is that a pair can be missed if every bucket that it shares is crowded.
5. The driver goes through the matches in order. A text whose match is gone stays, and looks again in another round.

The result is the same however the work is cut. Within these steps a text is called a row, and is numbered by its place
in the `ShingleStore`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.minhash import BAND_ENTRY, IS_END, Banding, MakeBands, ShingleStore, Spans, StoredShingles
from hf_dataprep.cleaning.phrases import spread
from hf_dataprep.cleaning.resemblance import compare_pairs
from hf_dataprep.cleaning.templates import LEAST_WAYS, find_forks
from hf_dataprep.core.kernels import kernel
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

_ROWS_PER_KEY = 1024  # neighbours are checked together, since their tokens can be read together
_ROWS_AT_ONCE = 1 << 15
_TOKENS_AT_ONCE = 4 << 20

_MOST_RETRIES = 6  # of a row whose match is gone. If it has found no kept one by then, it stays
_NO_MATCH = -1

_LEAST_WITNESSES = 3  # in a bucket, for its rows to be searched for a template
_WITNESSES_PER_BUCKET = 32  # about so many of a larger one are drawn


@dataclass(frozen=True)
class _Buckets:
    """The rows of each bucket, in order, and then those of the next."""

    rows: StoredBytes
    sizes: StoredBytes

    def load(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        return np.frombuffer(self.rows.load(), np.int64), np.frombuffer(self.sizes.load(), np.int64)


@dataclass(frozen=True)
class _SharedBuckets:
    bands: _Buckets
    ends: _Buckets  # of rows that begin or end alike. They only lead to templates


@dataclass(frozen=True)
class _KeepSharedBuckets(GroupReducer[_SharedBuckets]):
    ranks: NDArray[np.uint64] | None  # by which a bucket's rows are ordered, if not by their numbers

    def reduce(self, groups: Groups, scratch: Scratch) -> _SharedBuckets:
        sizes = np.diff(groups.bounds)
        is_end = groups.entries["key"][groups.bounds[:-1]] & IS_END != 0

        def store(is_stored: NDArray[np.bool_]) -> _Buckets:
            rows = groups.entries["row"][np.repeat(is_stored, sizes)]
            if self.ranks is not None:
                rows = rows[np.lexsort([self.ranks[rows], np.repeat(np.flatnonzero(is_stored), sizes[is_stored])])]
            return _Buckets(scratch.store_bytes(rows.tobytes()), scratch.store_bytes(sizes[is_stored].tobytes()))

        return _SharedBuckets(store(~is_end & (sizes > 1)), store(is_end & (sizes >= LEAST_WAYS)))


@dataclass(frozen=True)
class _Reach:
    """Which of a bucket's earlier rows a row is paired with."""

    all_up_to: int  # if there are no more than this, all of them. Otherwise:
    first: int
    last: int
    least_rows: int = 2  # smaller buckets are passed over


# Most duplicates match the first row of a bucket. Only those that do not are worth a wider search.
_NARROW = _Reach(all_up_to=1, first=1, last=0)
_WIDE = _Reach(all_up_to=32, first=2, last=2)
_WIDER_THAN_NARROW = replace(_WIDE, least_rows=3)


@dataclass(frozen=True)
class _ProposePairs(Task[_Buckets, list[StoredBytes]]):
    label = "Pairing"
    reach: _Reach
    is_seeking: NDArray[np.uint8]  # a bit for each row: whether it looks for a match
    is_matchable: NDArray[np.uint8]  # and whether it can be one

    def run(self, item: _Buckets, scratch: Scratch) -> list[StoredBytes]:
        rows, sizes = item.load()
        is_matchable = _bits_at(self.is_matchable, rows)
        matchable = rows[is_matchable]
        num_earlier = _count_earlier(is_matchable, sizes)
        bucket_starts = _count_earlier(is_matchable, np.array([len(rows)])) - num_earlier  # in `matchable`

        is_reached = np.repeat(sizes >= self.reach.least_rows, sizes)
        is_seeking = _bits_at(self.is_seeking, rows)
        # A row that seeks again was gone when the later ones sought, so they must too.
        is_seeking |= is_matchable & (_count_earlier(is_seeking, sizes) > 0)
        seekers = np.flatnonzero(is_seeking & is_reached & (num_earlier > 0))
        stored = []
        for start in range(0, len(seekers), _ROWS_AT_ONCE):
            some = seekers[start : start + _ROWS_AT_ONCE]
            owners, places = self._partners(num_earlier[some])
            pairs = np.empty(len(owners), _PAIR_ENTRY)
            pairs["row"] = rows[some][owners]
            pairs["earlier"] = matchable[bucket_starts[some][owners] + places]
            pairs["key"] = pairs["row"] // _ROWS_PER_KEY
            stored.append(store_entries(scratch, pairs))
        return stored

    def _partners(self, num_earlier: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each pair, its row's index in `num_earlier`, and its partner's place in the bucket."""
        reach = self.reach
        counts = np.where(num_earlier <= reach.all_up_to, num_earlier, reach.first + reach.last)
        owners, places = spread(np.zeros_like(counts), counts)
        num_passed_over = (num_earlier - counts)[owners]
        return owners, np.where(places < reach.first, places, places + num_passed_over)


def _count_earlier(is_counted: NDArray[np.bool_], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each row of some buckets, how many before it in its bucket are counted."""
    before: NDArray[np.int64] = np.cumsum(is_counted) - is_counted
    return before - np.repeat(before[np.cumsum(sizes) - sizes], sizes)


def _bits_at(bits: NDArray[np.uint8], rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    return np.asarray((bits[rows >> 3] >> (7 - (rows & 7))) & 1 == 1)


@dataclass(frozen=True)
class Matches:
    """Rows, each with an earlier row that it resembles."""

    rows: np.ndarray
    earlier: np.ndarray
    similarities: np.ndarray


@dataclass(frozen=True)
class CheckPairs(GroupReducer[Matches]):
    """A row's match is the earliest of its candidates that reaches the threshold."""

    store: ShingleStore
    forks: NDArray[np.uint64]
    threshold: float
    finds_all: bool  # of a row's matches

    def reduce(self, groups: Groups, scratch: Scratch) -> Matches:
        pairs = _distinct_pairs(groups.entries)
        rows, indices = np.unique(pairs, return_inverse=True)
        indices = indices.reshape(pairs.shape)
        spans = self.store.locate(rows)

        loaded_so_far = np.cumsum(spans.sizes[indices].sum(axis=1))
        starts = np.flatnonzero(np.diff(loaded_so_far // _TOKENS_AT_ONCE, prepend=-1))
        similarities = np.zeros(len(pairs))
        for start, end in pairwise([*starts, len(pairs)]):
            similarities[start:end] = self._compare(spans, indices[start:end])

        passed = np.flatnonzero(similarities)
        if not self.finds_all:
            passed = passed[np.diff(pairs[passed, 0], prepend=-1) != 0]
        return Matches(pairs[passed, 0], pairs[passed, 1], similarities[passed])

    def _compare(self, spans: Spans, pairs: NDArray[np.int64]) -> NDArray[np.float64]:
        """`pairs` are indices in `spans`."""
        wanted, indices = np.unique(pairs, return_inverse=True)
        tokens = self.store.load(spans.take(wanted))
        indices = indices.reshape(pairs.shape)
        return np.asarray(
            compare_pairs(tokens.values, tokens.bounds, indices, self.forks, self.threshold, self.finds_all)
        )


def _distinct_pairs(entries: Entries) -> NDArray[np.int64]:
    """Lines of a row and an earlier row. A row's entries are together already, and its earlier rows come to ascend."""
    begins_row = np.diff(entries["row"], prepend=-1) != 0
    limit = entries["earlier"].max(initial=0) + 1
    packed = np.sort((np.cumsum(begins_row) - 1) * limit + entries["earlier"])
    ranks, earlier = np.divmod(packed[np.diff(packed, prepend=-1) != 0], limit)
    return np.stack([entries["row"][begins_row][ranks], earlier], axis=1)


class _Search:
    """Steps 1 to 3, after which rows can look for matches. `originals` has the row that stands for each row."""

    def __init__(
        self,
        workspace: Workspace,
        batches: Sequence[StoredShingles],
        is_wanted: NDArray[np.bool_],
        threshold: float,
        *,
        num_others: int = 0,
        for_groups: bool = False,
    ) -> None:
        """The first `num_others` rows are those of another set."""
        self._workspace = workspace
        bounds = np.cumsum([0, *(len(batch.text_bytes) for batch in batches)])
        store = ShingleStore([batch.file for batch in batches], bounds[:-1])
        digests = np.concatenate([batch.digests for batch in batches])

        # Rows with no text may differ in all else.
        is_compared = is_wanted & np.concatenate([batch.text_bytes > 0 for batch in batches])
        is_preferred = np.concatenate([batch.is_composed for batch in batches])
        self.originals = _originals(digests, is_compared, is_preferred | (np.arange(len(digests)) < num_others))
        is_original = is_compared & (self.originals == np.arange(len(digests)))

        keys = workspace.run(MakeBands(Banding.for_threshold(threshold)), store.in_parts(is_original))
        ranks = digests[:, 0].copy() if for_groups else None
        shared = list(RowGroups.of(workspace, BAND_ENTRY, keys).reduce(_KeepSharedBuckets(ranks)))
        self._buckets = [one.bands for one in shared if one.bands.rows.size]
        forks = find_forks(workspace, store, _witnesses(shared, digests[:, 1]))
        self._check = CheckPairs(store, forks, threshold, finds_all=for_groups)

    def matches(
        self, reach: _Reach, is_seeking: NDArray[np.bool_], is_matchable: NDArray[np.bool_]
    ) -> Iterator[Matches]:
        propose = _ProposePairs(reach, np.packbits(is_seeking), np.packbits(is_matchable))
        pairs = RowGroups.of(self._workspace, _PAIR_ENTRY, self._workspace.run(propose, self._buckets))
        return iter(()) if pairs.is_empty else pairs.reduce(self._check)


def _originals(
    digests: NDArray[np.uint64], is_compared: NDArray[np.bool_], is_preferred: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """For each row, the first preferred one with its digest, or else the first."""
    rows = np.append(np.flatnonzero(is_compared & is_preferred), np.flatnonzero(is_compared & ~is_preferred))
    rows = rows[grouping.order_by_key(digests[rows, 0])]
    bounds = grouping.bounds_of_groups(digests[rows, 0])
    firsts = np.repeat(rows[bounds[:-1]], np.diff(bounds))
    originals = np.arange(len(digests))
    originals[rows] = np.where(digests[rows, 1] == digests[firsts, 1], firsts, rows)
    return originals


def _witnesses(shared: Sequence[_SharedBuckets], lots: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """The rows to look for templates in. They are drawn by their digests, which do not depend on their order."""
    has_candidate = np.zeros(len(lots), bool)
    for one in shared:
        has_candidate[one.bands.load()[0]] = True

    is_witness = np.zeros(len(lots), bool)
    for buckets in (buckets for one in shared for buckets in (one.bands, one.ends) if buckets.rows.size):
        rows, sizes = buckets.load()
        matters = np.logical_or.reduceat(has_candidate[rows], np.cumsum(sizes) - sizes) & (sizes >= _LEAST_WITNESSES)
        chances = np.where(matters, _WITNESSES_PER_BUCKET / sizes, 0)
        is_witness[rows[lots[rows] < np.repeat(chances * 2.0**64, sizes)]] = True
    return is_witness


def find_duplicates(
    workspace: Workspace,
    batches: Sequence[StoredShingles],
    is_wanted: NDArray[np.bool_],
    threshold: float,
    against: Sequence[Scanned[StoredShingles]] = (),
) -> list[Removal]:
    """The wanted texts that repeat one that is kept, or, if `against` is given, one of its rows instead."""
    if not batches:
        return []
    other_rows = joined((other.row_numbers for other in against), np.int64)
    num_others = len(other_rows)
    batches = [*(other.value for other in against), *batches]
    is_wanted = np.append(np.ones(num_others, bool), is_wanted)
    search = _Search(workspace, batches, is_wanted, threshold, num_others=num_others)
    is_ours = np.arange(len(is_wanted)) >= num_others
    may_be_match = ~is_ours if against else is_ours
    matches, similarities = _near_copies(search, is_ours, may_be_match)

    # A copy goes the way of its original.
    matches = matches[search.originals]
    is_near = matches != _NO_MATCH
    is_exact = is_ours & ~is_near & (search.originals != np.arange(len(matches))) & may_be_match[search.originals]
    found = [
        (EXACT, is_exact, search.originals[is_exact], np.ones(is_exact.sum())),
        (NEAR, is_near, matches[is_near], similarities[search.originals[is_near]]),
    ]
    match_in = "against" if against else "data"
    return [
        Removal(reason, np.flatnonzero(is_found) - num_others, figures, other_rows[rows] if against else rows, match_in)
        for reason, is_found, rows, figures in found
    ]


def _near_copies(
    search: _Search, may_go: NDArray[np.bool_], may_be_match: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Each row's match, which has none itself, and their similarity."""
    matches = np.full(len(may_go), _NO_MATCH)
    similarities = np.zeros(len(may_go))

    def seek(reach: _Reach, is_seeking: NDArray[np.bool_]) -> NDArray[np.bool_]:
        is_kept = matches == _NO_MATCH
        for found in search.matches(reach, is_seeking & is_kept, may_be_match & is_kept):
            matches[found.rows] = found.earlier
            similarities[found.rows] = found.similarities
        return np.asarray(_break_chains(matches))

    is_released = seek(_NARROW, may_go)
    is_released |= seek(_WIDER_THAN_NARROW, may_go)
    for _ in range(_MOST_RETRIES):
        if is_released.any():
            is_released = seek(_WIDE, is_released)
    return matches, similarities


@kernel
def _break_chains(matches: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Take away each match that has a match itself, and return the rows that lost theirs."""
    is_released = np.zeros(len(matches), np.bool_)
    for row in range(len(matches)):
        if matches[row] != _NO_MATCH and matches[matches[row]] != _NO_MATCH:
            matches[row] = _NO_MATCH
            is_released[row] = True
    return is_released


def duplicate_groups(workspace: Workspace, batches: Sequence[StoredShingles], threshold: float) -> NDArray[np.int64]:
    """For each text, the lowest number among those that a chain of duplicates connects it with.

    The groups do not depend on the order of the texts.
    """
    if not batches:
        return np.zeros(0, np.int64)
    is_any = np.ones(sum(len(batch.text_bytes) for batch in batches), bool)
    search = _Search(workspace, batches, is_any, threshold, for_groups=True)
    found = list(search.matches(_WIDE, is_any, is_any))
    rows = joined([np.arange(len(is_any)), *(one.rows for one in found)], np.int64)
    partners = joined([search.originals, *(one.earlier for one in found)], np.int64)
    return np.asarray(grouping.connected(len(is_any), rows, partners))
