"""Draws a map: every meaning's children and length, a chunk of meanings at a time."""

from typing import NamedTuple

import numpy as np

from hf_dataprep.engine.jit import kernel
from hf_dataprep.meaning.twister import Doubles

_CHUNK_DOUBLES = 1 << 15  # stays in a core's cache
_UNKNOWN = 2**16 - 1


class Arrays(NamedTuple):
    """The children of meaning i are `children[offsets[i]:offsets[i + 1]]`, each above 0 and below i."""

    offsets: np.ndarray  # int64
    children: np.ndarray  # int32
    lengths: np.ndarray  # int64


@kernel
def _short_sums(table: np.ndarray, start: int, stop: int) -> np.ndarray:
    sums = np.empty(len(table))
    lanes_stop = stop - (stop - start) % 8
    for i in range(len(table)):
        total = 0.0
        if lanes_stop > start:
            a = b = c = d = e = f = g = h = 0.0
            for j in range(start, lanes_stop, 8):
                a, b, c, d = a + table[i, j], b + table[i, j + 1], c + table[i, j + 2], d + table[i, j + 3]
                e, f, g, h = e + table[i, j + 4], f + table[i, j + 5], g + table[i, j + 6], h + table[i, j + 7]
            total = ((a + b) + (c + d)) + ((e + f) + (g + h))
        for j in range(lanes_stop, stop):
            total += table[i, j]
        sums[i] = total
    return sums


def row_sums(table: np.ndarray, start: int, stop: int) -> np.ndarray:
    """`table[:, start:stop].sum(axis=1)` in NumPy's pairwise order: another rounding could change a child."""
    if stop - start <= 128:
        return _short_sums(table, start, stop)
    middle = start + (stop - start) // 16 * 8
    return row_sums(table, start, middle) + row_sums(table, middle, stop)


@kernel
def _choose_children(
    first: int, table: np.ndarray, sums: np.ndarray, thresholds: np.ndarray, offsets: np.ndarray, children: np.ndarray
) -> None:
    filled = np.uint64(offsets[first])
    for row in range(len(table)):
        meaning, threshold = first + row, thresholds[row]
        scale, kept = meaning / sums[row], 1
        for j in range(1, table.shape[1]):
            kept += table[row, j] <= threshold
        for j in range(table.shape[1]):  # always all of them: a random trip count would be mispredicted
            child = min(int(table[row, j] * scale), meaning - 1)  # rounding must never make a cycle
            children[filled] = child
            filled += np.uint64((j < kept) & (child > 0))
        offsets[meaning + 1] = filled


@kernel
def _add_lengths(
    first: int, stop: int, offsets: np.ndarray, children: np.ndarray, lengths: np.ndarray, narrow: np.ndarray
) -> None:
    """`narrow` is `lengths` in a quarter of the cache, with `_UNKNOWN` for those too long or not yet found."""
    base = offsets[first]
    chunk = children[base : offsets[stop]]
    running = np.empty(len(chunk) + 1, np.int64)
    running[0] = total = largest = 0
    for i in range(len(chunk)):  # one flat loop lets the cache misses of a large map overlap
        length = narrow[np.uint32(chunk[i])]
        total += length
        running[i + 1] = total
        largest = max(largest, length)
    for meaning in range(first, stop):
        if largest < _UNKNOWN:
            total = running[offsets[meaning + 1] - base] - running[offsets[meaning] - base]
        else:
            total = 0
            for edge in range(offsets[meaning], offsets[meaning + 1]):
                total += lengths[children[edge]]
        lengths[meaning], narrow[meaning] = total, min(total, _UNKNOWN)


def measure(offsets: np.ndarray, children: np.ndarray, vocab_size: int) -> Arrays:
    """Add the length of every meaning's sequence."""
    count = len(offsets) - 1
    lengths, narrow = np.zeros(count, np.int64), np.full(count, _UNKNOWN, np.uint16)
    lengths[:vocab_size] = narrow[:vocab_size] = 1
    for first in range(vocab_size, count, 4096):
        _add_lengths(first, min(first + 4096, count), offsets, children, lengths, narrow)
    return Arrays(offsets, children, lengths)


def grow(num_meanings: int, vocab_size: int, max_subitem: int, seed: int) -> Arrays:
    weights = Doubles(seed, skip=vocab_size * max_subitem)
    cuts = Doubles(seed, skip=num_meanings * max_subitem + vocab_size)
    offsets = np.zeros(num_meanings + 1, np.int64)
    children = np.empty((num_meanings - vocab_size) * max_subitem, np.int32)  # the unused half is never touched
    step = max(1, _CHUNK_DOUBLES // max_subitem)
    table, thresholds = np.empty((step, max_subitem)), np.empty(step)
    for first in range(vocab_size, num_meanings, step):
        count = min(step, num_meanings - first)
        chunk = weights.fill(table[:count])
        sums = row_sums(chunk, 0, max_subitem)
        _choose_children(first, chunk, sums, cuts.fill(thresholds[:count]), offsets, children)
    children.resize(offsets[-1], refcheck=False)
    return measure(offsets, children, vocab_size)


@kernel
def greatest_depth(offsets: np.ndarray, children: np.ndarray, lengths: np.ndarray) -> int:
    heights = np.zeros(len(lengths), np.int32)
    for meaning in range(len(lengths)):
        for edge in range(offsets[meaning], offsets[meaning + 1]):
            if lengths[children[edge]]:
                heights[meaning] = max(heights[meaning], heights[children[edge]] + 1)
    return heights.max()
