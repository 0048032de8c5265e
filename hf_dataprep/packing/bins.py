"""Bin packing: which pack each chat goes into."""

import numpy as np

from hf_dataprep.engine.jit import kernel

_NO_LIMIT = 2**62
_MAX_PROBES = 256  # packs looked at for one with room for the tiles too, before a new one is opened


@kernel
def _lowest_bit(word: np.uint64) -> int:
    position = 0
    for width in (32, 16, 8, 4, 2, 1):
        if word & np.uint64((1 << width) - 1) == 0:
            word >>= np.uint64(width)
            position += width
    return position


@kernel
def _next_room(bits: np.ndarray, summary: np.ndarray, least: int) -> int:
    """The smallest room of at least `least` that some pack has, or -1. `summary` has a bit for each word of `bits`."""
    word = bits[least >> 6] >> np.uint64(least & 63)
    if word:
        return least + _lowest_bit(word)
    index = (least >> 6) + 1
    while index >> 6 < len(summary):
        word = summary[index >> 6] >> np.uint64(index & 63)
        if word:
            index += _lowest_bit(word)
            return index * 64 + _lowest_bit(bits[index])
        index = (index | 63) + 1
    return -1


@kernel
def _best_fit(
    lengths: np.ndarray, tiles: np.ndarray, capacity: int, max_tiles: int, below: np.ndarray, sorted_packs: np.ndarray
) -> np.ndarray:
    """Longest first, each into the fullest pack with room. Packs of equal room form a stack, so it is linear."""
    places = np.zeros(capacity + 2, np.int64)  # a counting sort, which never needs the order itself
    for length in lengths:
        places[capacity - length + 1] += 1
    places = np.cumsum(places)
    sorted_tiles = np.zeros(len(lengths) if max_tiles < _NO_LIMIT else 0, np.int64)
    if len(sorted_tiles):
        filled = places.copy()
        for chat in range(len(lengths)):
            sorted_tiles[filled[capacity - lengths[chat]]] = tiles[chat]
            filled[capacity - lengths[chat]] += 1
    tops, held = np.full(capacity + 1, -1, np.int32), np.zeros(len(sorted_tiles), np.int64)
    bits, summary = np.zeros((capacity >> 6) + 2, np.uint64), np.zeros((capacity >> 12) + 1, np.uint64)
    one, num_packs = np.uint64(1), 0
    for length in range(capacity, 0, -1):
        for place in range(places[capacity - length], places[capacity - length + 1]):
            room, above = _next_room(bits, summary, length), -1
            pack = tops[room] if room >= 0 else -1
            if len(held):
                probes = 0
                while pack >= 0 and held[pack] + sorted_tiles[place] > max_tiles:
                    probes += 1
                    above, pack = pack, below[pack] if probes < _MAX_PROBES else -1
                    if pack < 0 and probes < _MAX_PROBES:
                        room, above = _next_room(bits, summary, room + 1), -1
                        pack = tops[room] if room >= 0 else -1
            if pack < 0:
                pack, room = num_packs, capacity
                num_packs += 1
            elif above >= 0:
                below[above] = below[pack]
            else:
                tops[room] = below[pack]
                if tops[room] < 0:
                    bits[room >> 6] &= ~(one << np.uint64(room & 63))
                    if bits[room >> 6] == 0:
                        summary[room >> 12] &= ~(one << np.uint64(room >> 6 & 63))
            sorted_packs[place] = pack
            if len(held):
                held[pack] += sorted_tiles[place]
            room -= length
            below[pack], tops[room] = tops[room], pack
            bits[room >> 6] |= one << np.uint64(room & 63)
            summary[room >> 12] |= one << np.uint64(room >> 6 & 63)
    packs = below  # no longer needed as such
    for chat in range(len(lengths)):
        packs[chat] = sorted_packs[places[capacity - lengths[chat]]]
        places[capacity - lengths[chat]] += 1
    return packs


@kernel
def _in_order(lengths: np.ndarray, tiles: np.ndarray, capacity: int, max_tiles: int) -> np.ndarray:
    packs = np.empty(len(lengths), np.int32)
    pack = tokens = held = 0
    for chat in range(len(lengths)):
        if tokens + lengths[chat] > capacity or held + tiles[chat] > max_tiles:
            pack, tokens, held = pack + 1, 0, 0
        packs[chat], tokens, held = pack, tokens + lengths[chat], held + tiles[chat]
    return packs


def assign(lengths: np.ndarray, tiles: np.ndarray, capacity: int, max_tiles: int | None, strategy: str) -> np.ndarray:
    """Each chat's pack, numbered from 0. Every chat must have a token, and fit on its own."""
    if strategy == "in_order":
        return np.asarray(_in_order(lengths, tiles, capacity, max_tiles or _NO_LIMIT))
    # The kernel's tables grow with the capacity, which a small group cannot use.
    capacity = min(capacity, int(lengths.sum()))
    scratch = [np.empty(len(lengths), np.int32) for _ in range(2)]  # NumPy asks for huge pages, and numba does not
    return np.asarray(_best_fit(lengths, tiles, capacity, max_tiles or _NO_LIMIT, *scratch))
