"""A binary min-heap for kernels. It is an int64 array of (key, tie-break) rows, and the caller keeps its size."""

import numpy as np

from hf_dataprep.bpe.arrays import ONE, TWO, ZERO, Int64s
from hf_dataprep.engine.jit import kernel

KEY = 0
TIE = 1


@kernel
def push(heap: Int64s, size: int, key: int, tie: int) -> int:
    """Add a row, and return the new size."""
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
    """Remove the smallest row, `heap[0]`, and return the new size.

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
