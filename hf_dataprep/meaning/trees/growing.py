"""Makes a hierarchy from a seed.

`numpy.random.RandomState(seed)` gives K = `max_subitem` weights for each meaning, and after those one threshold for
each. A meaning is divided among K candidates in proportion to its weights. It keeps one candidate, and one more for
each later weight that is at most its threshold. Zeros are discarded. For meaning 100, K = 4 and a threshold of 0.5:

    weights      0.9   0.01   0.75   0.3     two of the last three are at most 0.5
    candidates   45    0      38     15      so three are kept
    children     45           38
"""

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.engine.jit import kernel
from hf_dataprep.errors import DataprepError
from hf_dataprep.meaning.options import MapOptions
from hf_dataprep.meaning.trees.hierarchy import Hierarchy

_WEIGHTS_AT_ONCE = 1 << 15  # they stay in a core's cache


def grow(options: MapOptions) -> tuple[Hierarchy, np.random.RandomState]:
    """The hierarchy, and the generator as the last threshold leaves it. A dataset draws its rows with that."""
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
