"""Cutting texts into chunks. The named patterns need no regex engine: a table of character classes is enough."""

import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import regex

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.engine.jit import kernel

U = np.uint64
ONE = U(1)
LETTER, NUMBER, OTHER, SPACE, NEWLINE, JOINER = (1 << bit for bit in range(6))
_BLANK = SPACE | NEWLINE


@dataclass
class Chunks:
    """Chunk i is `data[bounds[i]:bounds[i + 1]]`. Text j has the chunks from `firsts[j]` to `firsts[j + 1]`."""

    data: np.ndarray
    bounds: np.ndarray
    firsts: np.ndarray


@cache
def _classes() -> np.ndarray:
    text = np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    table = np.full(len(text), OTHER, np.uint8)
    rules = {r"\p{L}+": LETTER, r"\p{N}+": NUMBER, r"\s+": SPACE, r"[\r\n]": NEWLINE}
    for pattern, character_class in (rules | {"[\\p{M}\u200c\u200d]+": OTHER | JOINER}).items():
        for match in regex.finditer(pattern, text):
            table[match.start() : match.end()] = character_class
    return table


@cache
def _recent_characters() -> np.ndarray:
    """Letters, marks and digits that are newer than Python's own Unicode data, which some engines do not know."""
    points = np.flatnonzero(_classes() & (LETTER | NUMBER | JOINER)).tolist()
    table = np.zeros(0x110000, np.uint8)
    table[[point for point in points if unicodedata.category(chr(point)) == "Cn"]] = 1
    return table


@kernel
def _look_up(data: np.ndarray, table: np.ndarray, values: np.ndarray) -> None:
    """Give each byte of valid UTF-8 the table's entry for its character."""
    i, end = U(0), U(len(data))
    while i < end:
        lead = U(data[i])
        if lead < 0x80:
            values[i] = table[lead]
            i += ONE
            continue
        point = U(data[i + ONE] & 0x3F)
        if lead < 0xE0:
            values[i] = values[i + ONE] = table[(lead & U(0x1F)) << U(6) | point]
            i += U(2)
            continue
        size = U(3) + U(lead >= 0xF0)
        point = (lead & U(0xF)) << U(12) | point << U(6) | U(data[i + U(2)] & 0x3F)
        if size == 4:
            point = point << U(6) | U(data[i + U(3)] & 0x3F)
        values[i] = values[i + ONE] = values[i + U(2)] = values[i + size - ONE] = table[point]
        i += size


@kernel
def _contraction_size(data: np.ndarray, i: np.uint64, end: np.uint64, any_case: bool) -> int:
    """The size of 's, 't, 'm, 'd, 're, 've or 'll at an apostrophe, or 0."""
    first = data[i + ONE] if i + ONE < end else 0
    second = data[i + U(2)] if i + U(2) < end else 0
    if any_case:
        if first == 0xC5 and second == 0xBF:  # the long s folds to s
            return 3
        first, second = first | 0x20, second | 0x20
    if first == 115 or first == 116 or first == 109 or first == 100:
        return 2
    return 3 if ((first == 114 or first == 118) and second == 101) or (first == 108 and second == 108) else 0


@kernel
def _find_bounds(
    data: np.ndarray, offsets: np.ndarray, kinds: np.ndarray, word: int, digits: int, is_gpt2: bool, bounds: np.ndarray
) -> np.ndarray:
    """The branches follow the pattern's alternatives, in order. `word` is the classes that a word is made of."""
    firsts = np.zeros(len(offsets), np.int64)
    bounds[0], count = 0, U(0)
    for text in range(len(offsets) - 1):
        i, end = U(offsets[text]), U(offsets[text + 1])
        while i < end:
            lead, kind = data[i], kinds[i]
            j = i + ONE + U(lead >= 0x80) + U(lead >= 0xE0) + U(lead >= 0xF0)
            following = kinds[j] if j < end else np.uint8(0)
            size = _contraction_size(data, i, end, not is_gpt2) if lead == 39 else 0
            if size:
                j = i + U(size)
            elif is_gpt2 and (not kind & _BLANK or (lead == 32 and following & (LETTER | NUMBER | OTHER))):
                run = following if lead == 32 else kind
                while j < end and kinds[j] & run:
                    j += ONE
            elif not is_gpt2 and (kind & word or (following & word and not kind & (NEWLINE | NUMBER))):
                while j < end and kinds[j] & word:
                    j += ONE
            elif kind & NUMBER:
                for _ in range(digits - 1):
                    if j < end and kinds[j] & NUMBER:
                        j += ONE + U(data[j] >= 0x80) + U(data[j] >= 0xE0) + U(data[j] >= 0xF0)
            elif kind & OTHER or (lead == 32 and following & OTHER):
                while j < end and kinds[j] & OTHER:
                    j += ONE
                while j < end and kinds[j] & NEWLINE:
                    j += ONE
            else:
                j = after_newline = last = i
                while j < end and kinds[j] & _BLANK:
                    last = j if data[j] & 0xC0 != 0x80 else last
                    after_newline = j + ONE if kinds[j] & NEWLINE else after_newline
                    j += ONE
                if after_newline > i and not is_gpt2:
                    j = after_newline
                elif j < end and last > i:  # the last space goes with what follows
                    j = last
            count += ONE
            bounds[count] = i = j
        firsts[text + 1] = count
    return firsts


def split_texts(data: np.ndarray, offsets: np.ndarray, pattern: str) -> Chunks:
    """`data` and `offsets` are valid UTF-8 texts in Arrow's layout."""
    if (name := patterns.NAMES.get(pattern)) is None:
        return _split_by_regex(data, offsets, pattern)
    kinds, bounds = np.empty(len(data), np.uint8), np.empty(len(data) + 1, np.uint32)
    _look_up(data, _classes(), kinds)
    word, digits = LETTER | JOINER * (name == "persian"), 1 if name == "qwen" else 3
    firsts = _find_bounds(data, offsets, kinds, word, digits, name == "gpt2", bounds)
    return Chunks(data, bounds[: firsts[-1] + 1], firsts)


def _split_by_regex(data: np.ndarray, offsets: np.ndarray, pattern: str) -> Chunks:
    sizes, firsts = [0], [0]
    for start, end in pairwise(offsets.tolist()):
        sizes += map(len, patterns.split(data[start:end].tobytes().decode(), pattern))
        firsts.append(len(sizes) - 1)
    character_starts = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data)).astype(np.uint32)
    return Chunks(data, character_starts[np.cumsum(sizes)], np.array(firsts, np.int64))


@kernel
def _any_marked(data: np.ndarray, offsets: np.ndarray, table: np.ndarray) -> np.ndarray:
    found, marks = np.zeros(len(offsets) - 1, np.bool_), np.empty(len(data), np.uint8)
    for text in range(len(found)):
        piece, highest = data[offsets[text] : offsets[text + 1]], np.uint8(0)
        for i in range(U(len(piece))):
            highest = max(highest, piece[i])
        if highest >= 0xE0:  # no two-byte character is recent
            _look_up(piece, table, marks)
            for i in range(U(len(piece))):
                found[text] |= marks[i] != 0
    return found


def has_recent_characters(data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.asarray(_any_marked(data, offsets, _recent_characters()))
