"""Checks candidate pairs by their true Jaccard similarity. An estimate from 128 MinHashes would be off by 0.035."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.duplicates.shingles import ShingleStore, Spans
from hf_dataprep.engine.jit import kernel
from hf_dataprep.io.scan.grouping import Entries, GroupReducer, Groups
from hf_dataprep.io.scan.scratch import Scratch

_SHINGLES_AT_ONCE = 4 << 20
_EMPTY = np.uint64(0)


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
