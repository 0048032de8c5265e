"""The plain twin of `ngrams_kernel`, which saved models use where numba is absent."""

import hashlib
from functools import lru_cache

import numpy as np


@lru_cache(maxsize=1 << 16)
def _digest(ngram: bytes) -> int:
    return int.from_bytes(hashlib.sha256(ngram).digest(), "big")


def hash_ngrams(joined: np.ndarray, starts: np.ndarray, num_buckets: int, buckets: np.ndarray) -> None:
    text, bounds = joined.tobytes(), starts.tolist()
    for size, row in enumerate(buckets, 1):
        runs = zip(bounds, bounds[size:], strict=False)
        found = [_digest(text[start : end - 1]) % num_buckets for start, end in runs]
        row[: len(found)] = found


def add_counts(buckets: np.ndarray, counts: np.ndarray) -> None:
    np.add.at(counts, buckets, 1)


def add_values(buckets: np.ndarray, first_words: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    # bincount adds one at a time, as the kernel does, so the sums agree to the last bit.
    documents = np.repeat(np.arange(len(sums)), np.diff(first_words))
    sums += np.bincount(documents, values[buckets], len(sums))
