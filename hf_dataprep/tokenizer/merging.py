"""Applying a list of merges to chunks.

In a chunk, the pair with the earliest merge is joined, the leftmost first, until no pair has a merge. With the merges
(l, o), (e, r) and (lo, w):

    l o w e r   ->   lo w e r   ->   lo w er   ->   low er

A merge is one number, `rank << 32 | result`, so the smallest is the earliest and brings its resulting id along.
"""

import numpy as np

from hf_dataprep.core.intrinsics import least_of, prefetch
from hf_dataprep.core.kernels import kernel
from hf_dataprep.tokenizer.arrays import (
    KEY,
    ONE,
    TIE,
    TWO,
    ZERO,
    Bounds,
    Bytes,
    Int32s,
    Int64s,
    Records,
    aligned_zeros,
    drop_first,
    push,
)

NOT_A_TOKEN = -1  # in `whole_ids`, for a chunk that must be merged
SPARE_IDS = 2  # after the ids of all chunks, for a reader that copies two at a time

_SLOT = np.dtype([("pair", "i8"), ("merge", "i8")], align=True)  # the pair is `left << 32 | right`
_LINE = np.uint64(4)  # slots in a line of the processor's cache
_HALF = np.uint64(32)  # of a word, in bits
_EMPTY = -1
_NO_MERGE = (2**31 - 1) << 32  # what an empty slot holds: later than any merge
_RESULT_BITS = 0xFFFFFFFF
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_POSITION_BITS = 9
_POSITION_MASK = np.uint32(2**_POSITION_BITS - 1)
_SHORT = 2**_POSITION_BITS - 1  # below this many symbols, scanning for the earliest merge beats a heap
_MOST_RANKS = 2 ** (32 - _POSITION_BITS) - 1
_NO_RANK = np.uint32(_MOST_RANKS << _POSITION_BITS)
_AT_ONCE = 48  # chunks that take turns
_ROOM = 4096  # for their symbols
_VECTOR = np.uint64(16)
_NO_SYMBOL = 2**31 - 1
_ABSORBED = -1  # in place of an id that was joined to the one before it


def merge_table(merges: Int64s) -> Records:
    """A hash table from pairs to merges. `merges` has a row of ids (left, right, result) for each, earliest first."""
    num_slots = 2 << max(3 * len(merges) // 2, 2).bit_length()  # two lines at least, and never half full
    table = aligned_zeros(num_slots, _SLOT)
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
    ids = np.empty(len(data) + SPARE_IDS, np.int32)  # at first, each chunk's ids stand where its bytes do
    lengths = np.ones(len(bounds) - 1, np.int64)
    short_chunks = np.empty(len(lengths), np.int64)
    num_short = 0
    for chunk in range(len(lengths)):
        start = np.int64(bounds[chunk])
        end = np.int64(bounds[chunk + 1])
        if whole_ids[chunk] >= 0:
            ids[start] = whole_ids[chunk]
            continue
        for at in range(np.uint64(start), np.uint64(end)):
            ids[at] = byte_ids[data[at]]
        lengths[chunk] = end - start
        if end - start >= _SHORT or len(table) > _MOST_RANKS:
            lengths[chunk] = _merge_long(table, ids[start:end])
        elif end - start > 1:
            short_chunks[num_short] = chunk
            num_short += 1

    places = np.empty(num_short, np.int64)
    for number in range(num_short):
        places[number] = bounds[short_chunks[number]]
    _merge_short(table, ids, short_chunks[:num_short], places, lengths)

    starts = np.zeros(len(bounds), np.int64)
    for chunk in range(len(lengths)):
        for at in range(np.uint64(lengths[chunk])):
            ids[np.uint64(starts[chunk]) + at] = ids[np.uint64(bounds[chunk]) + at]
        starts[chunk + 1] = starts[chunk] + lengths[chunk]
    return ids, starts


@kernel
def _merge_short(table: Records, ids: Int32s, chunks: Int64s, places: Int64s, lengths: Int64s) -> None:
    """Merge these chunks in place, and put their new lengths in `lengths`.

    Each step of a chunk waits for the table, which is larger than the processor's cache. So many chunks take turns:
    each asks for the slots of its new pairs, and reads them when its turn comes again.
    """
    # A chunk is a ring of symbols, closed by one that merges with nothing. All are in these arrays, end to end.
    symbols = np.empty(_ROOM, np.int32)
    previous = np.empty(_ROOM, np.uint16)
    following = np.empty(_ROOM, np.uint16)
    results = np.empty(_ROOM, np.int32)  # of the pair that starts here
    ranks = np.empty(_ROOM, np.uint32)  # with the position in the chunk below it, so that the least is the one to join
    firsts = np.empty(_AT_ONCE + 1, np.uint64)
    active = np.empty(_AT_ONCE, np.uint64)
    new_pairs = np.empty(_ROOM, np.uint16)  # where each pair starts whose slot has been asked for
    positions = np.empty(_ROOM, np.uint16)

    done = 0
    while done < len(chunks):
        count = 0
        num_new = ZERO
        firsts[0] = ZERO
        while count < _AT_ONCE and done + count < len(chunks) and firsts[count] < _ROOM - 2 * _SHORT:
            first = firsts[count]
            length = np.uint64(lengths[chunks[done + count]])
            place = np.uint64(places[done + count])
            for at in range(length):
                symbols[first + at] = ids[place + at]
                following[first + at] = first + at + ONE
                previous[first + at + ONE] = first + at
                positions[first + at] = at
            symbols[first + length] = _NO_SYMBOL
            previous[first] = first + length
            following[first + length] = first
            positions[first + length] = 0
            for at in range(first, first + length - ONE):
                prefetch(table, _home(table, _pair(symbols[at], symbols[at + ONE])))
                new_pairs[num_new] = at
                num_new += ONE
            for at in range(first + length - ONE, first + length + _VECTOR):
                ranks[at] = _NO_RANK
            active[count] = count
            count += 1
            firsts[count] = first + (length + _VECTOR) // _VECTOR * _VECTOR

        num_active = np.uint64(count)
        while num_active:
            for number in range(num_new):
                left = new_pairs[number]
                merge = _merge_of(table, symbols[left], symbols[following[left]])
                ranks[left] = np.uint64(merge) >> np.uint64(32) << np.uint64(_POSITION_BITS) | positions[left]
                results[left] = merge
            num_new = ZERO
            still_active = ZERO
            for turn in range(num_active):
                lane = active[turn]
                earliest = least_of(ranks, firsts[lane], firsts[lane + ONE] - firsts[lane])
                if earliest >= _NO_RANK:
                    continue
                joined = firsts[lane] + np.uint64(earliest & _POSITION_MASK)
                before = previous[joined]
                after = following[following[joined]]
                ranks[following[joined]] = _NO_RANK
                symbols[joined] = results[joined]
                following[joined] = after
                previous[after] = joined
                prefetch(table, _home(table, _pair(symbols[before], symbols[joined])))
                prefetch(table, _home(table, _pair(symbols[joined], symbols[after])))
                new_pairs[num_new] = before
                new_pairs[num_new + ONE] = joined
                num_new += TWO
                active[still_active] = lane
                still_active += ONE
            num_active = still_active

        for number_of_chunk in range(count):
            start = places[done + number_of_chunk]
            end = start
            symbol = firsts[number_of_chunk]
            while symbols[symbol] != _NO_SYMBOL:
                ids[end] = symbols[symbol]
                end += 1
                symbol = np.uint64(following[symbol])
            lengths[chunks[done + number_of_chunk]] = end - start
        done += count


@kernel
def _pair(left: int, right: int) -> np.int64:
    return np.int64(left) << 32 | right


@kernel
def _home(table: Records, pair: np.int64) -> np.uint64:
    """The first slot of a line. A product's top bits are its best."""
    lines = np.uint64(len(table)) // _LINE
    return ((np.uint64(pair) * _MIX >> _HALF) * lines >> _HALF) * _LINE


@kernel
def _position(table: Records, pair: np.int64) -> np.uint64:
    """Of the pair's slot, or of the empty one where it would go."""
    position = _home(table, pair)
    while table[position].pair != pair and table[position].pair != _EMPTY:
        position = (position + ONE) & np.uint64(len(table) - 1)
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
    """Which slot of a line holds the pair, if any, cannot be predicted. So all are compared, with no branch."""
    pair = _pair(left, right)
    line = _home(table, pair)
    while True:
        found = 0
        for position in range(_LINE):
            slot = table[line + position]
            found |= (slot.merge ^ _NO_MERGE) & -np.int64(slot.pair == pair)
        if found | np.int64(table[line + _LINE - ONE].pair == _EMPTY):
            return found ^ _NO_MERGE
        line = (line + _LINE) & np.uint64(len(table) - 1)


@kernel
def _merge_long(table: Records, ids: Int32s) -> int:
    """Merge in place, in n log n time, and return how many ids are left.

    The ids form a linked list, and a heap holds (merge, position) for each pair.
    """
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
