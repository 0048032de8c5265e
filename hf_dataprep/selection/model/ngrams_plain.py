"""The plain twin of `ngrams_kernel`, for small inputs, and for saved models where numba is absent."""

import hashlib
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray


@lru_cache(maxsize=1 << 16)
def _digest(ngram: bytes) -> int:
    return int.from_bytes(hashlib.sha256(ngram).digest(), "big")


def hash_ngrams_plainly(
    joined: NDArray[np.uint8], starts: NDArray[np.int32], num_buckets: int, buckets: NDArray[np.uint32]
) -> None:
    """Set `buckets[k, i]` to the bucket of the k + 1 words from word i, wherever there are that many."""
    text = joined.tobytes()
    bounds = starts.tolist()
    for size, row in enumerate(buckets, 1):
        # An n-gram ends one space before the word that follows it.
        ngrams = (text[start : following - 1] for start, following in zip(bounds, bounds[size:], strict=False))
        found = [_digest(ngram) % num_buckets for ngram in ngrams]
        row[: len(found)] = found


def add_counts_plainly(buckets: NDArray[np.uint32], counts: NDArray[np.int64]) -> None:
    """Add one to the count of each of `buckets`."""
    np.add.at(counts, buckets, 1)


def add_values_plainly(
    buckets: NDArray[np.uint32], first_words: NDArray[np.int64], values: NDArray[np.float64], sums: NDArray[np.float64]
) -> None:
    """Add the values of each document's buckets to its sum."""
    document_of_word = np.repeat(np.arange(len(sums)), np.diff(first_words))
    # bincount adds one at a time, as the kernel does, so the sums agree to the last bit.
    sums += np.bincount(document_of_word, values[buckets], len(sums))
