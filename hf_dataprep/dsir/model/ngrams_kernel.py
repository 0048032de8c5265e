"""N-gram buckets at full speed. `ngrams_plain` gives the same answers without numba.

Hashing is most of the work, so each n-gram first gets a source: an earlier place with the same n-gram, or else its own.
Only those that are their own sources are hashed. Two n-grams are the same if their first words, and their last, have
the same sources:

    words    the cat and the cat
    sources  0   1   2   0   1
    pairs    0   1   2   0
"""

import numpy as np

from .sha256_lanes import INITIAL_STATE, LANES, compress
from .vectors import kernel, load_eight_bytes

U = np.uint64  # unsigned indices spare numba a check for negative ones
ONE = U(1)
_PLACE_BITS = U(21)  # three places fit in one number
_WINDOW = 2**21 - 16
_STRIDE = 256  # look-ups between updates of a cache, which would otherwise each wait for the last
_ONE_BLOCK = 55  # the longest message that SHA-256 takes in one step
_MIX = U(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([2 ** (8 * min(n, 8)) - 1 for n in range(17)], np.uint64)
_HIGH_BYTES = np.array([2 ** (8 * min(max(n - 8, 0), 7)) - 1 for n in range(17)], np.uint64)
_INITIAL_LANES = np.repeat(np.array(INITIAL_STATE, np.uint32), LANES)


@kernel
def _word_key(joined: np.ndarray, start: np.uint64, length: np.uint64, shift: np.uint64) -> tuple:
    """Up to 15 bytes and their count as two numbers, and a slot for them."""
    length = min(length, U(16))
    low = load_eight_bytes(joined, start) & _LOW_BYTES[length]
    high = load_eight_bytes(joined, start + U(8)) & _HIGH_BYTES[length] | (length + ONE) << U(56)
    return low, high, U(3) * ((low ^ high * U(0xC2B2AE3D27D4EB4F)) * _MIX >> shift)


@kernel
def _find_word_sources(
    joined: np.ndarray, starts: np.ndarray, bits: int, sources: np.ndarray, new: np.ndarray
) -> np.uint64:
    """Fills `sources`, lists in `new` the words that are their own, and returns how many those are."""
    cache, shift, count = np.zeros(3 << bits, np.uint64), U(64 - bits), U(0)
    for first in range(0, len(sources), _STRIDE):
        known = count
        for i in range(U(first), U(min(first + _STRIDE, len(sources)))):
            length = U(starts[i + ONE] - starts[i] - 1)
            low, high, slot = _word_key(joined, U(starts[i]), length, shift)
            sources[i], new[count] = cache[slot + U(2)], i
            count += U(((cache[slot] ^ low) | (cache[slot + ONE] ^ high) | length >> U(4)) != 0)
        for miss in range(known, count):
            own = U(new[miss])
            low, high, slot = _word_key(joined, U(starts[own]), U(starts[own + ONE] - starts[own] - 1), shift)
            sources[own], cache[slot], cache[slot + ONE], cache[slot + U(2)] = own, low, high, own
    return count


@kernel
def _find_pair_sources(
    left: np.ndarray, right: np.ndarray, bits: int, sources: np.ndarray, new: np.ndarray
) -> np.uint64:
    cache, shift, count = np.full(1 << bits, ~U(0), np.uint64), U(64 - bits), U(0)
    for first in range(0, len(sources), _STRIDE):
        known = count
        for i in range(U(first), U(min(first + _STRIDE, len(sources)))):
            key = U(left[i]) << _PLACE_BITS | U(right[i])
            entry = cache[key * _MIX >> shift]
            sources[i], new[count] = entry & (ONE << _PLACE_BITS) - ONE, i
            count += U(entry >> _PLACE_BITS != key)
        for miss in range(known, count):
            own = U(new[miss])
            key = U(left[own]) << _PLACE_BITS | U(right[own])
            sources[own], cache[key * _MIX >> shift] = own, key << _PLACE_BITS | own
    return count


@kernel
def _set_long_apart(starts: np.ndarray, size: int, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    long, count, kept = np.empty(len(places), np.uint32), U(0), U(0)
    for i in places:
        is_long = U(starts[U(i) + U(size)] - starts[i] > _ONE_BLOCK + 1)
        long[count] = places[kept] = i
        count, kept = count + is_long, kept + ONE - is_long
    return places[:kept], long[:count]


@kernel
def _hash_runs(
    joined: np.ndarray, starts: np.ndarray, size: int, places: np.ndarray, num_buckets: int, buckets: np.ndarray
) -> None:
    """Set the bucket of the `size` words from each of `places`."""
    place_values = np.empty(8, np.uint32)  # 2^(32k) mod B: the digest modulo B is a short dot product
    value = 1 % num_buckets
    for word in range(7, -1, -1):
        place_values[word] = value
        value = (value << 32) % num_buckets
    reciprocal, state, found = 1.0 / num_buckets, np.empty(8 * LANES, np.uint32), np.empty(LANES, np.uint32)
    at, remaining, bit_lengths = np.empty(LANES, np.int32), np.empty(LANES, np.int32), np.empty(LANES, np.int32)
    for first in range(0, len(places), LANES):
        for i in range(8 * LANES):
            state[i] = _INITIAL_LANES[i]
        longest, last = np.int32(0), U(len(places) - 1)
        for lane in range(LANES):
            place = U(places[min(U(first + lane), last)])
            length = np.int32(starts[place + U(size)] - starts[place] - 1)
            at[lane], remaining[lane], bit_lengths[lane] = starts[place], length, 8 * length
            longest = max(longest, length)
        compress(state, joined, at, remaining, bit_lengths)
        for _ in range(_ONE_BLOCK, longest, 64):
            for lane in range(LANES):
                at[lane] += max(min(remaining[lane], 64), 0)
                remaining[lane] = max(remaining[lane] - 64, -9)
            compress(state, joined, at, remaining, bit_lengths)
        for lane in range(LANES):
            total = np.int64(0)
            for word in range(8):
                total += np.int64(U(state[word * LANES + lane]) * U(place_values[word]))
            rest = total - np.int64(total * reciprocal) * num_buckets  # the quotient is off by one at most
            rest += num_buckets * (rest < 0)
            found[lane] = rest - num_buckets * (rest >= num_buckets)
        for lane in range(LANES):
            buckets[places[min(U(first + lane), last)]] = found[lane]


@kernel
def _copy_from_sources(sources: np.ndarray, buckets: np.ndarray) -> None:
    for i in range(U(len(sources))):
        buckets[i] = buckets[sources[i]]


def hash_ngrams(joined: np.ndarray, starts: np.ndarray, num_buckets: int, buckets: np.ndarray) -> None:
    """Set `buckets[k, i]` for the run of k + 1 words from word i, wherever there are that many."""
    for first in range(0, buckets.shape[1], _WINDOW):
        window = starts[first : first + _WINDOW + len(buckets)]
        words, new = np.empty((2, len(window) - 1), np.uint32)
        bits, sources = min(len(words).bit_length(), 16), words
        for k, row in enumerate(buckets[: len(words), first:]):
            if k == 0:
                count = _find_word_sources(joined, window, min(bits, 15), words, new)
            else:
                shorter, sources = sources, np.empty(len(words) - k, np.uint32)
                count = _find_pair_sources(shorter, words[k:], bits, sources, new)
            short, long = _set_long_apart(window, k + 1, new[:count])
            _hash_runs(joined, window, k + 1, short, num_buckets, row)
            if len(long):  # by length, as lanes wait for the longest among them
                blocks = np.minimum((window[long + k + 1] - window[long] + 7) >> 6, 255).astype(np.uint8)
                _hash_runs(joined, window, k + 1, long[np.argsort(blocks, kind="stable")], num_buckets, row)
            _copy_from_sources(sources, row)


@kernel
def add_counts(buckets: np.ndarray, counts: np.ndarray) -> None:
    for bucket in buckets:
        counts[bucket] += 1


@kernel
def add_values(buckets: np.ndarray, first_words: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    for document in range(len(sums)):
        total = 0.0
        for i in range(U(first_words[document]), U(first_words[document + 1])):
            total += values[buckets[i]]
        sums[document] += total
