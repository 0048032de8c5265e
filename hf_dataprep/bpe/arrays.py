"""The array types that the BPE code passes around.

The kernels index with unsigned integers in their hot loops, which is why `np.uint64` and constants such as `ONE`
appear in them: numba then drops its check for negative indices. An unsigned value plus a plain int would be signed.
"""

import numpy as np
from numpy.typing import DTypeLike, NDArray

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
