"""The ids of every segment that has been met, kept from one batch to the next.

Segments are numbered in order of first appearance, so the common ones' ids lie close together. A slot of the hash
table is four words: a key of three, and the number. A segment of up to 23 bytes is its own key, padded with FF, which
UTF-8 never has:

    bytes 0 to 7 | bytes 8 to 15 | bytes 16 to 22, and FF | number

A longer one has a hash of the rest in the third word, and is compared with its stored spelling.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.intrinsics import copy_padded, prefetch, three_words_differ, word_at
from hf_dataprep.core.kernels import kernel
from hf_dataprep.tokenizer.arrays import ONE, THREE, TWO, ZERO, Bools, Bytes, Int32s, Int64s, aligned_zeros, with_room
from hf_dataprep.tokenizer.segments import Cutter, SegmentIds

Words = NDArray[np.uint64]
Positions = NDArray[np.uint32]

# Past either, the cache starts afresh. The common segments are soon back.
MOST_SEGMENTS = 460_000  # so that one more batch seldom doubles a table of `_FULL_SLOTS`
MOST_BYTES = 8 << 20

_U = np.uint64
_FIRST_SLOTS = 1 << 13
_FULL_SLOTS = 1 << 20
_SLOT_WORDS = _U(4)
_LARGE_WORDS = 1 << 20  # up to here, the table grows in large steps
_LONG = _U(24)
_STRIDE = 256  # segments that are tried before their misses are dealt with
_SPARE_BYTES = 32  # that are read from a segment's start, however short it is
_MIX = _U(0x9E3779B97F4A7C15)
_OTHER_MIX = _U(0xC2B2AE3D27D4EB4F)
_HASHED = _U(0xFE << 56)  # the last byte of a long segment's key


def _padding(length: int) -> bytes:
    """A long segment is all padding, which is a key that no slot has."""
    return bytes(length if length < _LONG else 0).ljust(32, b"\xff")


_PADDING = np.frombuffer(b"".join(map(_padding, range(_LONG + 1))), np.uint64)


class SegmentCache:
    """For one thread at a time. `look_up` a batch, `learn` the ids of its new segments, and then `ids.expand` it."""

    def __init__(self, num_slots: int = _FIRST_SLOTS) -> None:
        self.ids = SegmentIds()
        self._cutter = Cutter()
        self._size = 0
        self._learned = 0
        self._slots = _empty_slots(num_slots)
        self._spellings = np.zeros(0, np.uint8)  # of all segments, end to end
        self._spelling_starts = np.zeros(num_slots, np.int64)
        self._is_declined = np.zeros(0, bool)
        self._declines_any = False

    @property
    def is_full(self) -> bool:
        return self._size > MOST_SEGMENTS or self._spelling_starts[self._size] > MOST_BYTES

    def successor(self) -> "SegmentCache":
        """An empty one, which need not grow step by step to the size that this one reached."""
        return SegmentCache(min(len(self._slots) // 4, _FULL_SLOTS))

    def look_up(self, data: Bytes, offsets: Int64s, is_gpt2: bool) -> tuple[Positions, Int64s]:
        """The number of each segment of the texts, and each text's first segment."""
        bounds, firsts = self._cutter.cut(data, offsets, is_gpt2)
        self._spellings = with_room(self._spellings, self._spelling_starts[self._size] + len(data))
        numbers = np.empty(len(bounds) - 1, np.uint32)

        # The last few are read from a padded copy, so that nothing is read past the end of the data.
        last_few = int(np.searchsorted(bounds, np.uint32(max(len(data) - _SPARE_BYTES, 0))))
        padded = np.frombuffer(data[bounds[last_few] :].tobytes() + bytes(_SPARE_BYTES), np.uint8)
        self._number(data, bounds, numbers[:last_few])
        self._number(padded, bounds[last_few:] - bounds[last_few], numbers[last_few:])
        return numbers, firsts

    def _number(self, data: Bytes, bounds: Positions, numbers: Positions) -> None:
        done = 0
        while True:
            table = (self._slots, self._spellings, self._spelling_starts, self._size)
            done, self._size = _number_segments(data, bounds, _PADDING, numbers, done, *table)
            if done == len(numbers):
                return
            self._grow()

    def new_segments(self) -> tuple[Bytes, Int64s]:
        """Those that have no ids yet, in Arrow's layout."""
        starts = self._spelling_starts[self._learned : self._size + 1]
        data = self._spellings[starts[0] : starts[-1]]
        data.flags.writeable = False  # as Arrow's is, or numba would compile its readers once more
        return data, starts - starts[0]

    def learn(self, ids: Int32s, offsets: Int64s, is_declined: Bools) -> None:
        self.ids.add(ids, offsets)
        self._is_declined = with_room(self._is_declined, self._size)
        self._is_declined[self._learned : self._size] = is_declined
        self._declines_any |= bool(is_declined.any())
        self._learned = self._size

    def declined_texts(self, numbers: Positions, firsts: Int64s) -> Bools:
        found = np.zeros(len(firsts) - 1, bool)
        if self._declines_any:
            found[np.searchsorted(firsts, np.flatnonzero(self._is_declined[numbers]), side="right") - 1] = True
        return found

    def _grow(self) -> None:
        old_slots = self._slots
        count = len(old_slots) // 4 * (8 if len(old_slots) < _LARGE_WORDS else 2)
        self._slots = _empty_slots(count)
        _move_slots(old_slots, self._slots, self._size)
        self._spelling_starts = with_room(self._spelling_starts, count // 2)


def _empty_slots(count: int) -> Words:
    return aligned_zeros(4 * count, np.uint64)


@kernel
def _home(low: np.uint64, middle: np.uint64, high: np.uint64, num_words: np.uint64) -> np.uint64:
    """The index of the first word of the slot where a key's search starts. A product's top bits are its best."""
    mixed = low * _MIX ^ (middle + high) * _OTHER_MIX
    return (mixed >> _U(32)) * num_words >> _U(34) << TWO


@kernel
def _number_segments(
    data: Bytes,
    bounds: Positions,
    padding: Words,
    numbers: Positions,
    done: int,
    slots: Words,
    spellings: Bytes,
    spelling_starts: Int64s,
    size: int,
) -> tuple[int, int]:
    """Go on from segment `done`, until the end or until half the slots are taken. Returns `done` and `size` anew."""
    keys = np.empty(4 * _STRIDE, np.uint64)
    homes = np.empty(_STRIDE, np.uint64)
    misses = np.empty(_STRIDE, np.uint32)
    while done < len(numbers) and size + _STRIDE < len(slots) // 8:
        end = min(done + _STRIDE, len(numbers))
        num_misses = _try_first_slots(data, bounds, padding, slots, _U(done), _U(end), numbers, keys, homes, misses)
        for miss in range(num_misses):
            segment = _U(misses[miss])
            start = _U(bounds[segment])
            length = _U(bounds[segment + ONE]) - start
            key = (segment - _U(done)) * _SLOT_WORDS
            low, middle, high = keys[key], keys[key + ONE], keys[key + TWO]
            if length >= _LONG:
                low, middle, high = word_at(data, start), word_at(data, start + _U(8)), length
                for at in range(_U(16), length - _U(7), _U(8)):
                    high = (high ^ high >> _U(31)) * _MIX + word_at(data, start + at)
                high = (high ^ high >> _U(31)) * _MIX + word_at(data, start + length - _U(8))
                high = high * _MIX >> _U(8) | _HASHED

            slot = _home(low, middle, high, _U(len(slots)))
            while slots[slot + TWO] != 0:
                difference = (slots[slot] ^ low) | (slots[slot + ONE] ^ middle) | (slots[slot + TWO] ^ high)
                if difference == 0 and length >= _LONG:
                    stored = _U(spelling_starts[slots[slot + THREE]])
                    difference = (_U(spelling_starts[slots[slot + THREE] + ONE]) - stored) ^ length
                    for at in range(_U(16), length if difference == 0 else ZERO):
                        difference |= _U(spellings[stored + at] ^ data[start + at])
                if difference == 0:
                    break
                slot = (slot + _SLOT_WORDS) & (_U(len(slots)) - _SLOT_WORDS)

            if slots[slot + TWO] == 0:
                stored = _U(spelling_starts[size])
                for at in range(length):
                    spellings[stored + at] = data[start + at]
                slots[slot] = low
                slots[slot + ONE] = middle
                slots[slot + TWO] = high
                slots[slot + THREE] = size
                size += 1
                spelling_starts[size] = stored + length
            numbers[segment] = slots[slot + THREE]
        done = end
    return done, size


@kernel
def _try_first_slots(
    data: Bytes,
    bounds: Positions,
    padding: Words,
    slots: Words,
    first: np.uint64,
    end: np.uint64,
    numbers: Positions,
    keys: Words,
    homes: Words,
    misses: Positions,
) -> np.uint64:
    """Most segments are in the first slot that they try. List the others in `misses`, and return their count.

    The table is larger than the processor's cache, so all the slots are asked for before any is read.
    """
    count = end - first
    for step in range(count):
        start = _U(bounds[first + step])
        length = min(_U(bounds[first + step + ONE]) - start, _LONG)
        copy_padded(data, start, padding, length * _SLOT_WORDS, keys, step * _SLOT_WORDS)
    for step in range(count):
        key = step * _SLOT_WORDS
        homes[step] = _home(keys[key], keys[key + ONE], keys[key + TWO], _U(len(slots)))
        prefetch(slots, homes[step])
    num_misses = ZERO
    for step in range(count):
        slot = homes[step]
        numbers[first + step] = slots[slot + THREE]
        if three_words_differ(slots, slot, keys, step * _SLOT_WORDS):
            misses[num_misses] = first + step
            num_misses += ONE
    return num_misses


@kernel
def _move_slots(old: Words, new: Words, size: int) -> None:
    """In the order of their numbers, so that the common segments again get the first slot that they try."""
    old_slots = np.empty(size + 1, np.uint64)
    for at in range(ZERO, _U(len(old)), _SLOT_WORDS):
        old_slots[old[at + THREE] if old[at + TWO] else _U(size)] = at
    for at in old_slots[:size]:
        slot = _home(old[at], old[at + ONE], old[at + TWO], _U(len(new)))
        while new[slot + TWO] != 0:
            slot = (slot + _SLOT_WORDS) & (_U(len(new)) - _SLOT_WORDS)
        for word in range(_SLOT_WORDS):
            new[slot + word] = old[at + word]
