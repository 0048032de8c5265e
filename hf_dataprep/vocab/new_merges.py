"""Learning an extension's merges, from a corpus or from listed words.

From a corpus, BPE training continues: the trainer's core starts from the base's own tokens in place of bytes.

From words, the method is Qwen's: merge the commonest pair until every listed word is one token.

    words               pair counts                     merge
    c|a|t 5  c|a|r|t 2  ca 7, at 5, ar 2, rt 2          (c, a)
    ca|t 5   ca|r|t 2   cat 5, car 2, rt 2              (ca, t)
    cat      ca|r|t 2   car 2, rt 2                     (r, t), the shorter of a tie
    cat      ca|rt 2    cart 2                          (ca, rt)

The plain way counts every pair again for every merge. Here, a merge recounts only the words that hold its pair.
"""

import heapq
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from hf_dataprep.tokenizer.arrays import Bounds, Int32s, Int64s, code_points, distinct, starts_character
from hf_dataprep.tokenizer.chunk_table import Counts
from hf_dataprep.tokenizer.learning import Batching, Vocabulary, learn_merges
from hf_dataprep.vocab.base import Base, MergeBase
from hf_dataprep.vocab.chunking import SPACE_MARK
from hf_dataprep.vocab.segmenting import NO_ID, Extension, MergeSegmenter, Pair, Segmenter, SubTokens

# A SentencePiece-style decoder reads each of these as one byte, so no new token may be spelled like one.
_BYTE_FALLBACK_SPELLINGS = {b"<0x%c%c>" % digits for digits in product(b"0123456789ABCDEFabcdef+", repeat=2)}
_ENOUGH_MERGES = 10_000  # with fewer, a base may have no merge of digits by chance

# A pair's tally is two sums in one integer: its frequency in the high bits, and its number of occurrences in the low
# ones. So a pair whose words all have frequency 0 still has a tally, and is still merged.
_OCCURRENCE_BITS = 40
_LENGTH_BITS = 11  # enough for the length of the longest word that is accepted
_FREQUENCY_SHIFT = 2 * _LENGTH_BITS  # in a priority, the frequency stands above two lengths

# Sorts the best pair first: (priority, the token as text, the token, the pair). See `_candidate`.
_Candidate = tuple[int, str, bytes, Pair]


class _SymbolText(NamedTuple):
    """Chunks as the trainer takes them. The base's tokens that occur are numbered from 0, and called symbols."""

    symbols: Int32s  # of all the chunks, end to end
    bounds: Bounds
    ids: Int64s  # the id of each symbol
    tokens: list[bytes]  # the bytes of each symbol


def keeps_digits_apart(base: Base) -> bool:
    """Whether the base was trained with each digit as a chunk of its own.

    Its merges tell, where its pre-tokenizer may not: transformers drops that rule from SmolLM2 and Mistral.
    """
    if not isinstance(base, MergeBase) or len(base.segmenter.merges) < _ENOUGH_MERGES:
        return False
    digit_ids = [base.segmenter.ids.get(bytes([digit]), NO_ID) for digit in b"0123456789"]
    merged_ids = base.segmenter.merges[:, :2]
    return not np.isin(merged_ids, digit_ids).any()


def cut_digits(chunks: Counts) -> Counts:
    """Make each digit, of any script, a chunk of its own."""
    points = code_points(chunks.data)
    digit_points = [point for point in distinct(points) if unicodedata.category(chr(point)).startswith("N")]
    digits = np.flatnonzero(np.isin(points, digit_points))  # their positions among the characters
    character_bounds = np.append(np.flatnonzero(starts_character(chunks.data)), len(chunks.data))
    bounds = np.unique(np.concatenate([chunks.bounds, character_bounds[digits], character_bounds[digits + 1]]))
    return Counts(chunks.data, bounds, _weights_after_cutting(chunks.weights, chunks.bounds, bounds))


def learn_from_corpus(
    base: Base, chunks: Counts, *, new_tokens: int, start_id: int, max_token_length: int | None
) -> Extension:
    """Learn `new_tokens` tokens, or fewer if pairs run out."""
    segmenter: Segmenter = base.segmenter
    character_savings = _missing_characters(segmenter, chunks) if base.kind == "sentencepiece" else {}
    if character_savings:
        segmenter = segmenter.extended(Extension(start_id, list(character_savings)))

    text = _as_symbols(segmenter, chunks)
    bounds = _merge_bounds(base, text)
    weights = _weights_after_cutting(chunks.weights, text.bounds, bounds)

    # An old token that is out of reach stays so: a merge that spelled it could set off old merges that never ran.
    forbidden = {*segmenter.ids, *map(str.encode, base.added)}
    if base.kind == "sentencepiece":
        forbidden |= _BYTE_FALLBACK_SPELLINGS
    learned = Vocabulary(text.tokens)
    one_merge_a_round = Batching(max_batch_size=1, max_token_length=max_token_length)
    learn_merges(learned, text.symbols, bounds, weights, new_tokens, one_merge_a_round, forbidden)

    # Characters and merges share the budget by what they save. A character saves no less than any merge that needs it,
    # and merges come in falling order, so whatever is kept has its parts.
    savings = np.array([*character_savings.values(), *learned.counts], np.int64)
    best = np.argsort(-savings, kind="stable")[:new_tokens]
    kept_characters = np.count_nonzero(best < len(character_savings))
    characters = list(character_savings)[:kept_characters]
    merges = learned.merges[: len(best) - kept_characters]
    return Extension(start_id, characters + [left + right for left, right in merges], merges)


def _missing_characters(segmenter: Segmenter, chunks: Counts) -> dict[bytes, int]:
    """The characters that fall back on bytes, with the tokens that adding each would save, most first.

    A character of one byte, such as Mistral's newline, would save none.
    """
    byte_weights = np.repeat(chunks.weights, np.diff(chunks.bounds))
    occurrences = np.bincount(code_points(chunks.data), byte_weights[starts_character(chunks.data)])
    savings = {}
    for point in np.flatnonzero(occurrences).tolist():
        character = chr(point).encode()
        if len(character) > 1 and character not in segmenter.ids:
            savings[character] = int(occurrences[point]) * (len(character) - 1)
    most_first = sorted(savings, key=savings.__getitem__, reverse=True)
    return {character: savings[character] for character in most_first}


def _as_symbols(segmenter: Segmenter, chunks: Counts) -> _SymbolText:
    ids, bounds = segmenter.segment(chunks.data, chunks.bounds)
    is_used = np.bincount(ids, minlength=1) > 0
    used_ids = np.flatnonzero(is_used)
    symbol_of_id = (np.cumsum(is_used) - 1).astype(np.int32)
    tokens = [segmenter.tokens.get(token_id, b"") for token_id in used_ids.tolist()]
    return _SymbolText(symbol_of_id[ids], bounds, used_ids, tokens)


def _merge_bounds(base: Base, text: _SymbolText) -> Int64s:
    """The positions that no merge may cross.

    They are the bounds of chunks, the start of each word of a SentencePiece-style base, and both sides of a token that
    must stand alone: an added token, a fallback byte, or one that already spans a ▁.
    """
    stands_alone = np.isin(text.ids, list(base.added.values()))
    starts_word = np.zeros(len(text.ids), bool)
    if isinstance(base, MergeBase) and base.kind == "sentencepiece":
        stands_alone |= np.isin(text.ids, base.segmenter.byte_ids)
        stands_alone |= np.array([SPACE_MARK in token[1:] for token in text.tokens], bool)
        starts_word[:] = [token.startswith(SPACE_MARK) for token in text.tokens]

    is_bound = np.zeros(len(text.symbols) + 1, bool)
    is_bound[text.bounds] = True
    is_bound[:-1] |= (stands_alone | starts_word)[text.symbols]  # before these
    is_bound[1:] |= stands_alone[text.symbols]  # and after these
    return np.flatnonzero(is_bound)


def _weights_after_cutting(weights: Int64s, bounds: Bounds, finer_bounds: Bounds) -> Int64s:
    """Each part of a chunk occurs as often as the chunk."""
    chunk_of_part = np.searchsorted(bounds, finer_bounds[:-1], side="right") - 1
    return weights[chunk_of_part]


def learn_from_words(segmenter: Segmenter, frequencies: Mapping[bytes, int], start_id: int) -> Extension:
    characters = []
    if isinstance(segmenter, MergeSegmenter) and segmenter.by_character:
        characters = _missing_characters_of_words(segmenter, b"".join(frequencies))
        segmenter = segmenter.extended(Extension(start_id, characters))

    merges = _WordMerger(segmenter, frequencies).merge_all()
    spelled = dict.fromkeys(left + right for left, right in merges)  # two merges may spell one token
    new_tokens = [token for token in spelled if token not in segmenter.ids]
    return Extension(start_id, characters + new_tokens, merges)


def _missing_characters_of_words(segmenter: Segmenter, text: bytes) -> list[bytes]:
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
