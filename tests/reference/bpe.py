"""Batched BPE, recounting every pair in every round, and encoding one merge at a time."""

from collections import Counter
from itertools import pairwise


def count_pairs(words):
    pairs = Counter()
    for tokens, count in words:
        for pair in pairwise(tokens):
            pairs[pair] += count
    return pairs


def join(tokens, pairs):
    joined = []
    at = 0
    while at < len(tokens):
        size = 2 if tuple(tokens[at : at + 2]) in pairs else 1
        joined.append(b"".join(tokens[at : at + size]))
        at += size
    return joined


def single_bytes(chunk):
    return [bytes([byte]) for byte in chunk.encode()]


def without_overlaps(pairs):
    """Those that share no token, on the opposite side, with any pair before them."""
    lefts = set()
    rights = set()
    accepted = []
    for left, right in pairs:
        if left not in rights and right not in lefts:
            accepted.append((left, right))
        lefts.add(left)
        rights.add(right)
    return accepted


def train(counts, size, cap_divisor=2, max_batch_size=0, stop_list_size=0, freq_cutoff=1, max_token_length=None):
    """The tokens in id order, and the merges."""

    def fits(token):
        return max_token_length is None or len(token) <= max_token_length

    counts = Counter({chunk: count for chunk, count in counts.items() if count >= freq_cutoff})
    commonest = [chunk for chunk, _ in counts.most_common(2 * stop_list_size)]
    stop_words = [chunk for chunk in commonest if len(chunk) > 1 and fits(chunk.encode())][:stop_list_size]
    words = [(single_bytes(chunk), count) for chunk, count in counts.items() if chunk not in stop_words]

    tokens = [bytes([byte]) for byte in range(256)] + [word.encode() for word in stop_words]
    merges = []
    while len(tokens) < size:
        pairs = [pair for pair, _ in count_pairs(words).most_common() if fits(b"".join(pair))]
        if not pairs:
            break
        limit = max(1, min((size - len(tokens)) // cap_divisor, len(tokens), max_batch_size or size))
        accepted = without_overlaps(pairs[:limit])
        merges += accepted
        tokens += [left + right for left, right in accepted if left + right not in tokens]
        words = [(join(word, accepted), count) for word, count in words]
    return tokens, merges


def encode(chunk, merges):
    """Join the pair with the earliest merge, the leftmost first, until no pair has one."""
    ranks = {pair: rank for rank, pair in enumerate(merges)}
    tokens = single_bytes(chunk)
    while True:
        candidates = [(ranks[pair], at) for at, pair in enumerate(pairwise(tokens)) if pair in ranks]
        if not candidates:
            return tokens
        _, at = min(candidates)
        tokens[at : at + 2] = [tokens[at] + tokens[at + 1]]
