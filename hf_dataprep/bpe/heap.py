"""A binary min-heap of (key, tie-break) rows in an int64 array, for kernels. Both calls return the new size."""

import numpy as np

from hf_dataprep.engine.jit import kernel

U = np.uint64
ONE = U(1)


@kernel
def push(heap: np.ndarray, size: int, key: int, tie: int) -> int:
    at = U(size)
    while at > 0:
        parent = (at - ONE) >> ONE
        if heap[parent, 0] < key or (heap[parent, 0] == key and heap[parent, 1] <= tie):
            break
        heap[at, 0], heap[at, 1] = heap[parent, 0], heap[parent, 1]
        at = parent
    heap[at, 0], heap[at, 1] = key, tie
    return size + 1


@kernel
def drop_first(heap: np.ndarray, size: int) -> int:
    last, at, child = U(size - 1), U(0), ONE
    while child < last:  # the gap sinks to the bottom, and the last row rises from there, which is seldom far
        other = child + ONE
        is_tied = heap[other, 0] == heap[child, 0]
        child += U((other < last) & ((heap[other, 0] < heap[child, 0]) | (is_tied & (heap[other, 1] < heap[child, 1]))))
        heap[at, 0], heap[at, 1] = heap[child, 0], heap[child, 1]
        at, child = child, child * U(2) + ONE
    push(heap, np.int64(at), heap[last, 0], heap[last, 1])
    return size - 1
