"""N-gram buckets at full speed. `Features` in `remote/dsir.py` is the plain twin.

Hashing is most of the work, and n-grams repeat. So each n-gram is first given an original: an earlier position that has
the same n-gram, or else its own. Only originals are hashed, and the rest copy their buckets. Two n-grams are the same
if all but their last words have the same original, and their last words do too:

    position            0    1    2    3    4
    word                the  cat  and  the  cat
    original of word    0    1    2    0    1
    original of pair    0    1    2    0

Originals are found through a small cache, which may forget. That costs one more hash, and never changes a bucket.
"""

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.core.intrinsics import word_at
from hf_dataprep.core.kernels import kernel
from hf_dataprep.remote.dsir import Features, Words
from hf_dataprep.selection.sha256 import FINISHED, INITIAL_STATE, LANES, ONE_BLOCK, compress

# Unsigned indices spare numba a check for negative ones. Constants are cast too, since uint64 + int64 is a float.
U = np.uint64
ONE = U(1)

_POSITION_BITS = U(21)  # so that three positions fit in one number
_POSITION_MASK = U(2**21 - 1)
_WINDOW = 2**21 - 16  # the words that are handled at once, with room for n-grams that reach past the last

_STRIDE = 256  # look-ups between updates of a cache. Updated at once, each look-up would wait for the one before
_WORD_CACHE_BITS = 15
_NGRAM_CACHE_BITS = 16
_MIX = U(0x9E3779B97F4A7C15)
_MIX_HIGH = U(0xC2B2AE3D27D4EB4F)

# By a word's length: the masks that keep its bytes 0 to 7, and 8 to 14.
_LOW_BYTES = np.array([2 ** (8 * min(length, 8)) - 1 for length in range(17)], np.uint64)
_HIGH_BYTES = np.array([2 ** (8 * min(max(length - 8, 0), 7)) - 1 for length in range(17)], np.uint64)

_INITIAL_LANES = np.repeat(np.array(INITIAL_STATE, np.uint32), LANES)


class KernelFeatures(Features):
    def _hash_ngrams(self, words: Words) -> None:
        longest_ngram = len(self.buckets)
        for first in range(0, self.num_words, _WINDOW):
            window = words.starts[first : first + _WINDOW + longest_ngram]
            _hash_window(words.joined, window, self.num_buckets, self.buckets[:, first:])

    def _add_counts(self, buckets: NDArray[np.uint32], counts: NDArray[np.int64]) -> None:
        add_counts(buckets, counts)

    def _add_values(self, buckets: NDArray[np.uint32], values: NDArray[np.float64], sums: NDArray[np.float64]) -> None:
        add_values(buckets, self.first_words, values, sums)


def _hash_window(
    joined: NDArray[np.uint8], starts: NDArray[np.int32], num_buckets: int, buckets: NDArray[np.uint32]
) -> None:
    num_words = len(starts) - 1
    cache_bits = min(num_words.bit_length(), _NGRAM_CACHE_BITS)  # a short text should not pay for a large cache
    word_originals = np.empty(num_words, np.uint32)
    to_hash = np.empty(num_words, np.uint32)
    originals = word_originals
    for size, row in enumerate(buckets[:num_words], 1):
        if size == 1:
            count = _find_word_originals(joined, starts, min(cache_bits, _WORD_CACHE_BITS), originals, to_hash)
        else:
            heads = originals  # of the n-grams that are one word shorter
            last_words = word_originals[size - 1 :]
            originals = np.empty(len(last_words), np.uint32)
            count = _find_ngram_originals(heads, last_words, cache_bits, originals, to_hash)

        short, long = _set_long_apart(starts, size, to_hash[:count])
        _hash_runs(joined, starts, size, short, num_buckets, row)
        if len(long):
            _hash_runs(joined, starts, size, _sort_by_length(starts, size, long), num_buckets, row)
        _copy_from_originals(originals, row)


def _sort_by_length(starts: NDArray[np.int32], size: int, positions: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Put n-grams of like length together, since lanes wait for the longest among them."""
    lengths = starts[positions + size] - starts[positions] - 1
    extra_blocks = (lengths + 8) >> 6
    return positions[np.argsort(np.minimum(extra_blocks, 255).astype(np.uint8), kind="stable")]  # a radix sort


@kernel
def _word_key(
    joined: NDArray[np.uint8], start: np.uint64, length: np.uint64, shift: np.uint64
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """A word's first 15 bytes and its length as two numbers, and the slot of the cache for them."""
    length = min(length, U(16))
    low = word_at(joined, start) & _LOW_BYTES[length]
    high = word_at(joined, start + U(8)) & _HIGH_BYTES[length]
    high |= (length + ONE) << U(56)  # never zero, so that no word matches an empty slot
    slot = ((low ^ (high * _MIX_HIGH)) * _MIX) >> shift
    return low, high, U(3) * slot


@kernel
def _find_word_originals(
    joined: NDArray[np.uint8],
    starts: NDArray[np.int32],
    cache_bits: int,
    originals: NDArray[np.uint32],
    to_hash: NDArray[np.uint32],
) -> np.uint64:
    """Fill `originals`, list in `to_hash` the words that are their own, and return how many those are."""
    cache = np.zeros(3 << cache_bits, np.uint64)  # a slot is a key's two numbers, and a position
    shift = U(64 - cache_bits)
    count = U(0)
    for first in range(0, len(originals), _STRIDE):
        count_before = count
        for word in range(U(first), U(min(first + _STRIDE, len(originals)))):
            length = U(starts[word + ONE] - starts[word] - 1)
            low, high, slot = _word_key(joined, U(starts[word]), length, shift)
            # Both outcomes are written, which avoids a branch. The entry in `to_hash` stays only after a miss.
            originals[word] = cache[slot + U(2)]
            to_hash[count] = word
            too_long = length >> U(4)
            difference = (cache[slot] ^ low) | (cache[slot + ONE] ^ high) | too_long
            count += U(difference != 0)
        for miss in range(count_before, count):
            missed = U(to_hash[miss])
            length = U(starts[missed + ONE] - starts[missed] - 1)
            low, high, slot = _word_key(joined, U(starts[missed]), length, shift)
            originals[missed] = missed
            cache[slot] = low
            cache[slot + ONE] = high
            cache[slot + U(2)] = missed
    return count


@kernel
def _find_ngram_originals(
    heads: NDArray[np.uint32],
    last_words: NDArray[np.uint32],
    cache_bits: int,
    originals: NDArray[np.uint32],
    to_hash: NDArray[np.uint32],
) -> np.uint64:
    """As `_find_word_originals`. An n-gram's key is two originals: that of its head, and that of its last word."""
    cache = np.full(1 << cache_bits, ~U(0), np.uint64)  # a slot is a key, with a position below it
    shift = U(64 - cache_bits)
    count = U(0)
    for first in range(0, len(originals), _STRIDE):
        count_before = count
        for ngram in range(U(first), U(min(first + _STRIDE, len(originals)))):
            key = (U(heads[ngram]) << _POSITION_BITS) | U(last_words[ngram])
            entry = cache[(key * _MIX) >> shift]
            originals[ngram] = entry & _POSITION_MASK
            to_hash[count] = ngram
            count += U((entry >> _POSITION_BITS) != key)
        for miss in range(count_before, count):
            missed = U(to_hash[miss])
            key = (U(heads[missed]) << _POSITION_BITS) | U(last_words[missed])
            originals[missed] = missed
            cache[(key * _MIX) >> shift] = (key << _POSITION_BITS) | missed
    return count


@kernel
def _set_long_apart(
    starts: NDArray[np.int32], size: int, positions: NDArray[np.uint32]
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Divide n-grams into those that SHA-256 takes in one step, and the rest. It overwrites `positions`."""
    short = positions
    long = np.empty(len(positions), np.uint32)
    num_short = U(0)
    num_long = U(0)
    for position in positions:
        length = starts[U(position) + U(size)] - starts[position] - 1
        is_long = U(length > ONE_BLOCK)
        # It is written to both lists, and only one of them grows: no branch.
        short[num_short] = position
        long[num_long] = position
        num_short += ONE - is_long
        num_long += is_long
    return short[:num_short], long[:num_long]


@kernel
def _hash_runs(
    joined: NDArray[np.uint8],
    starts: NDArray[np.int32],
    size: int,
    positions: NDArray[np.uint32],
    num_buckets: int,
    buckets: NDArray[np.uint32],
) -> None:
    """Set the bucket of the run of `size` words from each of `positions`, hashing `LANES` runs side by side."""
    # A digest is a number with eight digits in base 2^32. Modulo the buckets, it is a short dot product with these.
    digit_values = np.empty(8, np.uint32)
    value = 1 % num_buckets
    for digit in range(7, -1, -1):
        digit_values[digit] = value
        value = (value << 32) % num_buckets
    reciprocal = 1.0 / num_buckets

    state = np.empty(8 * LANES, np.uint32)
    block_starts = np.empty(LANES, np.int32)
    remaining = np.empty(LANES, np.int32)
    bit_lengths = np.empty(LANES, np.int32)
    found = np.empty(LANES, np.uint32)
    last = U(len(positions) - 1)  # spare lanes repeat the last run
    for first in range(0, len(positions), LANES):
        for i in range(8 * LANES):
            state[i] = _INITIAL_LANES[i]
        longest = np.int32(0)
        for lane in range(LANES):
            position = U(positions[min(U(first + lane), last)])
            length = np.int32(starts[position + U(size)] - starts[position] - 1)
            block_starts[lane] = starts[position]
            remaining[lane] = length
            bit_lengths[lane] = 8 * length
            longest = max(longest, length)

        while True:
            compress(state, joined, block_starts, remaining, bit_lengths)
            if longest <= ONE_BLOCK:
                break
            longest -= 64
            for lane in range(LANES):
                block_starts[lane] += max(min(remaining[lane], 64), 0)  # never past the end of the run
                remaining[lane] = max(remaining[lane] - 64, FINISHED)

        for lane in range(LANES):
            total = np.int64(0)
            for digit in range(8):
                total += np.int64(U(state[digit * LANES + lane]) * U(digit_values[digit]))
            # Unlike `%`, multiplying by the reciprocal vectorises. Its quotient is off by one at most.
            remainder = total - np.int64(total * reciprocal) * num_buckets
            remainder += num_buckets * (remainder < 0)
            found[lane] = remainder - num_buckets * (remainder >= num_buckets)
        for lane in range(LANES):
            buckets[positions[min(U(first + lane), last)]] = found[lane]


@kernel
def _copy_from_originals(originals: NDArray[np.uint32], buckets: NDArray[np.uint32]) -> None:
    for position in range(U(len(originals))):
        buckets[position] = buckets[originals[position]]


@kernel
def add_counts(buckets: NDArray[np.uint32], counts: NDArray[np.int64]) -> None:
    """Add one to the count of each of `buckets`."""
    for bucket in buckets:
        counts[bucket] += 1


@kernel
def add_values(
    buckets: NDArray[np.uint32], first_words: NDArray[np.int64], values: NDArray[np.float64], sums: NDArray[np.float64]
) -> None:
    """Add the values of each document's buckets to its sum."""
    for document in range(len(sums)):
        total = 0.0
        for word in range(U(first_words[document]), U(first_words[document + 1])):
            total += values[buckets[word]]
        sums[document] += total
