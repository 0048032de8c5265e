"""The class of each character in UTF-8 text, as the `regex` module sees it."""

import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np
import regex

from hf_dataprep.bpe.arrays import ONE, THREE, TWO, ZERO, Bools, Bytes, Int64s
from hf_dataprep.engine.cache import cached_bytes
from hf_dataprep.engine.jit import kernel

# Each class is a bit, so that one `&` tests for several.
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
    _look_up(data, table, marks)
    text = 0
    for at in range(np.uint64(len(data))):
        if marks[at]:
            while np.uint64(offsets[text + 1]) <= at:
                text += 1
            found[text] = True
    return found
