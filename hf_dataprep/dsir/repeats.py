"""Finds picks that repeat themselves or one another, from the words that the fetch has hashed anyway.

It only estimates, to tell whether `clean` is needed. A row is judged by the 3-grams of a window in its middle, and its
sketch is the lowest of their hashes. Among the lowest hashes of two rows together, the share that both have estimates
their Jaccard similarity:

    one row     2  5  7  9
    another     2  3  5  9
    together    2  3  5  7      both have 2 and 5, so about 0.5
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.dsir.model.features import Features

_WINDOW_WORDS = 512
_NGRAM_WORDS = 3
_LEAST_VARIETY = 0.3  # the share of 3-grams that are distinct. `clean` has the same limit
_SKETCH_SIZE = 64
_LEAST_SIMILARITY = 0.9  # above `dedup`'s default, since this is an estimate, and 3-grams match sooner than its 5-grams
_LEAST_LENGTH_RATIO = 0.8  # windows say nothing of the rest of a long row
_HASHES_TO_PAIR_BY = 3
_MULTIPLIER = np.uint32(0x9E3779B1)
_NO_HASH = np.uint32(2**32 - 1)  # fills a short row's window and sketch, and sorts last


class Sketches(NamedTuple):
    lowest_hashes: NDArray[np.uint32]  # [rows, _SKETCH_SIZE], ascending and distinct
    word_counts: NDArray[np.int64]
    is_repetitive: NDArray[np.bool_]


def sketch_rows(features: Features) -> Sketches:
    hashes = _window_hashes(features)
    hashes.sort(axis=1)
    is_hash = hashes != _NO_HASH
    is_repeat = (hashes[:, 1:] == hashes[:, :-1]) & is_hash[:, 1:]
    num_hashes = np.count_nonzero(is_hash, axis=1)
    num_distinct = num_hashes - np.count_nonzero(is_repeat, axis=1)

    hashes[:, 1:][is_repeat] = _NO_HASH
    hashes.sort(axis=1)
    is_repetitive = num_distinct < _LEAST_VARIETY * num_hashes
    return Sketches(hashes[:, :_SKETCH_SIZE].copy(), features.word_counts, is_repetitive)


def _window_hashes(features: Features) -> NDArray[np.uint32]:
    """The hashes of the 3-grams in each row's window, as [rows, _WINDOW_WORDS]."""
    sizes = np.minimum(features.word_counts, _WINDOW_WORDS)
    starts = features.first_words[:-1] + (features.word_counts - sizes) // 2
    padded_words = np.concatenate([features.buckets[0], np.zeros(_WINDOW_WORDS + _NGRAM_WORDS, np.uint32)])
    words = np.lib.stride_tricks.sliding_window_view(padded_words, _WINDOW_WORDS + _NGRAM_WORDS)[starts]

    hashes = np.zeros((len(starts), _WINDOW_WORDS), np.uint32)
    for position in range(_NGRAM_WORDS):
        hashes += words[:, position : position + _WINDOW_WORDS]
        hashes *= _MULTIPLIER
        hashes ^= hashes >> 15
    hashes[np.arange(_WINDOW_WORDS) > sizes[:, np.newaxis] - _NGRAM_WORDS] = _NO_HASH
    return hashes


def join_sketches(parts: list[Sketches]) -> Sketches:
    return Sketches(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def find_near_copies(sketches: Sketches) -> NDArray[np.bool_]:
    """Which rows are nearly an earlier one. A row is compared with the first that has one of its lowest hashes."""
    keys = sketches.lowest_hashes[:, :_HASHES_TO_PAIR_BY]
    _, first_places, groups = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    rows = np.arange(keys.size) // _HASHES_TO_PAIR_BY
    earlier_rows = first_places[groups] // _HASHES_TO_PAIR_BY
    is_pair = (earlier_rows < rows) & (keys.ravel() != _NO_HASH)
    rows = rows[is_pair]
    earlier_rows = earlier_rows[is_pair]

    lengths = np.stack([sketches.word_counts[rows], sketches.word_counts[earlier_rows]])
    is_as_long = lengths.min(axis=0) >= _LEAST_LENGTH_RATIO * lengths.max(axis=0)
    is_similar = _similarities(sketches.lowest_hashes[rows], sketches.lowest_hashes[earlier_rows]) >= _LEAST_SIMILARITY
    is_copy = np.zeros(len(keys), bool)
    is_copy[rows[is_as_long & is_similar]] = True
    return is_copy


def _similarities(some: NDArray[np.uint32], others: NDArray[np.uint32]) -> NDArray[np.float64]:
    together = np.sort(np.hstack([some, others]), axis=1)
    is_second_of_two = np.zeros(together.shape, bool)
    is_second_of_two[:, 1:] = together[:, 1:] == together[:, :-1]
    is_lowest = (np.cumsum(~is_second_of_two, axis=1) <= _SKETCH_SIZE) & (together != _NO_HASH)
    return (is_lowest & is_second_of_two).sum(axis=1) / (is_lowest & ~is_second_of_two).sum(axis=1)
