"""Qwen's method: merge the commonest pair until every listed word is one token.

From c|a|t 5 and c|a|r|t 2, the merges are (c, a), (ca, t), then (r, t), the shorter of a tie, and (ca, rt). A merge
recounts only the words that hold its pair, and a heap entry whose count is out of date is skipped when it surfaces.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from hf_dataprep.bpe.extend.segmenting import Extension, MergeSegmenter, Pair, Pieces, Segmenter

_PLACES = 40  # a count's low bits number its places, so that a pair of frequency 0 still exists


def learn_words(segmenter: Segmenter, frequencies: Mapping[bytes, int], start_id: int) -> Extension:
    tokens: dict[bytes, None] = {}
    if isinstance(segmenter, MergeSegmenter) and segmenter.by_character:
        characters = dict.fromkeys(b"".join(frequencies).decode())
        tokens = {token: None for token in map(str.encode, characters) if token not in segmenter.ids}
        segmenter = segmenter.extended(Extension(start_id, list(tokens)))
    words = segmenter.pieces(list(frequencies))
    weights = [frequency << _PLACES | 1 for frequency in frequencies.values()]
    counts: dict[Pair, int] = defaultdict(int)
    homes: dict[Pair, list[int]] = defaultdict(list)  # with some words that have since lost the pair
    for number, pieces in enumerate(words):
        for pair in pairwise(pieces):
            counts[pair] += weights[number]
            homes[pair].append(number)
    heap = [_entry(pair, count) for pair, count in counts.items()]
    heapq.heapify(heap)

    merges: dict[Pair, int] = {}
    while counts:
        key, _, _, _, token, best = heapq.heappop(heap)
        if best not in counts or counts[best] >> _PLACES != -key:
            continue
        merges[best] = len(merges)
        if not (is_old := token in segmenter.ids):
            tokens[token] = None
        changes: dict[Pair, int] = defaultdict(int)
        for number in homes.pop(best):
            old, weight = words[number], weights[number]
            if is_old and isinstance(segmenter, MergeSegmenter):
                new = words[number] = _replay(old, segmenter.order, merges)
            else:
                new = words[number] = (token,) if old == best else _join(old, best, token)
            if len(new) == len(old):
                continue
            for pair in pairwise(old):
                changes[pair] -= weight
            for pair in pairwise(new):
                changes[pair] += weight
                if is_old or token in pair:
                    homes[pair].append(number)
        for pair, change in changes.items():
            if not (count := counts.pop(pair, 0) + change):
                continue
            counts[pair] = count
            if change:
                heapq.heappush(heap, _entry(pair, count))
    return Extension(start_id, list(tokens), list(merges))


def _entry(pair: Pair, count: int) -> tuple[int, int, int, str, bytes, Pair]:
    token = pair[0] + pair[1]
    text = token.decode(errors="replace")
    return -(count >> _PLACES), len(text), len(token), text, token, pair


def _join(pieces: Pieces, pair: Pair, token: bytes) -> Pieces:
    joined: list[bytes] = []
    for piece in pieces:
        if piece == pair[1] and joined and joined[-1] == pair[0]:
            joined[-1] = token
        else:
            joined.append(piece)
    return tuple(joined)


def _replay(pieces: Pieces, old: Mapping[Pair, int], new: Mapping[Pair, int]) -> Pieces:
    """An old token that has just come within reach may set off earlier merges: follow them as the tokenizer will."""
    while due := [
        (pair not in old, old[pair] if pair in old else new[pair], at)
        for at, pair in enumerate(pairwise(pieces))
        if pair in old or pair in new
    ]:
        at = min(due)[2]
        pieces = (*pieces[:at], pieces[at] + pieces[at + 1], *pieces[at + 2 :])
    return pieces
