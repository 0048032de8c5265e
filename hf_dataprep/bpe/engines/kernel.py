"""Applying a list of merges to chunks.

In a chunk, the pair with the earliest merge is joined, the leftmost first, until no pair has a merge. With the merges
(l, o), (e, r) and (lo, w):

    l o w e r   ->   lo w e r   ->   lo w er   ->   low er

A merge is one number, `rank << 32 | result`, so the smallest is the earliest and brings its resulting id along.
"""

import numpy as np

from hf_dataprep.bpe.arrays import ONE, Bounds, Bytes, Int32s, Int64s, Records
from hf_dataprep.bpe.heap import KEY, TIE, drop_first, push
from hf_dataprep.engine.jit import kernel

NOT_A_TOKEN = -1  # in `whole_ids`, for a chunk that must be merged
SPARE_IDS = 2  # after the ids of all chunks, for a reader that copies two at a time

_SLOT = np.dtype([("pair", "i8"), ("merge", "i8")], align=True)  # the pair is `left << 32 | right`
_EMPTY = -1
_NO_MERGE = 2**62  # what an empty slot holds: later than any merge
_RESULT_BITS = 0xFFFFFFFF
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_SHORT = 48  # up to this many symbols, scanning for the earliest merge beats a heap
_ABSORBED = -1  # in place of an id that was joined to the one before it


def merge_table(merges: Int64s) -> Records:
    """A hash table from pairs to merges. `merges` has a row of ids (left, right, result) for each, earliest first."""
    table = np.empty(2 << len(merges).bit_length(), _SLOT)
    table["pair"] = _EMPTY
    table["merge"] = _NO_MERGE
    _fill(table, merges)
    return table


def merge_symbols(table: Records, symbols: Int32s, bounds: Bounds, whole: Int32s) -> tuple[Int32s, Int64s]:
    """`merge_chunks`, for chunks that start as ids and not as bytes."""
    identity = np.arange(int(symbols.max(initial=0)) + 1, dtype=np.int32)
    ids, starts = merge_chunks(table, identity, symbols, bounds, whole)
    return ids[: starts[-1]], starts


@kernel
def merge_chunks(
    table: Records, byte_ids: Int32s, data: Bytes | Int32s, bounds: Bounds, whole_ids: Int32s
) -> tuple[Int32s, Int64s]:
    """The ids of all chunks end to end, with spare room after them, and where each chunk's ids start.

    A chunk that has an id in `whole_ids` becomes that id, with no merging.
    """
    ids = np.empty(len(data) + SPARE_IDS, np.int32)
    starts = np.zeros(len(bounds), np.int64)
    pair_merges = np.empty(_SHORT, np.int64)
    for chunk in range(len(bounds) - 1):
        start = starts[chunk]
        if whole_ids[chunk] >= 0:
            ids[start] = whole_ids[chunk]
            starts[chunk + 1] = start + 1
            continue

        length = bounds[chunk + 1] - bounds[chunk]
        chunk_ids = ids[start : start + length]
        for at in range(length):
            chunk_ids[at] = byte_ids[data[bounds[chunk] + at]]
        if length <= _SHORT:
            starts[chunk + 1] = start + _merge_short(table, chunk_ids, pair_merges)
        else:
            starts[chunk + 1] = start + _merge_long(table, chunk_ids)
    return ids, starts


@kernel
def _position(table: Records, pair: np.int64) -> np.uint64:
    """Of the pair's slot, or of the empty one where it would go."""
    mask = np.uint64(len(table) - 1)
    position = (np.uint64(pair) * _MIX >> np.uint64(36)) & mask
    while table[position].pair != pair and table[position].pair != _EMPTY:
        position = (position + ONE) & mask
    return position


@kernel
def _fill(table: Records, merges: Int64s) -> None:
    for rank in range(len(merges)):
        left, right, result = merges[rank]
        pair = left << 32 | right
        slot = table[_position(table, pair)]
        slot.pair = pair
        slot.merge = rank << 32 | result


@kernel
def _merge_of(table: Records, left: int, right: int) -> int:
    return table[_position(table, np.int64(left) << 32 | right)].merge


@kernel
def _merge_short(table: Records, ids: Int32s, pair_merges: Int64s) -> int:
    """Merge in place, and return how many ids are left. `pair_merges[i]` is for the pair that starts at `ids[i]`."""
    length = len(ids)
    for at in range(length - 1):
        pair_merges[at] = _merge_of(table, ids[at], ids[at + 1])
    while True:
        earliest = _NO_MERGE
        joined = 0
        for at in range(length - 1):
            if pair_merges[np.uint64(at)] < earliest:
                earliest = pair_merges[np.uint64(at)]
                joined = at
        if earliest == _NO_MERGE:
            return length

        ids[joined] = earliest & _RESULT_BITS
        length -= 1
        for at in range(joined + 1, length):  # close the gap
            ids[np.uint64(at)] = ids[np.uint64(at + 1)]
            pair_merges[np.uint64(at)] = pair_merges[np.uint64(at + 1)]
        for at in range(max(joined - 1, 0), min(joined + 1, length - 1)):  # the pairs on both sides are new
            pair_merges[at] = _merge_of(table, ids[at], ids[at + 1])


@kernel
def _merge_long(table: Records, ids: Int32s) -> int:
    """`_merge_short` in n log n time: the ids form a linked list, and a heap holds (merge, position) for each pair."""
    length = len(ids)
    previous = np.arange(-1, length)
    following = np.arange(1, length + 1)
    heap = np.empty((2 * length, 2), np.int64)
    queued = 0
    for at in range(length - 1):
        merge = _merge_of(table, ids[at], ids[at + 1])
        if merge != _NO_MERGE:
            queued = push(heap, queued, merge, at)

    while queued:
        merge = heap[0, KEY]
        left = heap[0, TIE]
        queued = drop_first(heap, queued)
        right = following[left]
        if ids[left] == _ABSORBED or right == length or _merge_of(table, ids[left], ids[right]) != merge:
            continue  # the pair has changed since it was queued

        ids[left] = merge & _RESULT_BITS
        ids[right] = _ABSORBED
        following[left] = following[right]
        previous[following[left]] = left
        for at in (previous[left], left):  # the pairs on both sides are new
            if at >= 0 and following[at] < length:
                merge = _merge_of(table, ids[at], ids[following[at]])
                if merge != _NO_MERGE:
                    queued = push(heap, queued, merge, at)

    kept = 0
    for at in range(length):
        ids[kept] = ids[at]
        kept += ids[at] != _ABSORBED  # without a branch, which could not be predicted
    return kept
