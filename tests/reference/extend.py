"""Vocabulary extension, recounting every pair for every merge."""

from collections import Counter
from itertools import pairwise


def segment(word, ranks):
    pieces = [bytes([byte]) for byte in word]
    while known := [(ranks[a + b], at) for at, (a, b) in enumerate(pairwise(pieces)) if a + b in ranks]:
        at = min(known)[1]
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    return pieces


def join(pieces, pair):
    joined, at = [], 0
    while at < len(pieces):
        size = 2 if tuple(pieces[at : at + 2]) == pair else 1
        joined.append(pieces[at] + pieces[at + 1] if size == 2 else pieces[at])
        at += size
    return joined


def count_pairs(words):
    counts = Counter()
    for pieces, frequency in words:
        for pair in pairwise(pieces):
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
        if (token := pair[0] + pair[1]) not in ranks:
            new.setdefault(token, start_id + len(new))
        words = [(join(pieces, pair) if pair[0] in pieces else pieces, count) for pieces, count in words]
        words = [word for word in words if len(word[0]) > 1]
    return new


def from_corpus(chunks, new_tokens):
    """The new tokens, for chunks as tuples of the base's tokens. Ties go to the pair met first."""
    words, new = list(Counter(chunks).items()), []
    while len(new) < new_tokens and (counts := count_pairs(words)):
        pair = max(counts, key=counts.get)
        new.append(pair[0] + pair[1])
        words = [(join(pieces, pair), count) for pieces, count in words]
    return new
