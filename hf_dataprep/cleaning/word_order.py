"""What the order of words shows: loops in any text, and disorder, against a sample of good text."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.junk import LEAST_WORDS
from hf_dataprep.cleaning.words import Hashes
from hf_dataprep.core.kernels import kernel

_LEAST_COPIES = 4  # in a row, that make a loop
_LEAST_LOOPED_WORDS = 12
_SLOTS = 1 << 14

_RANKED_WORDS = 255  # all other words share the next rank, and so a rank fits a byte
_PROFILE_SLOTS = 1 << 13
_SMOOTHING = 1.0
_FAR_DISTANCES = (7, 12, 19)  # words this far apart show what chance gives


def looping(words: Hashes) -> NDArray[np.float64]:
    """The share of words that only go round a loop: a stretch that comes four times or more in a row, unchanged.

    Tables, songs and tests repeat themselves too, but something changes each time round.
    """
    return np.asarray(_count_looped(words.values, words.bounds) / np.maximum(words.counts, 1))


@kernel
def _count_looped(words: NDArray[np.uint64], bounds: NDArray[np.int64]) -> NDArray[np.int64]:
    """It guesses the period from where the last three words came before, and keeps that guess while it holds."""
    looped = np.zeros(len(bounds) - 1, np.int64)
    latest = np.full(_SLOTS, -1, np.int64)  # by the slot of three words, where they last ended
    for row in range(len(looped)):
        start, end = bounds[row], bounds[row + 1]
        period = run = 0  # the last `run` words each equal the one `period` before
        for position in range(start + 2, end):
            word = words[position]
            three_words = word ^ words[position - 1] >> np.uint64(16) ^ words[position - 2] >> np.uint64(32)
            slot = three_words % np.uint64(_SLOTS)
            earlier = latest[slot]
            latest[slot] = position
            if period and word == words[position - period]:
                run += 1
                continue
            looped[row] += _looped_in(run, period)
            period = run = 0
            if earlier >= start and words[earlier] == word:
                period = position - earlier
                run = 1
                while run < 3 and words[position - run] == words[earlier - run]:
                    run += 1
        looped[row] += _looped_in(run, period)
    return looped


@kernel
def _looped_in(run: int, period: int) -> int:
    return run if run >= max((_LEAST_COPIES - 1) * period, _LEAST_LOOPED_WORDS) else 0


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

    def order(self, words: Hashes) -> NDArray[np.float64]:
        """The mean affinity of neighbours, less that of distant words. Shuffled words get about 0, a short text NaN."""
        ranks = _rank_words(words.values, self.slot_words, self.slot_ranks)
        return np.asarray(_orders(ranks, words.bounds, self.affinities))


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
def _orders(
    ranks: NDArray[np.uint8], bounds: NDArray[np.int64], affinities: NDArray[np.float32]
) -> NDArray[np.float64]:
    orders = np.full(len(bounds) - 1, np.nan)
    for row in range(len(bounds) - 1):
        text = ranks[bounds[row] : bounds[row + 1]]
        if len(text) < LEAST_WORDS:
            continue
        orders[row] = _mean_affinity(text, 1, affinities)
        for distance in _FAR_DISTANCES:
            orders[row] -= _mean_affinity(text, distance, affinities) / len(_FAR_DISTANCES)
    return orders


@kernel
def _mean_affinity(ranks: NDArray[np.uint8], distance: int, affinities: NDArray[np.float32]) -> float:
    later = ranks[distance:]
    total = 0.0
    for position in range(len(later)):
        total += affinities[ranks[position], later[position]]
    return total / len(later)
