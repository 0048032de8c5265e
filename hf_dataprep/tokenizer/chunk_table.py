"""Distinct chunks with their counts, in order of first appearance: a hash table over flat arrays.

The chunks' bytes lie end to end in an arena, and are hashed, compared and copied a word of eight bytes at a time.
A slot holds its chunk's first word, so looking up a short chunk never touches the arena.
"""

import re
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.intrinsics import prefetch
from hf_dataprep.core.kernels import kernel
from hf_dataprep.tokenizer.arrays import ONE, ZERO, Bools, Bounds, Bytes, Int32s, Int64s, Records

Words = NDArray[np.uint64]

_SLOT = np.dtype([("head", "u8"), ("length", "u4"), ("number", "u4")], align=True)  # empty while its length is 0
_WORD = np.uint64(8)  # in bytes
_HALF = np.uint64(32)  # of a word, in bits
_FIRST_BYTES = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)  # masks, by how many bytes they keep
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_SPARE_BYTES = 16  # after the data, so that a whole word can be read or written at any position in it
_STRIDE = 64  # chunks whose slots are asked for before any is read
_NO_WEIGHTS = np.zeros(0, np.int64)

_NUMBER = re.compile(r"\d{1,30}(\.\d{0,30})?([eE][-+]?\d{1,2})?")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")  # "12.000" is twelve thousand in much of the world


class Counts(NamedTuple):
    """A table's content without its hash slots, as `ChunkTable.add` takes it."""

    data: Bytes
    bounds: Bounds
    weights: Int64s


class ChunkTable:
    """Chunk i is `data[bounds[i]:bounds[i + 1]]`, seen `counts[i]` times. No chunk is empty.

    `expected` is a guess at the number of distinct chunks. The table grows past it when it must.
    """

    def __init__(self, expected: int = 0) -> None:
        self._arena = np.empty(_SPARE_BYTES, np.uint8)
        self._start_empty(capacity=1 << max(expected, 8).bit_length())

    @classmethod
    def for_text(cls, chunks_in_text: int) -> "ChunkTable":
        """An empty table of a good size for running text, in which most chunks are repeats."""
        return cls(min(chunks_in_text // 8, 1 << 17))

    def __len__(self) -> int:
        return self._size

    @property
    def bounds(self) -> Int64s:
        return self._starts[: self._size + 1]

    @property
    def counts(self) -> Int64s:
        return self._counts[: self._size]

    @property
    def data(self) -> Bytes:
        return self._arena[: self._starts[self._size]]

    def add(self, data: Bytes, bounds: Bounds, weights: Int64s = _NO_WEIGHTS) -> Int32s:
        """Count each chunk once, or by its weight. Returns each one's number in the table."""
        self._reserve_bytes(len(data))
        words = _as_words(np.concatenate([data, np.zeros(_SPARE_BYTES, np.uint8)]))
        numbers = np.empty(len(bounds) - 1, np.int32)
        done = self._insert(words, bounds, weights, numbers)
        while done < len(numbers):
            self._double_capacity()
            done = self._insert(words, bounds, weights, numbers, first_chunk=done)
        return numbers

    def find(self, other: "ChunkTable") -> Int32s:
        """The number here of each of the other table's chunks, or `len(self)` where it is absent."""
        numbers = np.empty(len(other), np.int32)
        self._insert(_as_words(other._arena), other.bounds, _NO_WEIGHTS, numbers, only_look=True)
        return numbers

    def compact(self) -> Counts:
        """A copy of the content, which does not keep the table's spare room alive."""
        return Counts(self.data.copy(), self.bounds.copy(), self.counts.copy())

    def subset(self, keep: Bools) -> "ChunkTable":
        """The chunks that a mask keeps, in the same order."""
        if keep.all():
            return self
        lengths = np.diff(self.bounds)
        kept_data = self.data[np.repeat(keep, lengths)]
        kept_bounds = np.append(0, np.cumsum(lengths[keep]))
        table = ChunkTable(int(keep.sum()))
        table.add(kept_data, kept_bounds, self.counts[keep])
        return table

    def chunk(self, number: int) -> bytes:
        return self._arena[self._starts[number] : self._starts[number + 1]].tobytes()

    def items(self) -> list[tuple[str, int]]:
        """Each chunk as text, with its count."""
        data = self.data.tobytes()
        chunks = (data[start:end].decode() for start, end in pairwise(self.bounds.tolist()))
        return list(zip(chunks, self.counts.tolist(), strict=True))

    def _start_empty(self, capacity: int) -> None:
        self._size = 0
        self._slots = np.zeros(2 * capacity, _SLOT)  # never more than half full, so searches are short
        self._starts = np.zeros(capacity + 1, np.int64)
        self._counts = np.empty(capacity, np.int64)

    def _reserve_bytes(self, count: int) -> None:
        stored = self.data
        needed = len(stored) + count + _SPARE_BYTES
        if needed > len(self._arena):
            self._arena = np.empty(needed + len(stored) // 2, np.uint8)
            self._arena[: len(stored)] = stored

    def _double_capacity(self) -> None:
        """Insert the chunks again, in order, so that they keep their numbers."""
        bounds = self.bounds
        counts = self.counts
        words = _as_words(self._arena[: bounds[-1] + _SPARE_BYTES].copy())
        self._start_empty(capacity=2 * self._size)
        self._insert(words, bounds, counts, numbers=np.empty(len(counts), np.int32))

    def _insert(
        self,
        words: Words,
        bounds: Bounds,
        weights: Int64s,
        numbers: Int32s,
        first_chunk: int = 0,
        only_look: bool = False,
    ) -> int:
        table = (self._slots, _as_words(self._arena), self._starts, self._counts, self._size)
        next_chunk, self._size = _insert(words, bounds, weights, numbers, first_chunk, *table, only_look)
        return int(next_chunk)


def parse_count(text: str, below: int) -> int | None:
    """From `7`, pandas's `7.0` or R's `7e+05`. None if it is not plainly a whole number under the limit."""
    if text.isdecimal() and len(text) < 30:
        count = int(text)
    elif _NUMBER.fullmatch(text) and not _MAY_BE_THOUSANDS.fullmatch(text):
        number = Decimal(text)
        count = int(number)
        if count != number:
            return None
    else:
        return None
    return count if count < below else None


def _as_words(data: Bytes) -> Words:
    """A view in which item i is the eight bytes from `data[i]` on."""
    return np.ndarray(len(data) - 7, "<u8", data, strides=(1,))


@kernel
def _first_bytes(word: np.uint64, count: np.uint64) -> np.uint64:
    return word & _FIRST_BYTES[min(count, _WORD)]


@kernel
def _ask_for_slots(words: Words, bounds: Bounds, first_chunk: int, slots: Records, homes: Words) -> None:
    """Put in `homes` the slots where the next chunks' searches start, and have the processor fetch them."""
    for chunk in range(np.uint64(first_chunk), np.uint64(min(first_chunk + _STRIDE, len(bounds) - 1))):
        start = np.uint64(bounds[chunk])
        length = np.uint64(bounds[chunk + ONE]) - start
        hashed = (_first_bytes(words[start], length) + length) * _MIX
        for at in range(_WORD, length, _WORD):
            hashed = (hashed ^ (hashed >> _HALF) ^ _first_bytes(words[start + at], length - at)) * _MIX
        hashed = (hashed ^ (hashed >> _HALF)) * _MIX
        home = (hashed >> _HALF) & np.uint64(len(slots) - 1)
        prefetch(slots, home)
        homes[chunk - np.uint64(first_chunk)] = home


@kernel
def _insert(
    words: Words,
    bounds: Bounds,
    weights: Int64s,
    numbers: Int32s,
    first_chunk: int,
    slots: Records,
    arena: Words,
    starts: Int64s,
    counts: Int64s,
    size: int,
    only_look: bool,
) -> tuple[int, int]:
    """Count the chunks from `first_chunk` on, and write their numbers in the table to `numbers`.

    It stops early when the table is full. Returns the next chunk to insert, and the table's size.
    With `only_look` the table does not change, and a chunk that it lacks gets the number `size`.
    """
    mask = np.uint64(len(slots) - 1)
    homes = np.empty(_STRIDE, np.uint64)
    for chunk in range(first_chunk, len(bounds) - 1):
        step = np.uint64(chunk - first_chunk) % np.uint64(_STRIDE)
        if step == 0:
            _ask_for_slots(words, bounds, chunk, slots, homes)
        position = homes[step]
        start = np.uint64(bounds[np.uint64(chunk)])
        length = np.uint64(bounds[np.uint64(chunk + 1)]) - start
        head = _first_bytes(words[start], length)

        while True:  # try slot after slot, up to the chunk's own or an empty one
            slot = slots[position]
            if slot.head == head and slot.length == length:
                number = np.uint64(slot.number)
                difference = ZERO
                for at in range(_WORD, length, _WORD):
                    stored = arena[np.uint64(starts[number]) + at]
                    difference |= _first_bytes(stored ^ words[start + at], length - at)
                if difference == 0:
                    break
            elif slot.length == 0:
                number = np.uint64(size)
                if only_look:
                    break
                if size == len(counts):
                    return chunk, size
                arena_end = np.uint64(starts[size])
                for at in range(ZERO, length, _WORD):
                    arena[arena_end + at] = words[start + at]
                slot.head = head
                slot.length = length
                slot.number = number
                starts[size + 1] = arena_end + length
                counts[size] = 0
                size += 1
                break
            position = (position + ONE) & mask

        if not only_look:
            counts[number] += weights[np.uint64(chunk)] if len(weights) else 1
        numbers[np.uint64(chunk)] = number
    return len(bounds) - 1, size
