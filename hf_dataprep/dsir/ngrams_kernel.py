"""Words and n-gram buckets at full speed. `ngrams_plain` gives the same answers without numba.

Indices are unsigned throughout, which spares numba a check for negative ones.
"""

import numpy as np

from .sha256_lanes import INITIAL_STATE, LANES, compress, load_eight_bytes
from .splitters import ALONE, SPACE

try:
    from hf_dataprep.engine.jit import kernel
except ImportError:  # a saved model, where the package is absent
    from numba import njit

    kernel = njit(cache=True, nogil=True, error_model="numpy")

U = np.uint64
ONE = U(1)
_STRIDE = 1024  # n-grams looked up before their misses are hashed
_LOW_BYTES = np.array([2 ** (8 * min(n, 8)) - 1 for n in range(17)], np.uint64)
_HIGH_BYTES = np.array([2 ** (8 * min(max(n - 8, 0), 7)) - 1 for n in range(17)], np.uint64)
_INITIAL_LANES = np.repeat(np.array(INITIAL_STATE, np.uint32), LANES)


@kernel
def find_context_cases(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Mark the texts that hold Σ or İ, the two letters that a table cannot lower."""
    found = np.zeros(len(offsets) - 1, np.bool_)
    for text in range(len(found)):
        hit = False
        for i in range(U(offsets[text]) + ONE, U(offsets[text + 1])):
            lead, trail = data[i - ONE], data[i]
            hit |= ((lead == 0xCE) & (trail == 0xA3)) | ((lead == 0xC4) & (trail == 0xB0))
        found[text] = hit
    return found


@kernel
def split_words(
    data: np.ndarray, offsets: np.ndarray, table: np.ndarray, joined: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """Write the normalised words of valid UTF-8 texts into `joined`, each with a space after it.

    Word ends are too irregular to predict, so every step writes, and only the cursors move conditionally.
    """
    first_words = np.zeros(len(offsets), np.int64)
    size = words = U(0)
    for text in range(len(offsets) - 1):
        i, end = U(offsets[text]), U(offsets[text + 1])
        previous = U(SPACE)
        while i < end:
            lead = U(data[i])
            if lead < 0x80:
                entry = U(table[lead])
                kind = entry >> U(24)
                changed = kind != previous
                joined[size] = 32
                size += U(changed & (previous != SPACE))
                starts[words] = size
                words += U(changed & (kind != SPACE))
                joined[size] = entry
                size += U(kind != SPACE)
                previous = kind
                i += ONE
                continue
            point = U(data[i + ONE] & 0x3F)
            if lead < 0xE0:
                point |= (lead & U(0x1F)) << U(6)
                i += U(2)
            elif lead < 0xF0:
                point = (lead & U(0xF)) << U(12) | point << U(6) | U(data[i + U(2)] & 0x3F)
                i += U(3)
            else:
                point = (lead & U(7)) << U(18) | point << U(12) | U(data[i + U(2)] & 0x3F) << U(6)
                point |= U(data[i + U(3)] & 0x3F)
                i += U(4)
            entry = U(table[point])
            kind, point = entry >> U(24), entry & U(0xFFFFFF)
            changed = (kind != previous) | (kind == ALONE)
            joined[size] = 32
            size += U(changed & (previous != SPACE))
            previous = kind
            if kind == SPACE:
                continue
            starts[words] = size
            words += U(changed)
            if point < 0x80:
                joined[size] = point
                size += ONE
                continue
            if point < 0x800:
                joined[size] = U(0xC0) | point >> U(6)
            else:
                if point < 0x10000:
                    joined[size] = U(0xE0) | point >> U(12)
                else:
                    joined[size] = U(0xF0) | point >> U(18)
                    size += ONE
                    joined[size] = U(0x80) | (point >> U(12)) & U(0x3F)
                size += ONE
                joined[size] = U(0x80) | (point >> U(6)) & U(0x3F)
            joined[size + ONE] = U(0x80) | point & U(0x3F)
            size += U(2)
        joined[size] = 32
        size += U(previous != SPACE)
        first_words[text + 1] = words
    starts[words] = size
    return first_words


@kernel
def _hash_spans(
    joined: np.ndarray, starts: np.ndarray, lengths: np.ndarray, count: int, num_buckets: int, buckets: np.ndarray
) -> None:
    """The bucket of each of the first `count` spans. The arrays have room to round `count` up to whole vectors."""
    place_values = np.empty(8, np.uint32)  # 2^(32k) mod B: the digest modulo B is a short dot product
    value = 1 % num_buckets
    for word in range(7, -1, -1):
        place_values[word] = value
        value = (value << 32) % num_buckets
    reciprocal = 1.0 / num_buckets
    state = np.empty(8 * LANES, np.uint32)
    at, remaining, bit_lengths = np.empty(LANES, np.int32), np.empty(LANES, np.int32), np.empty(LANES, np.int32)
    starts[count : count + LANES] = 0
    lengths[count : count + LANES] = 0
    for first in range(0, count, LANES):
        for i in range(8 * LANES):
            state[i] = _INITIAL_LANES[i]
        longest = np.int32(0)
        for lane in range(LANES):
            longest = max(longest, lengths[U(first + lane)])
        for done in range(0, longest + 9, 64):
            for lane in range(LANES):
                length = lengths[U(first + lane)]
                at[lane] = starts[U(first + lane)] + min(np.int32(done), length)
                remaining[lane] = max(np.int32(length - done), np.int32(-9))
                bit_lengths[lane] = length * 8
            compress(state, joined, at, remaining, bit_lengths)
        for lane in range(LANES):
            total = np.int64(0)
            for word in range(8):
                total += np.int64(U(state[word * LANES + lane]) * U(place_values[word]))
            rest = total - np.int64(total * reciprocal) * num_buckets  # the quotient is off by one at most
            rest += num_buckets * (rest < 0)
            buckets[U(first + lane)] = rest - num_buckets * (rest >= num_buckets)


@kernel
def hash_ngrams(joined: np.ndarray, starts: np.ndarray, size: int, num_buckets: int, buckets: np.ndarray) -> None:
    """Set `buckets[i]` for the run of `size` words from each word i. Runs of up to 15 bytes go through a cache."""
    total = len(starts) - size
    bits = 4
    while bits < 15 and 1 << bits < total:
        bits += 1
    cache = np.zeros(3 << bits, np.uint64)  # the run's bytes and length in two numbers, then its bucket
    missed, slots = np.empty(_STRIDE + LANES, np.uint32), np.empty(_STRIDE + LANES, np.uint32)
    lows, highs = np.empty(_STRIDE + LANES, np.uint64), np.empty(_STRIDE + LANES, np.uint64)
    span_starts, span_lengths = np.empty(_STRIDE + LANES, np.int32), np.empty(_STRIDE + LANES, np.int32)
    hashed = np.empty(_STRIDE + LANES, np.uint32)
    for first in range(0, total, _STRIDE):
        misses = U(0)
        for i in range(U(first), U(min(first + _STRIDE, total))):
            start = U(starts[i])
            length = U(starts[i + U(size)]) - start - ONE
            capped = min(length, U(16))
            low = load_eight_bytes(joined, start) & _LOW_BYTES[capped]
            high = load_eight_bytes(joined, start + U(8)) & _HIGH_BYTES[capped] | (capped + ONE) << U(56)
            slot = U(3) * ((low ^ high * U(0xC2B2AE3D27D4EB4F)) * U(0x9E3779B97F4A7C15) >> U(64 - bits))
            buckets[i] = cache[slot + U(2)]
            missed[misses], slots[misses], lows[misses], highs[misses] = i, slot, low, high
            span_starts[misses], span_lengths[misses] = start, length
            misses += U(((cache[slot] ^ low) | (cache[slot + ONE] ^ high) | capped >> U(4)) != 0)
        _hash_spans(joined, span_starts, span_lengths, np.int64(misses), num_buckets, hashed)
        for miss in range(misses):
            slot = U(slots[miss])
            buckets[missed[miss]] = hashed[miss]
            cache[slot], cache[slot + ONE], cache[slot + U(2)] = lows[miss], highs[miss], hashed[miss]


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
