"""A batch of documents as hashed n-grams."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .ngrams_plain import add_counts_plainly, add_values_plainly, hash_ngrams_plainly
from .settings import Settings
from .words import Words


class Operations(NamedTuple):
    hash_ngrams: Callable[..., None]
    add_counts: Callable[..., None]
    add_values: Callable[..., None]


def operations(as_kernels: bool) -> Operations:
    if as_kernels:
        try:  # only inside `try` is this no requirement of a saved model
            from .ngrams_kernel import add_counts, add_values, hash_ngrams

            return Operations(hash_ngrams, add_counts, add_values)
        except ImportError:  # numba is there, but does not work with this NumPy
            pass
    return Operations(hash_ngrams_plainly, add_counts_plainly, add_values_plainly)


class Features:
    """The bucket of every n-gram in a batch.

    `buckets[k, i]` is for the k + 1 words from word i. Where the document ends first, it is the spare bucket, whose
    number is `num_buckets`. Tables of counts and of values have an entry for it, so that no loop has to test for it.

        words         the  cat  .      dog
        buckets[0]    17   4    9      2
        buckets[1]    30   11   spare  spare
    """

    def __init__(self, words: Words, settings: Settings) -> None:
        self.num_buckets = settings.num_buckets
        self.first_words = words.first_words
        self.is_for_kernels = words.is_for_kernels
        self.buckets = np.empty((settings.n, len(words.starts) - 1), np.uint32)
        operations(self.is_for_kernels).hash_ngrams(words.joined, words.starts, settings.num_buckets, self.buckets)
        self._drop_ngrams_across_documents()

    @classmethod
    def of_buckets(
        cls, buckets: NDArray[np.uint32], first_words: NDArray[np.int64], num_buckets: int, is_for_kernels: bool
    ) -> Self:
        """From the arrays of one that was made earlier."""
        features = cls.__new__(cls)
        features.num_buckets = num_buckets
        features.first_words = first_words
        features.is_for_kernels = is_for_kernels
        features.buckets = buckets
        return features

    @property
    def num_words(self) -> int:
        return self.buckets.shape[1]

    @cached_property
    def word_counts(self) -> NDArray[np.int64]:
        return np.diff(self.first_words)

    @property
    def ngram_counts(self) -> NDArray[np.int64]:
        return np.sum([np.maximum(self.word_counts - k, 0) for k in range(len(self.buckets))], axis=0)

    def _drop_ngrams_across_documents(self) -> None:
        document_ends = self.first_words[1:]
        for size, row in enumerate(self.buckets, 1):
            for words_left in range(1, size):
                too_late = document_ends[self.word_counts >= words_left] - words_left
                row[too_late] = self.num_buckets

    def count_into(self, counts: NDArray[np.int64]) -> None:
        """Add the batch's n-grams to `counts`, which ends with the spare bucket."""
        operations(self.is_for_kernels).add_counts(self.buckets.ravel(), counts)

    def sums(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each document's sum of `values` over its n-grams. `values` ends with a zero for the spare bucket."""
        sums = np.zeros(len(self.word_counts))
        for row in self.buckets:
            operations(self.is_for_kernels).add_values(row, self.first_words, values, sums)
        return sums

    def dense_counts(self) -> NDArray[np.int64]:
        """Each document's count of each bucket, as [documents, buckets]."""
        counts = np.zeros((len(self.word_counts), self.num_buckets + 1), np.int64)
        for document_counts, (start, end) in zip(counts, pairwise(self.first_words), strict=True):
            operations(self.is_for_kernels).add_counts(self.buckets[:, start:end].ravel(), document_counts)
        return counts[:, :-1]
