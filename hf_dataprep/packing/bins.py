"""Bin packing: which pack each sequence goes into.

Best fit takes the sequences longest first, and puts each into the fullest pack that has room for it. With a capacity
of 10 and the lengths 3, 7, 2, 6 and 4:

    7 opens pack 0, which has room for 3
    6 opens pack 1, which has room for 4
    4 fits only pack 1, and fills it
    3 fits only pack 0, and fills it
    2 opens pack 2

It takes linear time, because no step searches the packs. A counting sort orders the sequences. Packs with the same
room form a stack, and a bit set of the rooms whose stacks are not empty gives the smallest room that will do.
`tests/reference/bins.py` is the plain twin.
"""

from bisect import bisect_left, insort
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.kernels import TwinChoice, kernel
from hf_dataprep.packing.options import Strategy

Counts = NDArray[np.int64]
PackNumbers = NDArray[np.int32]
Bits = NDArray[np.uint64]

_NONE = -1  # no pack, or no room
_NO_LIMIT = 2**62
_MAX_PROBES = 256  # packs looked at for one with room for the tiles too, before a new one is opened
_CHOICE = TwinChoice("packing/bins.py", twin_speed=200_000, load_seconds=0.5, compile_seconds=2, is_of_bytes=False)


def assign(lengths: Counts, tiles: Counts, capacity: int, max_tiles: int | None, strategy: Strategy) -> PackNumbers:
    """Give each sequence the number of its pack, from 0. Every sequence must have a token, and fit on its own.

    A pack holds at most `capacity` tokens, and at most `max_tiles` tiles of pictures.
    """
    tile_limit = max_tiles or _NO_LIMIT
    wants_kernel = _CHOICE.wants_kernel(len(lengths))
    if strategy != "best_fit":  # what is concatenated is already cut so that each pack comes out full
        in_order = _in_order if wants_kernel else _in_order.py_func
        return np.asarray(in_order(lengths, tiles, capacity, tile_limit))
    if not wants_kernel and not max_tiles:
        return _best_fit_in_python(lengths, capacity)

    # The kernel's tables grow with the capacity, which a small group cannot use.
    capacity = min(capacity, int(lengths.sum()))
    # The large arrays are made here, because NumPy asks for huge pages and numba does not.
    below = np.empty(len(lengths), np.int32)
    sorted_packs = np.empty(len(lengths), np.int32)

    first_ranks = _first_ranks(lengths, capacity)
    sorted_tiles = np.zeros(0, np.int64)
    if max_tiles:
        sorted_tiles = _in_sorted_order(tiles, lengths, first_ranks)
    _best_fit(first_ranks, sorted_tiles, tile_limit, below, sorted_packs)

    packs = below  # the stacks are done with, so their memory holds the answer
    _in_given_order(sorted_packs, lengths, first_ranks, packs)
    return packs


def _best_fit_in_python(lengths: Counts, capacity: int) -> PackNumbers:
    """The same packs, for inputs that are not worth loading the kernels for."""
    packs = np.empty(len(lengths), np.int32)
    stacks: dict[int, list[int]] = defaultdict(list)  # by room
    rooms: list[int] = []  # in order, one for each pack that has any
    num_packs = 0
    order = np.argsort(-lengths, kind="stable")
    for sequence, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        place = bisect_left(rooms, length)
        if place < len(rooms):
            room = rooms.pop(place)
            pack = stacks[room].pop()
        else:
            room = capacity
            pack = num_packs
            num_packs += 1
        packs[sequence] = pack
        if room > length:
            stacks[room - length].append(pack)
            insort(rooms, room - length)
    return packs


@kernel
def _in_order(lengths: Counts, tiles: Counts, capacity: int, max_tiles: int) -> PackNumbers:
    """Keep one pack open, and close it when the next sequence does not fit."""
    packs = np.empty(len(lengths), np.int32)
    pack = 0
    tokens_held = 0
    tiles_held = 0
    for sequence in range(len(lengths)):
        if tokens_held + lengths[sequence] > capacity or tiles_held + tiles[sequence] > max_tiles:
            pack += 1
            tokens_held = 0
            tiles_held = 0
        packs[sequence] = pack
        tokens_held += lengths[sequence]
        tiles_held += tiles[sequence]
    return packs


# The counting sort. A sequence's rank is its position once all are sorted, longest first and otherwise as given.
# The order itself is never built: the next free rank of each length is enough to go either way.


@kernel
def _first_ranks(lengths: Counts, capacity: int) -> Counts:
    """For each length from 0 to `capacity`, its first rank: the number of sequences that are longer."""
    counts = np.zeros(capacity + 1, np.int64)
    for length in lengths:
        counts[length] += 1
    return len(lengths) - np.cumsum(counts)


@kernel
def _in_sorted_order(values: Counts, lengths: Counts, first_ranks: Counts) -> Counts:
    sorted_values = np.empty(len(values), np.int64)
    next_ranks = first_ranks.copy()
    for sequence in range(len(lengths)):
        length = lengths[sequence]
        sorted_values[next_ranks[length]] = values[sequence]
        next_ranks[length] += 1
    return sorted_values


@kernel
def _in_given_order(sorted_packs: PackNumbers, lengths: Counts, first_ranks: Counts, packs: PackNumbers) -> None:
    next_ranks = first_ranks.copy()
    for sequence in range(len(lengths)):
        length = lengths[sequence]
        packs[sequence] = sorted_packs[next_ranks[length]]
        next_ranks[length] += 1


# The set of rooms. `rooms` has a bit for each room that some pack has, 64 to a word. `used_words` has a bit for each
# word of `rooms` that is not zero, so a search skips 4,096 absent rooms at a step.


@kernel
def _bit(number: int) -> np.uint64:
    """The bit that stands for `number` in its word."""
    return np.uint64(1) << np.uint64(number & 63)


@kernel
def _lowest_bit(word: np.uint64) -> int:
    """The position of the lowest bit that is set, found by halving."""
    position = 0
    for width in (32, 16, 8, 4, 2, 1):
        low_bits = word & np.uint64((1 << width) - 1)
        if low_bits == 0:
            word >>= np.uint64(width)
            position += width
    return position


@kernel
def _next_room(rooms: Bits, used_words: Bits, least: int) -> int:
    """The smallest room of at least `least` that some pack has."""
    rest_of_word = rooms[least >> 6] >> np.uint64(least & 63)
    if rest_of_word:
        return least + _lowest_bit(rest_of_word)

    word_number = (least >> 6) + 1
    while word_number >> 6 < len(used_words):
        later_words = used_words[word_number >> 6] >> np.uint64(word_number & 63)
        if later_words:
            word_number += _lowest_bit(later_words)
            return word_number * 64 + _lowest_bit(rooms[word_number])
        word_number = (word_number | 63) + 1  # the next multiple of 64
    return _NONE


@kernel
def _best_fit(
    first_ranks: Counts, sorted_tiles: Counts, max_tiles: int, below: PackNumbers, sorted_packs: PackNumbers
) -> None:
    """Fill `sorted_packs` with the pack of each rank. `sorted_tiles` is empty where tiles have no limit.

    `tops[room]` is the top pack of the stack for a room, and `below[pack]` is the next pack down.
    """
    capacity = len(first_ranks) - 1
    limits_tiles = len(sorted_tiles) > 0
    tiles_held = np.zeros(len(sorted_tiles), np.int64)
    tops = np.full(capacity + 1, _NONE, np.int32)
    rooms = np.zeros((capacity >> 6) + 2, np.uint64)
    used_words = np.zeros((capacity >> 12) + 1, np.uint64)
    num_packs = 0

    for length in range(capacity, 0, -1):
        for rank in range(first_ranks[length], first_ranks[length - 1]):
            # Find the fullest pack with room for the tokens.
            room = _next_room(rooms, used_words, length)
            pack = _NONE if room == _NONE else tops[room]
            above = _NONE

            # While it has no room for the tiles, go down its stack, and then on to the next stack.
            probes = 0
            while limits_tiles and pack != _NONE and tiles_held[pack] + sorted_tiles[rank] > max_tiles:
                probes += 1
                if probes == _MAX_PROBES:
                    pack = _NONE
                elif below[pack] != _NONE:
                    above = pack
                    pack = below[pack]
                else:
                    room = _next_room(rooms, used_words, room + 1)
                    pack = _NONE if room == _NONE else tops[room]
                    above = _NONE

            # Open a new pack, or take the one that was found off its stack.
            if pack == _NONE:
                pack = num_packs
                num_packs += 1
                room = capacity
            elif above != _NONE:
                below[above] = below[pack]
            else:
                tops[room] = below[pack]
                if tops[room] == _NONE:
                    rooms[room >> 6] &= ~_bit(room)
                    if rooms[room >> 6] == 0:
                        used_words[room >> 12] &= ~_bit(room >> 6)

            sorted_packs[rank] = pack
            if limits_tiles:
                tiles_held[pack] += sorted_tiles[rank]

            # Put it on the stack for the room that it has left.
            room -= length
            below[pack] = tops[room]
            tops[room] = pack
            rooms[room >> 6] |= _bit(room)
            used_words[room >> 12] |= _bit(room >> 6)
