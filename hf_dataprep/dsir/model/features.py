"""A batch of documents as hashed n-grams."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .ngrams_plain import add_counts, add_values, hash_ngrams
from .settings import Settings
from .words import HAS_KERNEL, Words

if HAS_KERNEL:
    from .ngrams_kernel import add_counts, add_values, hash_ngrams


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
        self.word_counts = np.diff(words.first_words)
        self.ngram_counts = sum(np.maximum(self.word_counts - k, 0) for k in range(settings.n))
        self.num_words = len(words.starts) - 1
        self.buckets = np.empty((settings.n, self.num_words), np.uint32)
        hash_ngrams(words.joined, words.starts, settings.num_buckets, self.buckets)
        self._drop_ngrams_across_documents()

    def _drop_ngrams_across_documents(self) -> None:
        document_ends = self.first_words[1:]
        for size, row in enumerate(self.buckets, 1):
            for words_left in range(1, size):
                too_late = document_ends[self.word_counts >= words_left] - words_left
                row[too_late] = self.num_buckets

    def count_into(self, counts: NDArray[np.int64]) -> None:
        """Add the batch's n-grams to `counts`, which ends with the spare bucket."""
        add_counts(self.buckets.ravel(), counts)

    def sums(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each document's sum of `values` over its n-grams. `values` ends with a zero for the spare bucket."""
        sums = np.zeros(len(self.word_counts))
        for row in self.buckets:
            add_values(row, self.first_words, values, sums)
        return sums

    def dense_counts(self) -> NDArray[np.int64]:
        """Each document's count of each bucket, as [documents, buckets]."""
        counts = np.zeros((len(self.word_counts), self.num_buckets + 1), np.int64)
        for document_counts, (start, end) in zip(counts, pairwise(self.first_words), strict=True):
            add_counts(self.buckets[:, start:end].ravel(), document_counts)
        return counts[:, :-1]
