"""A row overlaps an item when it holds most of that item's distinct word 8-grams."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import Hashes
from hf_dataprep.engine.jit import kernel

NGRAM_WORDS = 8
LEAST_SHARE = 0.5  # a row must hold more than this

# An n-gram that more items have is their template, such as a system prompt, and tells none of them apart.
# Leaving it out also bounds the work for each word of a row.
MOST_ITEMS_PER_NGRAM = 100


@dataclass(frozen=True)
class Overlaps:
    """The rows of a batch that overlap an item, each with the item that it holds most of."""

    indices: NDArray[np.int64]
    shares: NDArray[np.float64]
    matches: NDArray[np.int64]  # the number of the benchmark's row that the item is from


@dataclass(frozen=True)
class BenchmarkIndex:
    """It is only arrays, so it can be a field of a stage."""

    ngrams: NDArray[np.uint64]  # ascending, and once for each item that has it
    items: NDArray[np.int32]  # the item of each of those
    directory: NDArray[np.uint32]  # where the n-grams with given top bits start
    item_sizes: NDArray[np.int64]  # in n-grams. An item with none matches nothing
    item_rows: NDArray[np.int64]

    @classmethod
    def build(cls, item_ngrams: Hashes, item_rows: NDArray[np.int64]) -> "BenchmarkIndex":
        """`item_ngrams` are from `ngrams_of`, and `item_rows` are the numbers to give as matches."""
        order = np.argsort(item_ngrams.values, kind="stable")
        ngrams = item_ngrams.values[order]
        items = np.repeat(np.arange(len(item_ngrams), dtype=np.int32), item_ngrams.counts)[order]

        is_distinct = np.ones(len(ngrams), bool)
        is_distinct[1:] = (ngrams[1:] != ngrams[:-1]) | (items[1:] != items[:-1])
        ngrams = ngrams[is_distinct]
        items = items[is_distinct]

        _, num_items = np.unique(ngrams, return_counts=True)
        is_telling = np.repeat(num_items <= MOST_ITEMS_PER_NGRAM, num_items)
        ngrams = ngrams[is_telling]
        items = items[is_telling]

        bits = len(ngrams).bit_length() + 1
        top_bits = (ngrams >> np.uint64(64 - bits)).astype(np.int64)
        directory = np.append(0, np.cumsum(np.bincount(top_bits, minlength=1 << bits))).astype(np.uint32)
        return cls(ngrams, items, directory, np.bincount(items, minlength=len(item_ngrams)), item_rows)

    def find(self, words: Hashes) -> Overlaps:
        ngrams = ngrams_of(words)
        shift = np.uint64(65 - (len(self.directory) - 1).bit_length())
        shares, items = _best_items(
            ngrams.values, ngrams.bounds, self.ngrams, self.items, self.directory, shift, self.item_sizes
        )
        indices = np.flatnonzero(shares > LEAST_SHARE)
        return Overlaps(indices, shares[indices], self.item_rows[items[indices]])


def ngrams_of(words: Hashes) -> Hashes:
    """A shorter item is one n-gram, so only a row with just its words matches it. Longer rows would do so by chance."""
    return words.ngrams(NGRAM_WORDS, at_least_one=True)


@kernel
def _best_items(
    row_ngrams: NDArray[np.uint64],
    bounds: NDArray[np.int64],
    ngrams: NDArray[np.uint64],
    items: NDArray[np.int32],
    directory: NDArray[np.uint32],
    shift: np.uint64,
    item_sizes: NDArray[np.int64],
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """For each row, the largest share that it holds of any item, and the first such item."""
    best_shares = np.zeros(len(bounds) - 1)
    best_items = np.zeros(len(bounds) - 1, np.int32)
    num_held = np.zeros(len(item_sizes), np.int32)
    # The last row that held each, counted from 1, which spares clearing anything between rows.
    ngram_stamps = np.zeros(len(ngrams), np.int32)
    item_stamps = np.zeros(len(item_sizes), np.int32)

    for row in range(len(bounds) - 1):
        stamp = row + 1
        for ngram in row_ngrams[bounds[row] : bounds[row + 1]]:
            top_bits = ngram >> shift
            for entry in range(directory[top_bits], directory[top_bits + np.uint64(1)]):
                if ngrams[entry] != ngram or ngram_stamps[entry] == stamp:
                    continue
                ngram_stamps[entry] = stamp
                item = items[entry]
                if item_stamps[item] != stamp:
                    item_stamps[item] = stamp
                    num_held[item] = 0
                num_held[item] += 1
                share = num_held[item] / item_sizes[item]
                if share > best_shares[row] or (share == best_shares[row] and item < best_items[row]):
                    best_shares[row] = share
                    best_items[row] = item
    return best_shares, best_items
