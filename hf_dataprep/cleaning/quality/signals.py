"""The figures that are measured on any text."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import Hashes, utf8_of
from hf_dataprep.cleaning.words.hashing import decode_character
from hf_dataprep.engine.jit import kernel

# Only a repeat within this many words counts, so that a book does not seem more repetitive than a page.
WINDOW_WORDS = 500
_SLOTS = 1 << 14

# UTF-8 that was read as Latin-1 or Windows-1252 shows each byte as a character. These stand for continuation bytes.
_IS_CONTINUATION = np.zeros(0x2200, bool)
_IS_CONTINUATION[0x80:0xC0] = True
_IS_CONTINUATION[[ord(character) for character in bytes(range(0x80, 0xA0)).decode("cp1252", "ignore")]] = True
_REPLACEMENT_CHARACTER = 0xFFFD
_LEAST_FAULTS = 3  # fewer are a blemish, however short the text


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
