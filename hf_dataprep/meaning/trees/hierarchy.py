"""Every meaning's children, in flat arrays, and the lengths and depths that follow from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.engine.jit import kernel

_MEANINGS_AT_ONCE = 4096
_UNKNOWN = 2**16 - 1  # in place of a short length: it is too long for 16 bits, or not found yet


@dataclass(frozen=True)
class Hierarchy:
    """The children of meaning i are `children[offsets[i]:offsets[i + 1]]`, each above 0 and below i.

    Meanings below `vocab_size` are tokens, which have no children. An index into `children` is called an edge.
    """

    offsets: NDArray[np.int64]
    children: NDArray[np.int32]
    lengths: NDArray[np.int64]  # of each meaning's sequence
    vocab_size: int

    @classmethod
    def from_children(cls, offsets: NDArray[np.int64], children: NDArray[np.int32], vocab_size: int) -> "Hierarchy":
        """A meaning's length is the sum of its children's, and those come before it, so one pass finds them all."""
        num_meanings = len(offsets) - 1
        lengths = np.zeros(num_meanings, np.int64)
        lengths[:vocab_size] = 1
        # A large map waits on memory for its children's lengths. This copy needs a quarter of the cache.
        short_lengths = np.full(num_meanings, _UNKNOWN, np.uint16)
        short_lengths[:vocab_size] = 1
        for first in range(vocab_size, num_meanings, _MEANINGS_AT_ONCE):
            stop = min(first + _MEANINGS_AT_ONCE, num_meanings)
            _find_lengths(first, stop, offsets, children, lengths, short_lengths)
        return cls(offsets, children, lengths, vocab_size)

    def children_of(self, meaning: int) -> NDArray[np.int32]:
        return self.children[self.offsets[meaning] : self.offsets[meaning + 1]]

    def max_depth(self) -> int:
        """The most ancestors that any token has."""
        return int(_heights(self.offsets, self.children, self.lengths).max())


@kernel
def _find_lengths(
    first: int,
    stop: int,
    offsets: NDArray[np.int64],
    children: NDArray[np.int32],
    lengths: NDArray[np.int64],
    short_lengths: NDArray[np.uint16],
) -> None:
    """Fill in both kinds of length for the meanings from `first` up to `stop`."""
    first_edge = offsets[first]
    their_children = children[first_edge : offsets[stop]]

    # A running total over all their children. In one flat loop, the processor overlaps the cache misses.
    totals = np.empty(len(their_children) + 1, np.int64)
    totals[0] = 0
    total = 0
    longest = 0
    for index in range(len(their_children)):
        child_length = short_lengths[np.uint32(their_children[index])]  # unsigned, to skip the check for index < 0
        total += child_length
        totals[index + 1] = total
        longest = max(longest, child_length)
    are_totals_right = longest < _UNKNOWN

    for meaning in range(first, stop):
        if are_totals_right:
            length = totals[offsets[meaning + 1] - first_edge] - totals[offsets[meaning] - first_edge]
        else:
            length = 0
            for edge in range(offsets[meaning], offsets[meaning + 1]):
                length += lengths[children[edge]]
        lengths[meaning] = length
        short_lengths[meaning] = min(length, _UNKNOWN)


@kernel
def _heights(offsets: NDArray[np.int64], children: NDArray[np.int32], lengths: NDArray[np.int64]) -> NDArray[np.int32]:
    """How far each meaning is above its deepest token. An empty child holds no token, so it does not count."""
    heights = np.zeros(len(lengths), np.int32)
    for meaning in range(len(lengths)):
        for edge in range(offsets[meaning], offsets[meaning + 1]):
            child = children[edge]
            if lengths[child] > 0:
                heights[meaning] = max(heights[meaning], heights[child] + 1)
    return heights
