"""DSIR's features, the slow and obvious way."""

import hashlib
from collections import Counter


def bucket_counts(words, n, num_buckets):
    ngrams = [" ".join(words[i : i + size]) for size in range(1, n + 1) for i in range(len(words) - size + 1)]
    return Counter(int(hashlib.sha256(ngram.encode()).hexdigest(), 16) % num_buckets for ngram in ngrams)
