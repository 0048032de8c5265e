"""Finding known phrases, of several lengths, in a stream of hashed words.

A phrase's hash is its words read as digits. Given the hashes of the stream's prefixes, any phrase's takes one step.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import BASE
from hf_dataprep.core.kernels import kernel

Numbers = NDArray[np.int64]
Amounts = NDArray[np.float64]
Flags = NDArray[np.bool_]
Hashed = NDArray[np.uint64]

_PHRASES_IN_A_FILTER_WORD = 3  # with two bits each, under 1% of other phrases pass the filter


class WordStream:
    def __init__(self, words: Hashed) -> None:
        self.prefixes: Hashed = _hash_prefixes(words)

    def phrases(self, starts: Numbers, sizes: Numbers) -> Hashed:
        return self.prefixes[starts + sizes] - self.prefixes[starts] * BASE ** sizes.astype(np.uint64)

    def wholes(self, starts: Numbers, ends: Numbers) -> Hashed:
        """Of texts that must match from end to end, so these differ from their hashes as phrases."""
        return ~self.phrases(starts, ends - starts)


@dataclass(frozen=True)
class PhraseSet:
    hashes: Hashed  # ascending. A phrase is known by its place here
    sizes: Numbers  # those to look for, in words
    bloom_filter: Hashed  # it is small enough for the processor's cache

    @classmethod
    def of(cls, hashes: Hashed, sizes: Numbers) -> "PhraseSet":
        bloom_filter = np.zeros(1 << (len(hashes) // _PHRASES_IN_A_FILTER_WORD).bit_length(), np.uint64)
        _fill_filter(bloom_filter, hashes)
        return cls(hashes, np.unique(sizes), bloom_filter)

    def look_up(self, hashes: Hashed) -> tuple[Numbers, Numbers]:
        """Which of these it has, and their places."""
        places = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        known = np.flatnonzero(self.hashes[places] == hashes)
        return known, places[known]

    def find(self, stream: WordStream) -> tuple[Numbers, Numbers, Numbers]:
        """The start, the end and the place of each known phrase in the stream."""
        found = [np.zeros((3, 0), np.int64)]
        room = np.empty(len(stream.prefixes), np.int64)
        for size in self.sizes.tolist():
            factor = np.uint64(pow(int(BASE), size, 2**64))
            starts = room[: _filter_phrases(stream.prefixes, size, factor, self.bloom_filter, room)]
            known, places = self.look_up(stream.prefixes[starts + size] - stream.prefixes[starts] * factor)
            found.append(np.stack([starts[known], starts[known] + size, places]))
        starts, ends, places = np.concatenate(found, axis=1)
        return starts, ends, places


def spread(firsts: Numbers, counts: Numbers) -> tuple[Numbers, Numbers]:
    """Ranges, end to end. For each number in them, its range's index, and the number."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (firsts - np.cumsum(counts) + counts)[owners]


def distinct_pairs(first: Numbers, second: Numbers) -> Numbers:
    """An index of each pair of values, in the order of the pairs."""
    keys = first * (int(second.max(initial=0)) + 1) + second
    order = np.argsort(keys)  # several times as fast as the stable sort in `np.unique`
    return np.minimum.reduceat(order, np.flatnonzero(np.diff(keys[order], prepend=-1)))


@kernel
def _hash_prefixes(words: Hashed) -> Hashed:
    prefixes = np.empty(len(words) + 1, np.uint64)
    prefixes[0] = rolling = np.uint64(0)
    for index in range(len(words)):
        rolling = rolling * BASE + words[index]
        prefixes[index + 1] = rolling
    return prefixes


@kernel
def _filter_bits(phrase: np.uint64) -> np.uint64:
    one = np.uint64(1)
    return one << (phrase >> np.uint64(58)) | one << ((phrase >> np.uint64(52)) & np.uint64(63))


@kernel
def _fill_filter(bloom_filter: Hashed, phrases: Hashed) -> None:
    for phrase in phrases:
        bloom_filter[phrase & np.uint64(len(bloom_filter) - 1)] |= _filter_bits(phrase)


@kernel
def _filter_phrases(prefixes: Hashed, size: int, factor: np.uint64, bloom_filter: Hashed, starts: Numbers) -> int:
    """Store the starts of the phrases that may be known, and return their number."""
    mask = np.uint64(len(bloom_filter) - 1)
    ends = prefixes[size:]
    count = 0
    for start in range(len(ends)):
        phrase = ends[start] - prefixes[start] * factor
        bits = _filter_bits(phrase)
        if bloom_filter[phrase & mask] & bits == bits:
            starts[count] = start
            count += 1
    return count
