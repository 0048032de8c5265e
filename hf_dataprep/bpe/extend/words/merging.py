"""Qwen's method: merge the commonest pair until every listed word is one token.

    words               pair counts                     merge
    c|a|t 5  c|a|r|t 2  ca 7, at 5, ar 2, rt 2          (c, a)
    ca|t 5   ca|r|t 2   cat 5, car 2, rt 2              (ca, t)
    cat      ca|r|t 2   car 2, rt 2                     (r, t), the shorter of a tie
    cat      ca|rt 2    cart 2                          (ca, rt)

The plain way counts every pair again for every merge. Here, a merge recounts only the words that hold its pair.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

from hf_dataprep.bpe.editing.extension import Extension, Pair
from hf_dataprep.bpe.editing.segmenting import MergeSegmenter, Segmenter, SubTokens

# A pair's tally is two sums in one integer: its frequency in the high bits, and its number of occurrences in the low
# ones. So a pair whose words all have frequency 0 still has a tally, and is still merged.
_OCCURRENCE_BITS = 40
_LENGTH_BITS = 11  # enough for the length of the longest word that is accepted
_FREQUENCY_SHIFT = 2 * _LENGTH_BITS  # in a priority, the frequency stands above two lengths

# Sorts the best pair first: (priority, the token as text, the token, the pair). See `_candidate`.
_Candidate = tuple[int, str, bytes, Pair]


def learn_from_words(segmenter: Segmenter, frequencies: Mapping[bytes, int], start_id: int) -> Extension:
    characters = []
    if isinstance(segmenter, MergeSegmenter) and segmenter.by_character:
        characters = _missing_characters(segmenter, b"".join(frequencies))
        segmenter = segmenter.extended(Extension(start_id, characters))

    merges = _WordMerger(segmenter, frequencies).merge_all()
    spelled = dict.fromkeys(left + right for left, right in merges)  # two merges may spell one token
    new_tokens = [token for token in spelled if token not in segmenter.ids]
    return Extension(start_id, characters + new_tokens, merges)


def _missing_characters(segmenter: Segmenter, text: bytes) -> list[bytes]:
    """In order of first appearance. They become tokens first, because fallback bytes must not be merged."""
    characters = [character.encode() for character in dict.fromkeys(text.decode())]
    return [character for character in characters if character not in segmenter.ids]


class _PairQueue:
    """The tally of every pair, and a way to take the best pair next.

    A pair whose tally changes is queued again, and its outdated entry is passed over when it comes up.
    """

    def __init__(self, tallies: dict[Pair, int]) -> None:
        self._tallies = tallies
        # Most pairs keep their first tally. Taking those off a sorted list is far cheaper than one large heap.
        self._first = sorted((_candidate(pair, tally) for pair, tally in tallies.items()), reverse=True)
        self._changed: list[_Candidate] = []  # a heap

    def take_best_until_empty(self) -> Iterator[Pair]:
        while self._tallies:
            if self._changed and (not self._first or self._changed[0] < self._first[-1]):
                priority, _, _, pair = heapq.heappop(self._changed)
            else:
                priority, _, _, pair = self._first.pop()
            queued_frequency = -(priority >> _FREQUENCY_SHIFT)
            tally = self._tallies.get(pair)
            if tally is not None and tally >> _OCCURRENCE_BITS == queued_frequency:
                del self._tallies[pair]
                yield pair

    def apply(self, changes: Mapping[Pair, int]) -> None:
        for pair, change in changes.items():
            if change == 0:
                continue
            tally = self._tallies.pop(pair, 0) + change
            if tally != 0:
                self._tallies[pair] = tally
                heapq.heappush(self._changed, _candidate(pair, tally))


def _candidate(pair: Pair, tally: int) -> _Candidate:
    """Sorts by the highest frequency, then the fewest characters, the fewest bytes, and the spelling.

    The three numbers are packed into one, which compares faster than three.
    """
    token = pair[0] + pair[1]
    text = token.decode("utf-8", "replace")
    frequency = tally >> _OCCURRENCE_BITS
    priority = (-frequency << _FREQUENCY_SHIFT) | (len(text) << _LENGTH_BITS) | len(token)
    return priority, text, token, pair


class _WordMerger:
    """The words as they are cut so far, and an index from each pair to the words that hold it."""

    def __init__(self, segmenter: Segmenter, frequencies: Mapping[bytes, int]) -> None:
        self._segmenter = segmenter
        self._words = segmenter.sub_tokens(list(frequencies))
        self._word_tallies = [(frequency << _OCCURRENCE_BITS) | 1 for frequency in frequencies.values()]
        self._merge_order: dict[Pair, int] = {}
        self._words_with: dict[Pair, list[int]] = defaultdict(list)  # it may list words that have since lost the pair

        tallies: dict[Pair, int] = defaultdict(int)
        for number, (word, tally) in enumerate(zip(self._words, self._word_tallies, strict=True)):
            for pair in pairwise(word):
                tallies[pair] += tally
                self._words_with[pair].append(number)
        self._queue = _PairQueue(tallies)

    def merge_all(self) -> list[Pair]:
        for pair in self._queue.take_best_until_empty():
            self._merge_order[pair] = len(self._merge_order)
            changes = self._merge(pair)
            if changes:
                self._queue.apply(changes)
        return list(self._merge_order)

    def _merge(self, merged: Pair) -> dict[Pair, int]:
        """Join a pair in every word that holds it. Returns the changes to the other pairs' tallies."""
        token = merged[0] + merged[1]
        is_old_token = token in self._segmenter.ids
        changes: dict[Pair, int] = {}
        for number in self._words_with.pop(merged):
            before = self._words[number]
            if before == merged:  # the word's last merge, as most are; no other pair is touched
                self._words[number] = (token,)
                continue
            if is_old_token and isinstance(self._segmenter, MergeSegmenter):
                after = _apply_merges(before, self._segmenter.merge_order, self._merge_order)
            else:
                after = _join(before, merged)
            if len(after) == len(before):  # the word had lost the pair
                continue

            self._words[number] = after
            tally = self._word_tallies[number]
            for pair in pairwise(before):
                changes[pair] = changes.get(pair, 0) - tally
            for pair in pairwise(after):
                changes[pair] = changes.get(pair, 0) + tally
                if is_old_token or token in pair:  # the word is already listed under its other pairs
                    self._words_with[pair].append(number)
        changes.pop(merged, None)
        return changes


def _join(word: SubTokens, pair: Pair) -> SubTokens:
    """Join the pair wherever it occurs, from left to right."""
    left, right = pair
    joined: list[bytes] = []
    for token in word:
        if token == right and joined and joined[-1] == left:
            joined[-1] = left + right
        else:
            joined.append(token)
    return tuple(joined)


def _apply_merges(word: SubTokens, old_order: Mapping[Pair, int], new_order: Mapping[Pair, int]) -> SubTokens:
    """Apply every merge that is due, as the tokenizer will: the base's first, then the new ones.

    This is needed when a new merge spells an old token that was out of reach, which may set off earlier merges.
    """
    while True:
        old_due = [(old_order[pair], at) for at, pair in enumerate(pairwise(word)) if pair in old_order]
        new_due = [(new_order[pair], at) for at, pair in enumerate(pairwise(word)) if pair in new_order]
        if not old_due and not new_due:
            return word
        _, at = min(old_due or new_due)
        word = (*word[:at], word[at] + word[at + 1], *word[at + 2 :])
