"""What a sample says about its language: which words are common, and which of them follow one another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import Hashes
from hf_dataprep.engine.jit import kernel

COMMONEST_WORDS = 20
LEAST_WORDS = 40  # the figures of a shorter text are mostly chance

_RANKED_WORDS = 255  # all other words share the next rank, and so a rank fits a byte
_SLOTS = 1 << 13
_SMOOTHING = 1.0
_FAR_DISTANCES = (7, 12, 19)  # words this far apart show what chance gives


@dataclass(frozen=True)
class Profile:
    slot_words: NDArray[np.uint64]  # a hash table of the ranked words
    slot_ranks: NDArray[np.uint8]
    affinities: NDArray[np.float32]  # by two ranks, the log of how much more often than by chance they are neighbours

    @classmethod
    def fit(cls, words: Hashes) -> "Profile":
        distinct, counts = np.unique(words.values, return_counts=True)
        slot_words = np.zeros(_SLOTS, np.uint64)
        slot_ranks = np.full(_SLOTS, _RANKED_WORDS, np.uint8)
        for rank, word in enumerate(distinct[np.argsort(-counts, kind="stable")[:_RANKED_WORDS]].tolist()):
            slot = word % _SLOTS
            while slot_words[slot]:
                slot = (slot + 1) % _SLOTS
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
    mask = np.uint64(_SLOTS - 1)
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
        if len(text) < LEAST_WORDS:
            continue
        num_common = 0
        for rank in text:
            num_common += rank < COMMONEST_WORDS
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
