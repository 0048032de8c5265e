"""The class of each character in UTF-8 text, as the `regex` module sees it."""

import unicodedata
from functools import cache

import numpy as np
import regex

from hf_dataprep.bpe.arrays import ONE, THREE, TWO, ZERO, Bools, Bytes, Int64s
from hf_dataprep.engine.jit import kernel

# Each class is a bit, so that one `&` tests for several.
LETTER = 1
NUMBER = 2
OTHER = 4
SPACE = 8
NEWLINE = 16
JOINER = 32  # a combining mark, ZWNJ or ZWJ, which is also OTHER
BLANK = SPACE | NEWLINE

_CODE_POINTS = 0x110000
_CLASS_RULES = {  # a later rule wins over an earlier one
    r"\p{L}+": LETTER,
    r"\p{N}+": NUMBER,
    r"\s+": SPACE,
    r"[\r\n]": NEWLINE,
    "[\\p{M}\u200c\u200d]+": OTHER | JOINER,
}


def classify(data: Bytes) -> Bytes:
    """For each byte of valid UTF-8, the class of the character that it is part of."""
    classes = np.empty(len(data), np.uint8)
    _look_up(data, _class_table(), classes)
    return classes


def has_recent_characters(data: Bytes, offsets: Int64s) -> Bools:
    """For each text, whether it has a letter, mark or digit that is newer than Python's own Unicode data.

    Some engines do not know those, and so cut the text differently.
    """
    return _any_marked(data, offsets, _recent_table())


@cache
def _class_table() -> Bytes:
    every_character = np.arange(_CODE_POINTS, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    table = np.full(_CODE_POINTS, OTHER, np.uint8)
    for pattern, character_class in _CLASS_RULES.items():
        for match in regex.finditer(pattern, every_character):
            table[match.start() : match.end()] = character_class
    return table


@cache
def _recent_table() -> Bytes:
    known_to_regex = np.flatnonzero(_class_table() & (LETTER | NUMBER | JOINER)).tolist()
    unassigned_in_python = [point for point in known_to_regex if unicodedata.category(chr(point)) == "Cn"]
    table = np.zeros(_CODE_POINTS, np.uint8)
    table[unassigned_in_python] = 1
    return table


@kernel
def character_size(lead: np.uint8) -> np.uint64:
    """How many bytes the character has that starts with this one."""
    return ONE + np.uint64(lead >= 0x80) + np.uint64(lead >= 0xE0) + np.uint64(lead >= 0xF0)


@kernel
def starts_character(byte: np.uint8) -> bool:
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
    for number in range(len(found)):
        text = data[offsets[number] : offsets[number + 1]]
        highest_byte = np.uint8(0)
        for at in range(np.uint64(len(text))):
            highest_byte = max(highest_byte, text[at])
        if highest_byte < 0xE0:  # no character of one or two bytes is recent
            continue
        _look_up(text, table, marks)
        for at in range(np.uint64(len(text))):
            found[number] |= marks[at] != 0
    return found
