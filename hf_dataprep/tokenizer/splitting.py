"""Cutting texts into chunks. The well-known patterns need no regex engine: the class of each character is enough.

`gpt4` cuts "I'll pay 12345 now!" into "I", "'ll", " pay", " ", "123", "45", " now" and "!".
"""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import regex
from numpy.typing import NDArray

from hf_dataprep.core.cache import cached_bytes
from hf_dataprep.core.kernels import kernel
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.arrays import ONE, THREE, TWO, ZERO, Bools, Bytes, Int64s

# The classes of characters, as the `regex` module sees them. Each is a bit, so that one `&` tests for several.
LETTER = 1
NUMBER = 2
OTHER = 4
SPACE = 8
NEWLINE = 16
JOINER = 32  # a combining mark, ZWNJ or ZWJ, which is also OTHER
UPPER = 64  # a letter that is not lower case, or a mark
LOWER = 128  # a letter that is not upper or title case, or a mark
BLANK = SPACE | NEWLINE

_CODE_POINTS = 0x110000
_CLASS_RULES = {  # a later rule wins over an earlier one
    r"\p{L}+": LETTER | UPPER | LOWER,
    r"[\p{Lu}\p{Lt}]+": LETTER | UPPER,
    r"\p{Ll}+": LETTER | LOWER,
    r"\p{N}+": NUMBER,
    r"\s+": SPACE,
    r"[\r\n]": NEWLINE,
    r"\p{M}+": OTHER | JOINER | UPPER | LOWER,
    "[\u200c\u200d]": OTHER | JOINER,
}
_LETTER_CLASSES = {"Lu": LETTER | UPPER, "Lt": LETTER | UPPER, "Ll": LETTER | LOWER}
_MAY_CHANGE_UNDER_NFC = r"[\P{NFC_QC=Y}\P{ccc=0}]+"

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
    firsts = _find_bounds(data, offsets, _classify(data), word_classes, not_signs, *settings, bounds)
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


def _classify(data: Bytes) -> Bytes:
    """For each byte of valid UTF-8, the class of the character that it is part of."""
    classes = np.empty(len(data), np.uint8)
    _look_up(data, _class_table(), classes)
    return classes


def has_recent_characters(data: Bytes, offsets: Int64s) -> Bools:
    """For each text, whether it has a letter, mark or digit that is newer than Python's own Unicode data.

    Some engines do not know those, and so cut the text differently.
    """
    return _any_marked(data, offsets, _recent_table())


def may_change_under_nfc(data: Bytes, offsets: Int64s) -> Bools:
    return _any_marked(data, offsets, _nfc_table())


def _kept_on_disk(make: Callable[[], Bytes]) -> Callable[[], Bytes]:
    """Each table takes a pass over every character, which would add up to a third of a second in every process."""
    key = (make.__name__, _CLASS_RULES, regex.__version__, unicodedata.unidata_version)
    return cache(lambda: np.frombuffer(cached_bytes(key, lambda: make().tobytes()), np.uint8))


def _table_of(rules: dict[str, int], otherwise: int) -> Bytes:
    every_character = np.arange(_CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    table = np.full(_CODE_POINTS, otherwise, np.uint8)
    for pattern, value in rules.items():
        for match in regex.finditer(pattern, every_character):
            table[match.start() : match.end()] = value
    return table


@_kept_on_disk
def _class_table() -> Bytes:
    return _table_of(_CLASS_RULES, otherwise=OTHER)


@_kept_on_disk
def _nfc_table() -> Bytes:
    return _table_of({_MAY_CHANGE_UNDER_NFC: 1}, otherwise=0)


@_kept_on_disk
def _recent_table() -> Bytes:
    """A letter whose case has changed since counts too."""
    classes = _class_table()
    table = np.zeros(_CODE_POINTS, np.uint8)
    for point in np.flatnonzero(classes & (LETTER | NUMBER | JOINER)).tolist():
        category = unicodedata.category(chr(point))
        has_other_case = category[0] == "L" and classes[point] != _LETTER_CLASSES.get(category, LETTER | UPPER | LOWER)
        table[point] = category == "Cn" or has_other_case
    return table


@kernel
def _character_size(lead: np.uint8) -> np.uint64:
    """How many bytes the character has that starts with this one."""
    return ONE + np.uint64(lead >= 0x80) + np.uint64(lead >= 0xE0) + np.uint64(lead >= 0xF0)


@kernel
def _starts_character(byte: np.uint8) -> bool:
    return byte & 0xC0 != 0x80


@kernel
def _append_bits(point: np.uint64, continuation: np.uint8) -> np.uint64:
    """Each byte after a character's first adds six bits to its code point."""
    return point << np.uint64(6) | np.uint64(continuation & 0x3F)


@kernel
def _look_up(data: Bytes, table: Bytes, values: Bytes) -> None:
    """Give each byte of valid UTF-8 the table's entry for its character.

    It reads the code points in place: a library's decoder would copy the text, and lose the positions of its bytes.
    """
    at = ZERO
    end = np.uint64(len(data))
    while at < end:
        lead = np.uint64(data[at])
        if lead < 0x80:
            values[at] = table[lead]
            at += ONE
        elif lead < 0xE0:
            point = _append_bits(lead & np.uint64(0x1F), data[at + ONE])
            values[at] = values[at + ONE] = table[point]
            at += TWO
        else:
            size = THREE + np.uint64(lead >= 0xF0)
            point = _append_bits(lead & np.uint64(0x0F), data[at + ONE])
            point = _append_bits(point, data[at + TWO])
            if size == 4:
                point = _append_bits(point, data[at + THREE])
            values[at] = values[at + ONE] = values[at + TWO] = values[at + size - ONE] = table[point]
            at += size


@kernel
def _any_marked(data: Bytes, offsets: Int64s, table: Bytes) -> Bools:
    found = np.zeros(len(offsets) - 1, np.bool_)
    marks = np.empty(len(data), np.uint8)
    _look_up(data, table, marks)
    text = 0
    for at in range(np.uint64(len(data))):
        if marks[at]:
            while np.uint64(offsets[text + 1]) <= at:
                text += 1
            found[text] = True
    return found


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
            end = start + _character_size(lead)  # a chunk has one character at least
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
                        end += _character_size(data[end])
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
        if _starts_character(data[end]):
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
