"""Spells meanings out, as flat arrays of tokens and of their ground truth.

Lengths are known, so no stack is needed. A meaning waits in the first slot of its span. It is replaced by its children,
each in the first slot of its own span, until the slot holds a token. If 90 stands for 21 5, and 21 for 3 1 4:

    [90, ., ., .]  ->  [21, ., ., 5]  ->  [3, 1, 4, 5]
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.engine.jit import kernel
from hf_dataprep.meaning.trees.hierarchy import Hierarchy

_BATCH_ROWS = 1024
_BATCH_TOKENS = 1 << 18


@dataclass(frozen=True)
class Sequences:
    """Sequence i is `tokens[starts[i]:starts[i + 1]]`."""

    tokens: NDArray[np.int32]
    starts: NDArray[np.int64]


@dataclass(frozen=True)
class Truth:
    """Token i has `depth[i]`, `sibling_position[i]` and `ancestors[ancestor_starts[i]:ancestor_starts[i + 1]]`."""

    depth: NDArray[np.int16]
    sibling_position: NDArray[np.int16]
    ancestors: NDArray[np.int32]  # the root first
    ancestor_starts: NDArray[np.int64]


def spell(hierarchy: Hierarchy, meanings: NDArray[np.int64]) -> Sequences:
    """The meanings must be in the hierarchy: kernels check no bounds."""
    slots, starts = _slots_with_roots(hierarchy, meanings)
    _unfold(hierarchy.offsets, hierarchy.children, hierarchy.lengths, hierarchy.vocab_size, slots)
    return Sequences(slots, starts)


def trace(hierarchy: Hierarchy, meanings: NDArray[np.int64]) -> Truth:
    """The ground truth of the tokens that `spell` gives."""
    slots, _ = _slots_with_roots(hierarchy, meanings)
    tree = (hierarchy.offsets, hierarchy.children, hierarchy.lengths, hierarchy.vocab_size)

    # The first walk finds the depths, which say how much room the ancestors need. The second fills that room.
    depths, positions = _unfold_with_truth(*tree, slots.copy(), np.empty(0, np.int32), np.empty(0, np.int64))
    ancestor_starts = _starts_of(depths)
    ancestors = np.empty(ancestor_starts[-1], np.int32)
    _unfold_with_truth(*tree, slots, ancestors, ancestor_starts)
    return Truth(depths, positions, ancestors, ancestor_starts)


def in_batches(hierarchy: Hierarchy, meanings: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """The meanings in order, in batches that are small once spelled out. A very long one is a batch by itself."""
    first = 0
    while first < len(meanings):
        candidates = meanings[first : first + _BATCH_ROWS]
        tokens_so_far = np.cumsum(hierarchy.lengths[candidates])
        count = max(1, int(np.searchsorted(tokens_so_far, _BATCH_TOKENS, side="right")))
        yield candidates[:count]
        first += count


def _starts_of(lengths: NDArray[np.integer]) -> NDArray[np.int64]:
    """Where spans of these lengths start when they are joined, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=starts[1:])
    return starts


def _slots_with_roots(hierarchy: Hierarchy, meanings: NDArray[np.int64]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """A slot for each token, with every meaning in the first slot of its span, and where the spans start."""
    lengths = hierarchy.lengths[meanings]
    starts = _starts_of(lengths)
    slots = np.empty(starts[-1], np.int32)
    has_span = lengths > 0
    slots[starts[:-1][has_span]] = meanings[has_span]
    return slots, starts


@kernel
def _unfold(
    offsets: NDArray[np.int64],
    children: NDArray[np.int32],
    lengths: NDArray[np.int64],
    vocab_size: int,
    slots: NDArray[np.int32],
) -> None:
    """Indices are made unsigned, which skips the check for index < 0."""
    for slot in range(len(slots)):
        while slots[slot] >= vocab_size:
            meaning = np.uint32(slots[slot])
            child_slot = np.uint64(slot)
            for edge in range(offsets[meaning], offsets[meaning + 1]):
                child = np.uint32(children[np.uint64(edge)])
                if lengths[child] > 0:
                    slots[child_slot] = child
                    child_slot += np.uint64(lengths[child])


@kernel
def _unfold_with_truth(
    offsets: NDArray[np.int64],
    children: NDArray[np.int32],
    lengths: NDArray[np.int64],
    vocab_size: int,
    slots: NDArray[np.int32],
    ancestors: NDArray[np.int32],
    ancestor_starts: NDArray[np.int64],
) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
    """`_unfold`, returning each token's depth and position. It fills `ancestors` too, unless that is empty."""
    depths = np.zeros(len(slots), np.int16)
    positions = np.zeros(len(slots), np.int16)
    for slot in range(len(slots)):
        while slots[slot] >= vocab_size:
            meaning = slots[slot]
            depth = depths[slot]
            if len(ancestors) > 0:
                for slot_below in range(slot, slot + lengths[meaning]):
                    ancestors[ancestor_starts[slot_below] + depth] = meaning

            child_slot = slot
            for edge in range(offsets[meaning], offsets[meaning + 1]):
                child = children[edge]
                if lengths[child] > 0:
                    slots[child_slot] = child
                    depths[child_slot] = depth + 1
                    positions[child_slot] = edge - offsets[meaning]
                    child_slot += lengths[child]
    return depths, positions
