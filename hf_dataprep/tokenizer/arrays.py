"""The flat arrays that the BPE kernels pass around, and a heap made of one.

Many short byte strings are held in two arrays:

    [b"to", b" be"]   <->   data = b"to be", bounds = [0, 2, 5]

The kernels index with unsigned integers in their hot loops, which is why `np.uint64` and constants such as `ONE` appear
in them: numba then drops its check for negative indices. An unsigned value plus a plain int would be signed.
"""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hf_dataprep.core.kernels import kernel

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Bounds = NDArray[np.integer]  # where each of several sequences starts, and then where the last one ends
Records = NDArray[np.void]

ZERO = np.uint64(0)
ONE = np.uint64(1)
TWO = np.uint64(2)
THREE = np.uint64(3)

# A binary min-heap is an int64 array of rows with these two columns. The caller keeps its size.
KEY = 0
TIE = 1

_CACHE_LINE = 64  # bytes


def with_room(array: NDArray, size: int) -> NDArray:
    """The array, or a longer copy if it is shorter than `size`."""
    if size <= len(array):
        return array
    larger = np.empty(2 * size, array.dtype)
    larger[: len(array)] = array
    return larger


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray:
    """An array that starts at a line of the processor's cache, so that no slot of a table straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    first = -memory.ctypes.data % _CACHE_LINE
    return memory[first : first + size].view(dtype)


def flatten(strings: Sequence[bytes]) -> tuple[Bytes, Bounds]:
    data = np.frombuffer(b"".join(strings), np.uint8)
    lengths = np.fromiter(chain([0], map(len, strings)), np.int64, len(strings) + 1)
    return data, lengths.cumsum()


def unflatten(data: Bytes, bounds: Bounds) -> list[bytes]:
    content = data.tobytes()
    return [content[start:end] for start, end in pairwise(bounds.tolist())]


def code_points(data: Bytes) -> NDArray[np.uint32]:
    """The number of each character of some UTF-8."""
    return np.frombuffer(data.tobytes().decode().encode("utf-32-le"), "<u4")


def starts_character(data: Bytes) -> NDArray[np.bool_]:
    """For each byte of some UTF-8, whether it is the first of its character. The others are `10xxxxxx`."""
    return (data & 0b1100_0000) != 0b1000_0000


def distinct(numbers: NDArray[np.uint32]) -> list[int]:
    """The small numbers that occur, in ascending order. Counting them is faster than the sort in `np.unique`."""
    return np.flatnonzero(np.bincount(numbers)).tolist()


@kernel
def push(heap: Int64s, size: int, key: int, tie: int) -> int:
    """Add a row to a heap, and return the new size."""
    gap = np.uint64(size)
    while gap > 0:
        parent = (gap - ONE) >> ONE
        if heap[parent, KEY] < key or (heap[parent, KEY] == key and heap[parent, TIE] <= tie):
            break
        heap[gap, KEY] = heap[parent, KEY]
        heap[gap, TIE] = heap[parent, TIE]
        gap = parent
    heap[gap, KEY] = key
    heap[gap, TIE] = tie
    return size + 1


@kernel
def drop_first(heap: Int64s, size: int) -> int:
    """Remove a heap's smallest row, `heap[0]`, and return the new size.

    The gap that it leaves sinks to the bottom, and the last row rises from there, which is seldom far.
    """
    last = np.uint64(size - 1)
    gap = ZERO
    child = ONE
    while child < last:
        sibling = child + ONE
        # Which of the two is smaller is a coin toss, so it is computed without a branch.
        wins_tie = (heap[sibling, KEY] == heap[child, KEY]) & (heap[sibling, TIE] < heap[child, TIE])
        sibling_is_smaller = (heap[sibling, KEY] < heap[child, KEY]) | wins_tie
        child += np.uint64((sibling < last) & sibling_is_smaller)

        heap[gap, KEY] = heap[child, KEY]
        heap[gap, TIE] = heap[child, TIE]
        gap = child
        child = gap * TWO + ONE
    push(heap, np.int64(gap), heap[last, KEY], heap[last, TIE])
    return size - 1
