"""Cutting texts into chunks. The well-known patterns need no regex engine: the class of each character is enough.

`gpt4` cuts "I'll pay 12345 now!" into "I", "'ll", " pay", " ", "123", "45", " now" and "!".
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.bpe.arrays import ONE, THREE, TWO, ZERO, Bytes, Int64s
from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.chunks.characters import (
    BLANK,
    JOINER,
    LETTER,
    LOWER,
    NEWLINE,
    NUMBER,
    OTHER,
    UPPER,
    character_size,
    classify,
    starts_character,
)
from hf_dataprep.engine.jit import kernel

_SPACE_BYTE = ord(" ")
_APOSTROPHE = ord("'")
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"
_LONG_S_FIRST, _LONG_S_SECOND = "ſ".encode()
_LOWER_CASE_BIT = 0x20
_SLASH = ord("/")
# For each kind of word, its characters' classes, and those of them that cannot also stand among signs.
_WORD_CLASSES = {
    "letters": (LETTER, 0),
    "with joiners": (LETTER | JOINER, 0),
    "with marks": (UPPER | LOWER, UPPER | LOWER),
    "cased": (0, 0),
}


@dataclass
class Chunks:
    """Chunk i is `data[bounds[i]:bounds[i + 1]]`. Text j has the chunks from `firsts[j]` to `firsts[j + 1]`."""

    data: Bytes
    bounds: NDArray[np.uint32]
    firsts: Int64s


def split_texts(data: Bytes, offsets: Int64s, pattern: str) -> Chunks:
    """`data` and `offsets` are valid UTF-8 texts in Arrow's layout."""
    rules = patterns.KERNEL_RULES.get(pattern)
    if rules is None:
        return _split_by_regex(data, offsets, pattern)
    bounds = np.empty(len(data) + 1, np.uint32)
    word_classes, not_signs = _WORD_CLASSES[rules.words]
    settings = (rules.max_digits, rules.is_gpt2, rules.words == "cased", rules.has_contractions)
    firsts = _find_bounds(data, offsets, classify(data), word_classes, not_signs, *settings, bounds)
    return Chunks(data, bounds[: firsts[-1] + 1], firsts)


def _split_by_regex(data: Bytes, offsets: Int64s, pattern: str) -> Chunks:
    lengths: list[int] = []  # in characters
    firsts = [0]
    for start, end in pairwise(offsets.tolist()):
        text = data[start:end].tobytes().decode()
        lengths += map(len, patterns.split(text, pattern))
        firsts.append(len(lengths))
    character_starts = np.flatnonzero(data & 0xC0 != 0x80)
    character_bounds = np.append(character_starts, len(data)).astype(np.uint32)
    return Chunks(data, character_bounds[np.cumsum([0, *lengths])], np.array(firsts, np.int64))


@kernel
def _find_bounds(
    data: Bytes,
    offsets: Int64s,
    classes: Bytes,
    word_classes: int,
    not_signs: int,
    max_digits: int,
    is_gpt2: bool,
    is_cased: bool,
    has_contractions: bool,
    bounds: NDArray[np.uint32],
) -> Int64s:
    """Fill `bounds`, and return each text's first chunk. The branches are the pattern's alternatives, in order."""
    firsts = np.zeros(len(offsets), np.int64)
    bounds[0] = 0
    count = ZERO
    for text in range(len(offsets) - 1):
        start = np.uint64(offsets[text])
        text_end = np.uint64(offsets[text + 1])
        while start < text_end:
            lead = data[start]
            end = start + character_size(lead)  # a chunk has one character at least
            first = classes[start]
            second = classes[end] if end < text_end else np.uint8(0)
            is_space = lead == _SPACE_BYTE
            known_end = ZERO
            if is_cased:
                known_end = _end_of_cased_word(classes, start, end, text_end)
                if known_end and has_contractions and known_end < text_end and data[known_end] == _APOSTROPHE:
                    known_end += _contraction_size(data, known_end, text_end, is_cased)
            elif lead == _APOSTROPHE:
                size = _contraction_size(data, start, text_end, not is_gpt2)
                known_end = start + size if size else ZERO

            if known_end:
                end = known_end
            elif is_gpt2 and (not first & BLANK or (is_space and second & (LETTER | NUMBER | OTHER))):
                # A run of one class, perhaps after a space.
                end = _end_of_run(
                    classes, end, text_end, np.int64((second if is_space else first) & (LETTER | NUMBER | OTHER))
                )
            elif not is_gpt2 and (first & word_classes or (second & word_classes and not first & (NEWLINE | NUMBER))):
                # A word, perhaps after one space or sign.
                end = _end_of_run(classes, end, text_end, word_classes)
            elif first & NUMBER:
                for _ in range(max_digits - 1):
                    if end < text_end and classes[end] & NUMBER:
                        end += character_size(data[end])
            elif first & OTHER or (is_space and second & OTHER):
                # Signs, perhaps after a space, and the newlines that follow them.
                while end < text_end and classes[end] & OTHER and not classes[end] & not_signs:
                    end += ONE
                while end < text_end and (classes[end] & NEWLINE or (is_cased and data[end] == _SLASH)):
                    end += ONE
            else:
                end = _end_of_blanks(data, classes, start, text_end, not is_gpt2)

            count += ONE
            bounds[count] = end
            start = end
        firsts[text + 1] = count
    return firsts


@kernel
def _end_of_run(classes: Bytes, at: np.uint64, text_end: np.uint64, wanted: int) -> np.uint64:
    while at < text_end and classes[at] & wanted:
        at += ONE
    return at


@kernel
def _end_of_cased_word(classes: Bytes, start: np.uint64, second: np.uint64, text_end: np.uint64) -> np.uint64:
    """Upper case and then lower, perhaps after a space or sign, or 0. Letters without case count as both."""
    first = classes[start]
    if first & (NEWLINE | NUMBER):
        return ZERO
    letters = start if first & LETTER else second
    end = letters
    after_last_lower = ZERO
    while end < text_end and classes[end] & UPPER:
        end += ONE
        if classes[end - ONE] & LOWER:
            after_last_lower = end
    if end < text_end and classes[end] & LOWER:
        while end < text_end and classes[end] & LOWER:
            end += ONE
        return end
    # A match that ends in lower case comes first, even if that is only a mark at the start.
    if after_last_lower:
        return after_last_lower
    if first & LOWER:
        return second
    return end if end > letters else ZERO


@kernel
def _end_of_blanks(
    data: Bytes, classes: Bytes, start: np.uint64, text_end: np.uint64, ends_at_newline: bool
) -> np.uint64:
    """White space runs to its last newline. Without one, it leaves its last character to whatever follows."""
    end = last_character = after_newline = start
    while end < text_end and classes[end] & BLANK:
        if starts_character(data[end]):
            last_character = end
        if classes[end] & NEWLINE:
            after_newline = end + ONE
        end += ONE
    if ends_at_newline and after_newline > start:
        return after_newline
    if end < text_end and last_character > start:
        return last_character
    return end


@kernel
def _contraction_size(data: Bytes, apostrophe: np.uint64, text_end: np.uint64, any_case: bool) -> np.uint64:
    """The bytes in the 's, 't, 'm, 'd, 're, 've or 'll that starts here, or 0."""
    first = data[apostrophe + ONE] if apostrophe + ONE < text_end else 0
    second = data[apostrophe + TWO] if apostrophe + TWO < text_end else 0
    if any_case:
        if first == _LONG_S_FIRST and second == _LONG_S_SECOND:  # ſ is a case of s
            return THREE
        first |= _LOWER_CASE_BIT
        second |= _LOWER_CASE_BIT
    if first in (_S, _T, _M, _D):
        return TWO
    if (first in (_R, _V) and second == _E) or (first == _L and second == _L):
        return THREE
    return ZERO
