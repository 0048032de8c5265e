"""DSIR's features, the slow and obvious way."""

import hashlib
from collections import Counter

import xxhash


def bucket_counts(words, n, num_buckets):
    counts = Counter()
    for size in range(1, n + 1):
        for start in range(len(words) - size + 1):
            ngram = " ".join(words[start : start + size])
            digest = hashlib.sha256(ngram.encode()).hexdigest()
            counts[int(digest, 16) % num_buckets] += 1
    return counts


def even_sample(texts, max_words, seed):
    """Halve the texts, by their hashes, until they have at most `max_words` words."""
    limit = 2**64
    while sum(len(text.split()) for text in texts) > max_words:
        limit //= 2
        texts = [text for text in texts if xxhash.xxh3_64_intdigest(text.encode(), seed) < limit]
    return texts
