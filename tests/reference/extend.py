"""Vocabulary extension, recounting every pair for every merge. A word is a list of sub-tokens and a frequency."""

from collections import Counter
from itertools import pairwise


def segment(word, ranks):
    """As tiktoken: join the neighbours that spell the lowest rank, the leftmost first, until none spell a token."""
    tokens = [bytes([byte]) for byte in word]
    while True:
        joinable = [(ranks[a + b], at) for at, (a, b) in enumerate(pairwise(tokens)) if a + b in ranks]
        if not joinable:
            return tokens
        _, at = min(joinable)
        tokens[at : at + 2] = [tokens[at] + tokens[at + 1]]


def join(tokens, pair):
    joined = []
    at = 0
    while at < len(tokens):
        if tuple(tokens[at : at + 2]) == pair:
            joined.append(tokens[at] + tokens[at + 1])
            at += 2
        else:
            joined.append(tokens[at])
            at += 1
    return joined


def count_pairs(words):
    counts = Counter()
    for tokens, frequency in words:
        for pair in pairwise(tokens):
            counts[pair] += frequency
    return counts


def _tie_break(pair):
    token = pair[0] + pair[1]
    text = token.decode(errors="replace")
    return len(text), len(token), text, token


def from_words(ranks, frequencies, start_id):
    """The new ranks, for words that the pattern does not split."""
    words = [
        (segment(word.encode(), ranks), count) for word, count in frequencies.items() if word.encode() not in ranks
    ]
    new = {}
    while counts := count_pairs(words):
        highest = max(counts.values())
        pair = min((pair for pair, count in counts.items() if count == highest), key=_tie_break)
        token = pair[0] + pair[1]
        if token not in ranks and token not in new:
            new[token] = start_id + len(new)
        words = [(join(tokens, pair) if pair[0] in tokens else tokens, count) for tokens, count in words]
        words = [(tokens, count) for tokens, count in words if len(tokens) > 1]
    return new


def from_corpus(chunks, new_tokens):
    """The new tokens, for chunks as tuples of the base's tokens. Ties go to the pair met first."""
    words = list(Counter(chunks).items())
    new = []
    while len(new) < new_tokens:
        counts = count_pairs(words)
        if not counts:
            break
        pair = max(counts, key=counts.get)
        new.append(pair[0] + pair[1])
        words = [(join(tokens, pair), count) for tokens, count in words]
    return new
