"""Distinct chunks with their counts, in order of first appearance: a hash table over flat arrays."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_dataprep.engine.jit import kernel

U = np.uint64
ONE, EIGHT = U(1), U(8)
_LOW_BYTES = np.array([2 ** (8 * size) - 1 for size in range(9)], np.uint64)
_MIX = U(0x9E3779B97F4A7C15)
_NO_WEIGHTS = np.zeros(0, np.int64)


def _wide(data: np.ndarray) -> np.ndarray:
    """The eight bytes from each position, as one number. `data` ends in eight spare bytes."""
    return np.ndarray(len(data) - 7, "<u8", data, strides=(1,))


@kernel
def _insert(
    wide: np.ndarray,
    bounds: np.ndarray,
    weights: np.ndarray,
    numbers: np.ndarray,
    first: int,
    slots: np.ndarray,
    arena: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    size: int,
    only_look: bool,
) -> tuple[int, int]:
    """Add the chunks from `first` on, until the table is full. Returns the next chunk and the table's size.

    A slot holds a chunk's first eight bytes, then its length and number, so most chunks never touch the arena.
    """
    mask = U(len(slots) - 1)
    for chunk in range(first, len(bounds) - 1):
        start = U(bounds[U(chunk)])
        length = U(bounds[U(chunk + 1)]) - start
        head = wide[start] & _LOW_BYTES[min(length, EIGHT)]
        digest = (head + length) * _MIX
        for at in range(EIGHT, length, EIGHT):
            digest = (digest ^ digest >> U(32) ^ wide[start + at] & _LOW_BYTES[min(length - at, EIGHT)]) * _MIX
        slot = ((digest ^ digest >> U(32)) * _MIX >> U(32)) & mask
        while True:
            tag = slots[slot, 1]
            number = tag & U(0xFFFFFFFF)
            if slots[slot, 0] == head and tag >> U(32) == length:
                difference = U(0)
                for at in range(EIGHT, length, EIGHT):
                    stored = arena[U(starts[number]) + at]
                    difference |= (stored ^ wide[start + at]) & _LOW_BYTES[min(length - at, EIGHT)]
                if difference == 0:
                    break
            elif tag == 0:
                if only_look:
                    number = U(size)
                    break
                if size == len(counts):
                    return chunk, size
                number, end = U(size), U(starts[size])
                for at in range(U(0), length, EIGHT):
                    arena[end + at] = wide[start + at]
                slots[slot, 0], slots[slot, 1] = head, length << U(32) | number
                starts[size + 1], counts[size] = end + length, 0
                size += 1
                break
            slot = (slot + ONE) & mask
        if not only_look:
            counts[number] += weights[U(chunk)] if len(weights) else 1
        numbers[U(chunk)] = number
    return len(bounds) - 1, size


class Counts(NamedTuple):
    """A table's content without its hash slots, as `ChunkTable.add` takes it."""

    data: np.ndarray
    bounds: np.ndarray
    weights: np.ndarray


class ChunkTable:
    """Chunk i is `data[bounds[i]:bounds[i + 1]]`, seen `counts[i]` times. No chunk is empty."""

    def __init__(self, expected: int = 0) -> None:
        self._size = 0
        self._arena = np.empty(16, np.uint8)
        self._allocate(1 << max(expected, 8).bit_length())

    def _allocate(self, capacity: int) -> None:
        self._slots = np.zeros((2 * capacity, 2), np.uint64)
        self._starts, self._counts = np.zeros(capacity + 1, np.int64), np.empty(capacity, np.int64)

    def __len__(self) -> int:
        return self._size

    @property
    def bounds(self) -> np.ndarray:
        return self._starts[: self._size + 1]

    @property
    def counts(self) -> np.ndarray:
        return self._counts[: self._size]

    @property
    def data(self) -> np.ndarray:
        return self._arena[: self._starts[self._size]]

    def add(self, data: np.ndarray, bounds: np.ndarray, weights: np.ndarray = _NO_WEIGHTS) -> np.ndarray:
        """Count each chunk once, or by its weight. Returns each one's number in the table."""
        if (needed := len(self.data) + len(data) + 16) > len(self._arena):
            self._arena, old = np.empty(needed + len(self.data) // 2, np.uint8), self.data
            self._arena[: len(old)] = old
        wide, numbers = _wide(np.concatenate([data, np.zeros(9, np.uint8)])), np.empty(len(bounds) - 1, np.int32)
        done = self._insert(wide, bounds, weights, numbers, 0)
        while done < len(numbers):
            old_bounds, old_counts = self.bounds, self.counts
            self._allocate(2 * self._size)
            self._size = 0
            old = _wide(self._arena[: old_bounds[-1] + 9].copy())
            self._insert(old, old_bounds, old_counts, np.empty(len(old_counts), np.int32), 0)
            done = self._insert(wide, bounds, weights, numbers, done)
        return numbers

    def _insert(
        self,
        wide: np.ndarray,
        bounds: np.ndarray,
        weights: np.ndarray,
        numbers: np.ndarray,
        first: int,
        only_look: bool = False,
    ) -> int:
        table = self._slots, _wide(self._arena), self._starts, self._counts, self._size
        done, self._size = _insert(wide, bounds, weights, numbers, first, *table, only_look)
        return int(done)

    def find(self, other: "ChunkTable") -> np.ndarray:
        """The number here of each of the other table's chunks, or `len(self)` where it is absent."""
        numbers = np.empty(len(other), np.int32)
        self._insert(_wide(other._arena), other.bounds, _NO_WEIGHTS, numbers, 0, only_look=True)
        return numbers

    def compact(self) -> Counts:
        return Counts(self.data.copy(), self.bounds.copy(), self.counts.copy())

    def subset(self, keep: np.ndarray) -> "ChunkTable":
        """The chunks that a boolean mask keeps, in the same order."""
        if keep.all():
            return self
        sizes, table = np.diff(self.bounds), ChunkTable(int(keep.sum()))
        table.add(self.data[np.repeat(keep, sizes)], np.append(0, np.cumsum(sizes[keep])), self.counts[keep])
        return table

    def chunk(self, number: int) -> bytes:
        return self._arena[self._starts[number] : self._starts[number + 1]].tobytes()

    def items(self) -> list[tuple[str, int]]:
        data = self.data.tobytes()
        chunks = (data[start:end].decode() for start, end in pairwise(self.bounds.tolist()))
        return list(zip(chunks, self.counts.tolist(), strict=True))
