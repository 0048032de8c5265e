"""Batched BPE, recounting every pair in every round."""

from collections import Counter
from itertools import pairwise


def count_pairs(words):
    pairs = Counter()
    for pieces, count in words:
        for pair in pairwise(pieces):
            pairs[pair] += count
    return pairs


def join(pieces, pairs):
    joined, i = [], 0
    while i < len(pieces):
        size = 2 if tuple(pieces[i : i + 2]) in pairs else 1
        joined.append(b"".join(pieces[i : i + size]))
        i += size
    return joined


def train(counts, size, cap_divisor=2, max_batch_size=0, stop_list_size=0, freq_cutoff=1, max_token_length=None):
    """The tokens in id order, and the merges."""
    counts = Counter({chunk: count for chunk, count in counts.items() if count >= freq_cutoff})
    fits = (lambda token: len(token) <= max_token_length) if max_token_length else (lambda _: True)
    commonest = [chunk for chunk, _ in counts.most_common(2 * stop_list_size)]
    stop_words = [chunk for chunk in commonest if len(chunk) > 1 and fits(chunk.encode())][:stop_list_size]
    tokens, merges = [bytes([byte]) for byte in range(256)] + [word.encode() for word in stop_words], []
    words = [
        ([bytes([b]) for b in chunk.encode()], count) for chunk, count in counts.items() if chunk not in stop_words
    ]
    while len(tokens) < size:
        pairs = [pair for pair, _ in count_pairs(words).most_common() if fits(b"".join(pair))]
        if not pairs:
            break
        limit = max(1, min((size - len(tokens)) // cap_divisor, len(tokens), max_batch_size or size))
        lefts, rights, accepted = set(), set(), []
        for left, right in pairs[:limit]:
            if left not in rights and right not in lefts:
                accepted.append((left, right))
            lefts.add(left)
            rights.add(right)
        merges += accepted
        tokens += [left + right for left, right in accepted if left + right not in tokens]
        words = [(join(pieces, accepted), count) for pieces, count in words]
    return tokens, merges
