"""Scores each line of a page: prose above zero, and what looks like a menu below."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import hash_words, utf8_of
from hf_dataprep.cleaning.words.hashing import decode_character
from hf_dataprep.engine.jit import kernel

# Lengths and scores are in characters.
MENU_LINE_COST = 30
_HEADLINE_COST = 10
_HEADLINE_LENGTH = 30
_SHORTEST_SENTENCE = 20
_PARAGRAPH_LENGTH = 150  # a longer line is prose however it ends
_WRAPPED_LENGTH = 40  # and so is one this long that starts in lower case

_SENTENCE_ENDS = np.array([ord(character) for character in ".!?,;:\"'”“’)。！？」؟،۔।"])
_FIRST_WIDE_CHARACTER = 0x2E80  # Chinese, Japanese and Korean characters count double


@dataclass(frozen=True)
class Lines:
    """Line i is `data[offsets[i]:offsets[i + 1]]`, with its line feed. Page j's first is line `bounds[j]`."""

    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    bounds: NDArray[np.int64]
    scores: NDArray[np.int64]  # 0 only for a blank line

    def hashes(self) -> NDArray[np.uint64]:
        """Of each line's words, so that case and punctuation make no difference."""
        words = hash_words(texts_from(self.data, self.offsets))
        return _hash_lines(words.values, words.bounds)


def texts_from(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> pa.Array:
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def split_lines(pages: pa.Array) -> Lines:
    data, page_offsets = utf8_of(pages)
    offsets = np.union1d(page_offsets, np.flatnonzero(data == ord("\n")) + 1)
    return Lines(data, offsets, np.searchsorted(offsets, page_offsets), _score_lines(data, offsets))


@kernel
def _hash_lines(words: NDArray[np.uint64], bounds: NDArray[np.int64]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(bounds) - 1, np.uint64)
    for line in range(len(hashes)):
        for word in words[bounds[line] : bounds[line + 1]]:
            hashes[line] = hashes[line] * np.uint64(0x9E3779B97F4A7C15) + word
    return hashes


@kernel
def _score_lines(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    scores = np.zeros(len(offsets) - 1, np.int64)
    for line in range(len(scores)):
        length = 0
        first = last = 0  # of the characters that are no white space
        follows_space = True
        position = offsets[line]
        while position < offsets[line + 1]:
            point = int(data[np.uint64(position)])
            size = 1
            if point >= 0x80:
                point, size = decode_character(data, position)
            position += size
            is_space = point <= 0x20 or point == 0xA0
            if not (is_space and follows_space):
                length += 2 if point >= _FIRST_WIDE_CHARACTER else 1
            if not is_space:
                first = first or point
                last = point
            follows_space = is_space
        if length:
            scores[line] = _score(length, first, last)
    return scores


@kernel
def _score(length: int, first: int, last: int) -> int:
    ends_sentence = False
    for end in _SENTENCE_ENDS:
        ends_sentence |= last == end
    is_wrapped = length >= _WRAPPED_LENGTH and ord("a") <= first <= ord("z")
    if is_wrapped or (ends_sentence and length > _SHORTEST_SENTENCE):
        return length - _SHORTEST_SENTENCE
    if length >= _PARAGRAPH_LENGTH:
        return length // 2
    return -_HEADLINE_COST if ends_sentence or length >= _HEADLINE_LENGTH else -MENU_LINE_COST
