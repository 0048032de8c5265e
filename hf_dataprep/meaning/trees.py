"""Every meaning's children in flat arrays: growing them from a seed, and spelling them out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.kernels import kernel
from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.options import MapOptions

_MEANINGS_AT_ONCE = 4096
_UNKNOWN = 2**16 - 1  # in place of a short length: it is too long for 16 bits, or not found yet

_WEIGHTS_AT_ONCE = 1 << 15  # they stay in a core's cache

_BATCH_ROWS = 1024
_BATCH_TOKENS = 1 << 18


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


def grow(options: MapOptions) -> tuple[Hierarchy, np.random.RandomState]:
    """The hierarchy, and the generator as the last threshold leaves it. A dataset draws its rows with that.

    `numpy.random.RandomState(seed)` gives K = `max_subitem` weights for each meaning, and after those one threshold for
    each. A meaning is divided among K candidates in proportion to its weights. It keeps one candidate, and one more for
    each later weight that is at most its threshold. Zeros are discarded. For meaning 100, K = 4 and a threshold of 0.5:

        weights      0.9   0.01   0.75   0.3     two of the last three are at most 0.5
        candidates   45    0      38     15      so three are kept
        children     45           38
    """
    try:
        return _grow(options)
    except MemoryError:
        raise DataprepError(
            f"A map of {options.num_meanings:,} meanings did not fit in memory. Ask for fewer, or lower `max_subitem`."
        ) from None


def _grow(options: MapOptions) -> tuple[Hierarchy, np.random.RandomState]:
    num_meanings = options.num_meanings
    vocab_size = options.vocab_size
    max_subitem = options.max_subitem

    # Two generators read the one stream at two places, so that the table of all weights is never held.
    # Tokens have weights and thresholds in the stream too, which nothing uses.
    weight_generator = _generator_after(vocab_size * max_subitem, options.seed)
    threshold_generator = _generator_after(num_meanings * max_subitem + vocab_size, options.seed)

    offsets = np.zeros(num_meanings + 1, np.int64)
    # There is room for every candidate. About half is never touched, and so takes no memory.
    children = np.empty((num_meanings - vocab_size) * max_subitem, np.int32)
    meanings_at_once = max(1, _WEIGHTS_AT_ONCE // max_subitem)
    for first in range(vocab_size, num_meanings, meanings_at_once):
        count = min(meanings_at_once, num_meanings - first)
        weights = weight_generator.random_sample((count, max_subitem))
        thresholds = threshold_generator.random_sample(count)
        # NumPy does the sums, since another order of adding would round differently and could change a child.
        _choose_children(first, weights, weights.sum(axis=1), thresholds, offsets, children)
    children.resize(offsets[-1], refcheck=False)

    return Hierarchy.from_children(offsets, children, vocab_size), threshold_generator


def _generator_after(num_doubles: int, seed: int) -> np.random.RandomState:
    """`RandomState(seed)`, as drawing this many doubles would leave it."""
    bits = np.random.MT19937()
    bits.state = np.random.RandomState(seed).get_state(legacy=False)  # type: ignore[assignment]
    bits.random_raw(2 * num_doubles, output=False)  # a double takes two words
    return np.random.RandomState(bits)


@kernel
def _choose_children(
    first: int,
    weights: NDArray[np.float64],
    weight_sums: NDArray[np.float64],
    thresholds: NDArray[np.float64],
    offsets: NDArray[np.int64],
    children: NDArray[np.int32],
) -> None:
    """Append the children of the meanings from `first` on, each of which has a row of `weights`."""
    num_rows, max_subitem = weights.shape
    next_edge = np.uint64(offsets[first])  # unsigned, to skip the check for index < 0
    for row in range(num_rows):
        meaning = first + row
        threshold = thresholds[row]
        scale = meaning / weight_sums[row]

        num_kept = 1
        for candidate in range(1, max_subitem):
            num_kept += weights[row, candidate] <= threshold

        # Every candidate is written, and the next one overwrites it unless it is kept.
        # An `if` or a shorter loop would branch at random, and the processor would often guess wrong.
        for candidate in range(max_subitem):
            child = min(int(weights[row, candidate] * scale), meaning - 1)  # rounding must never make a cycle
            children[next_edge] = child
            is_kept = (candidate < num_kept) & (child > 0)
            next_edge += np.uint64(is_kept)
        offsets[meaning + 1] = next_edge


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
    """The meanings must be in the hierarchy: kernels check no bounds.

    Lengths are known, so no stack is needed. A meaning waits in the first slot of its span. It is replaced by its
    children, each in the first slot of its own span, until the slot holds a token. If 90 stands for 21 5, and 21 for
    3 1 4:

        [90, ., ., .]  ->  [21, ., ., 5]  ->  [3, 1, 4, 5]
    """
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
