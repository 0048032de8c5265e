"""The figures that tell junk from text: those of any text, and those that compare it with a sample of good text."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.cleaning.editing import Editor
from hf_dataprep.cleaning.words import Hashes, decode_character, hash_words, utf8_of
from hf_dataprep.core.kernels import kernel
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import text_array
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

# Only a repeat within this many words counts, so that a book does not seem more repetitive than a page.
WINDOW_WORDS = 500
_SLOTS = 1 << 14

# UTF-8 that was read as Latin-1 or Windows-1252 shows each byte as a character. These stand for continuation bytes.
_IS_CONTINUATION = np.zeros(0x2200, bool)
_IS_CONTINUATION[0x80:0xC0] = True
_IS_CONTINUATION[[ord(character) for character in bytes(range(0x80, 0xA0)).decode("cp1252", "ignore")]] = True
_REPLACEMENT_CHARACTER = 0xFFFD
_LEAST_FAULTS = 3  # fewer are a blemish, however short the text

_COMMONEST_WORDS = 20
_LEAST_WORDS = 40  # the figures of a shorter text are mostly chance

_RANKED_WORDS = 255  # all other words share the next rank, and so a rank fits a byte
_PROFILE_SLOTS = 1 << 13
_SMOOTHING = 1.0
_FAR_DISTANCES = (7, 12, 19)  # words this far apart show what chance gives

_LEAST_TEXTS = 100  # in a sample
_MOST_TEXTS = 4000
_MOST_CHARACTERS = 20_000  # of each


def variety(words: Hashes) -> NDArray[np.float64]:
    """The share of word 3-grams that do not repeat a recent one."""
    ngrams = words.ngrams(3, at_least_one=True)
    return np.asarray(_count_fresh(ngrams.values, ngrams.bounds) / ngrams.counts)


@kernel
def _count_fresh(ngrams: NDArray[np.uint64], bounds: NDArray[np.int64]) -> NDArray[np.int64]:
    fresh = np.zeros(len(bounds) - 1, np.int64)
    latest = np.full(_SLOTS, -1, np.int64)  # by slot, the position of the last n-gram that fell in it
    earlier = np.empty(len(ngrams), np.int64)  # by position, that of the one before it in its slot
    for row in range(len(fresh)):
        for position in range(bounds[row], bounds[row + 1]):
            slot = ngrams[position] & np.uint64(_SLOTS - 1)
            other = latest[slot]
            earlier[position] = other
            latest[slot] = position
            oldest = max(bounds[row], position - WINDOW_WORDS)
            while other >= oldest and ngrams[other] != ngrams[position]:
                other = earlier[other]
            fresh[row] += other < oldest
    return fresh


def garbling(texts: pa.Array) -> NDArray[np.float64]:
    """Faults per byte: replacement characters, control characters, and UTF-8 sequences that were misread."""
    data, offsets = utf8_of(texts)
    suspects = np.flatnonzero((data >= 0xC0) | (data < 0x20))
    faults = _count_faults(data, offsets, suspects)
    return np.where(faults >= _LEAST_FAULTS, faults / np.maximum(np.diff(offsets), 1), 0.0)


@kernel
def _count_faults(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], suspects: NDArray[np.int64]
) -> NDArray[np.int64]:
    faults = np.zeros(len(offsets) - 1, np.int64)
    row = 0
    for position in suspects:
        while position >= offsets[row + 1]:
            row += 1
        if data[position] < 0x20:
            faults[row] += not 0x09 <= data[position] <= 0x0D
            continue
        point, size = decode_character(data, position)
        if point == _REPLACEMENT_CHARACTER:
            faults[row] += 1
        elif 0xC2 <= point <= 0xDB:  # the leads after these, such as Ü and ß, often come before a quotation mark
            faults[row] += _has_continuations(data, position + size, offsets[row + 1], 1)
        elif 0xE0 <= point <= 0xF4:
            faults[row] += _has_continuations(data, position + size, offsets[row + 1], 2)
    return faults


@kernel
def _has_continuations(data: NDArray[np.uint8], position: int, end: int, count: int) -> bool:
    for _ in range(count):
        if position >= end or data[position] < 0x80:
            return False
        point, size = decode_character(data, position)
        if point >= len(_IS_CONTINUATION) or not _IS_CONTINUATION[point]:
            return False
        position += size
    return True


@dataclass(frozen=True)
class Profile:
    """What a sample says about its language: which words are common, and which of them follow one another."""

    slot_words: NDArray[np.uint64]  # a hash table of the ranked words
    slot_ranks: NDArray[np.uint8]
    affinities: NDArray[np.float32]  # by two ranks, the log of how much more often than by chance they are neighbours

    @classmethod
    def fit(cls, words: Hashes) -> "Profile":
        distinct, counts = np.unique(words.values, return_counts=True)
        slot_words = np.zeros(_PROFILE_SLOTS, np.uint64)
        slot_ranks = np.full(_PROFILE_SLOTS, _RANKED_WORDS, np.uint8)
        for rank, word in enumerate(distinct[np.argsort(-counts, kind="stable")[:_RANKED_WORDS]].tolist()):
            slot = word % _PROFILE_SLOTS
            while slot_words[slot]:
                slot = (slot + 1) % _PROFILE_SLOTS
            slot_words[slot] = word
            slot_ranks[slot] = rank

        ranks = _rank_words(words.values, slot_words, slot_ranks)
        seen = np.zeros((_RANKED_WORDS + 1, _RANKED_WORDS + 1))
        np.add.at(seen, (ranks[:-1], ranks[1:]), 1)
        by_chance = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / seen.sum()
        affinities = np.log((seen + _SMOOTHING) / (by_chance + _SMOOTHING))
        return cls(slot_words, slot_ranks, affinities.astype(np.float32))

    def measure(self, words: Hashes) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each text's share of the commonest words, and its word order. Both are NaN for a short text.

        Word order is the mean affinity of neighbours, less that of distant words. Shuffled words get about 0.
        """
        ranks = _rank_words(words.values, self.slot_words, self.slot_ranks)
        common_shares, orders = _measure(ranks, words.bounds, self.affinities)
        return common_shares, orders


@kernel
def _rank_words(
    words: NDArray[np.uint64], slot_words: NDArray[np.uint64], slot_ranks: NDArray[np.uint8]
) -> NDArray[np.uint8]:
    ranks = np.empty(len(words), np.uint8)
    mask = np.uint64(_PROFILE_SLOTS - 1)
    for position in range(len(words)):
        word = words[position]
        slot = word & mask
        # One test for "this word, or empty", since which of the two it is cannot be predicted.
        while min(slot_words[slot], slot_words[slot] ^ word) != 0:
            slot = (slot + np.uint64(1)) & mask
        ranks[position] = slot_ranks[slot]
    return ranks


@kernel
def _measure(
    ranks: NDArray[np.uint8], bounds: NDArray[np.int64], affinities: NDArray[np.float32]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    common_shares = np.full(len(bounds) - 1, np.nan)
    orders = np.full(len(bounds) - 1, np.nan)
    for row in range(len(bounds) - 1):
        text = ranks[bounds[row] : bounds[row + 1]]
        if len(text) < _LEAST_WORDS:
            continue
        num_common = 0
        for rank in text:
            num_common += rank < _COMMONEST_WORDS
        common_shares[row] = num_common / len(text)
        orders[row] = _mean_affinity(text, 1, affinities)
        for distance in _FAR_DISTANCES:
            orders[row] -= _mean_affinity(text, distance, affinities) / len(_FAR_DISTANCES)
    return common_shares, orders


@kernel
def _mean_affinity(ranks: NDArray[np.uint8], distance: int, affinities: NDArray[np.float32]) -> float:
    later = ranks[distance:]
    total = 0.0
    for position in range(len(later)):
        total += affinities[ranks[position], later[position]]
    return total / len(later)


@dataclass(frozen=True)
class _ReadTexts(Stage[Batch, list[str]]):
    label = "Reading the sample"
    editor: Editor

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[list[str]]:
        texts = [text[:_MOST_CHARACTERS] for text in self.editor.edit(batch).texts.to_pylist()]
        long_enough = np.flatnonzero(hash_words(text_array(texts)).counts >= _LEAST_WORDS)
        return Outcome([texts[index] for index in long_enough])


def read_sample(like: Corpus, editor: Editor) -> pa.Array:
    """Its distinct texts, edited as the data will be. A hash orders them, so the rows' order does not matter."""
    texts: dict[int, str] = {}
    for scanned in like.scan(_ReadTexts(editor)):
        texts |= {xxhash.xxh3_64_intdigest(text.encode()): text for text in scanned.value}
        texts = dict(sorted(texts.items())[:_MOST_TEXTS])
    if len(texts) < _LEAST_TEXTS:
        raise DataprepError(
            f"`like` is too small to set limits from: it has {len(texts)} different texts of {_LEAST_WORDS} words or "
            f"more, and needs {_LEAST_TEXTS}. Add some, cut long ones with `passage_length`, or leave `like` out."
        )
    return text_array(list(texts.values()))
