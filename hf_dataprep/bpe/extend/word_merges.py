"""Qwen's method: merge the commonest pair until every listed word is one token.

From c|a|t 5 and c|a|r|t 2, the merges are (c, a), (ca, t), then (r, t), the shorter of a tie, and (ca, rt). A merge
recounts only the words that hold its pair, and a heap entry whose count is out of date is skipped when it surfaces.
"""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise, starmap

from hf_dataprep.bpe.editing.segmenting import Extension, MergeSegmenter, Pair, Pieces, Segmenter

_PLACES = 40  # a count's low bits number its places, so that a pair of frequency 0 still exists
_SIZES = 11  # bits for the length of a word
_Entry = tuple[int, str, bytes, Pair]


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
    waiting = sorted(starmap(_entry, counts.items()), reverse=True)  # far cheaper to take from than one large heap
    heap: list[_Entry] = []
    merges: dict[Pair, int] = {}
    while counts:
        is_in_heap = heap and (not waiting or heap[0] < waiting[-1])
        key, _, token, best = heapq.heappop(heap) if is_in_heap else waiting.pop()
        if best not in counts or counts[best] >> _PLACES != -(key >> 2 * _SIZES):
            continue
        del counts[best]
        merges[best] = len(merges)
        if not (is_old := token in segmenter.ids):
            tokens[token] = None
        changes: dict[Pair, int] = {}
        for number in homes.pop(best):
            old, weight = words[number], weights[number]
            if old == best:  # the word's last merge, which most are
                words[number] = ()
                continue
            if is_old and isinstance(segmenter, MergeSegmenter):
                new = words[number] = _replay(old, segmenter.order, merges)
            else:
                new = words[number] = _join(old, best, token)
            if len(new) == len(old):
                continue
            for pair in pairwise(old):
                changes[pair] = changes.get(pair, 0) - weight
            for pair in pairwise(new):
                changes[pair] = changes.get(pair, 0) + weight
                if is_old or token in pair:
                    homes[pair].append(number)
        for pair, change in changes.items():
            if change and pair != best and (count := counts.pop(pair, 0) + change):
                counts[pair] = count
                heapq.heappush(heap, _entry(pair, count))
    return Extension(start_id, list(tokens), list(merges))


def _entry(pair: Pair, count: int) -> _Entry:
    """Sorts by the highest count, then the fewest characters, the fewest bytes, and the spelling."""
    token = pair[0] + pair[1]
    text = token.decode("utf-8", "replace")
    return (-(count >> _PLACES) << _SIZES | len(text)) << _SIZES | len(token), text, token, pair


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
