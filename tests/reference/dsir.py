"""DSIR's features, the slow and obvious way."""

import hashlib
from collections import Counter


def bucket_counts(words, n, num_buckets):
    counts = Counter()
    for size in range(1, n + 1):
        for start in range(len(words) - size + 1):
            ngram = " ".join(words[start : start + size])
            digest = hashlib.sha256(ngram.encode()).hexdigest()
            counts[int(digest, 16) % num_buckets] += 1
    return counts
