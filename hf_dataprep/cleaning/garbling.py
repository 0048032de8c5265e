"""Finds the faults that wrong decoding leaves in a text.

A kernel surveys every text for signs. Only the few that show one are looked at closely, since right text has such signs
too: `“IRMÃ”` is valid UTF-8 when it is written in Windows-1252, and a manual may quote `cafÃ©` on purpose.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import decode_character, sizes_of, utf8_of
from hf_dataprep.core.kernels import kernel

_LEAST_FAULTS = 3  # fewer are a blemish, however short the text

# The signs, as bits.
MISREAD_UTF8 = 1
MISREAD_CODE_PAGE = 2
ENTITY = 4
DECOMPOSED = 8


def _read_as(encoding: str, first: int, last: int) -> str:
    return bytes(range(first, last + 1)).decode(encoding, "ignore")


# UTF-8 that was read as Latin-1 or Windows-1252 shows each byte as a character. These stand for continuation bytes.
_CONTINUATIONS = _read_as("latin-1", 0x80, 0xBF) + _read_as("cp1252", 0x80, 0x9F)
_NEXT = f"[{_CONTINUATIONS}]"
_SEQUENCE = re.compile(f"[Â-ß]{_NEXT}|[à-ï]{_NEXT}{{2}}|[ð-ô]{_NEXT}{{3}}")
BYTE_ORDER_MARK = "ï»¿"
# Right text has these after a letter: closing marks, units, and the letters of Czech, French and Welsh.
_AFTER_A_LETTER = frozenset("”“’‘»«›‹…–—\xa0\xad®™©°¹²³·•†‡´šžŠŽœŒ")
# UTF-8 that lost a byte, or was read as Windows-1251 or Mac Roman, and Windows-1252 that was read as Latin-1.
_CYRILLIC_NEXT = f"[{_read_as('cp1251', 0x80, 0xBF)}]"
_OTHER_FAULT = re.compile(
    f"â€|(?<=[a-z ])Ã(?=  |\ufffd)|(?<=[a-z])Ã(?= )|(?<=[a-z.,:!?])Â(?= )|(?:[РС]{_CYRILLIC_NEXT}){{3}}|вЂ|‚Ä[ìîòôúù¶¢]"
    "|(?<=[a-z])√[©®†°≠≥∫±§∂ºüß™¥]|[\x80\x82-\x84\x86-\x8c\x91-\x9c\x9e\x9f]"
)
# Greek, Russian, Hebrew or Arabic in its own code page, read as Latin-1, has whole words of accented letters.
_ACCENTED_WORD = re.compile("(?<![A-Za-zÀ-ÿ])[À-ÿ]{4,}(?![A-Za-zÀ-ÿ])")
_LEAST_ACCENTED_SHARE = 0.2  # of a text's letters

_FENCE = r"^[ \t>]*(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n(?s:.*?)(?:^[ \t>]*(?P=fence)|\Z)"
_SPAN = r"(?<![\w`])(?P<ticks>`{1,3}+)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)"
_INDENTED = r"^(?:    |\t)(?=[^\n]{0,200}?(?:[={}]|\w\())[^\n]*"
_CODE = re.compile(rf"{_FENCE}|{_SPAN}|{_INDENTED}|<(?P<tag>code|pre)\b[^<]*+</(?P=tag)>", re.MULTILINE)

_ABOUT_ENCODINGS = re.compile(
    r"mojibake|garbled|utf-?8|latin-?1|8859|1252|(?:en|de)cod(?:ed|ing)|charset|character set|kodierung|encodage", re.I
)
_NEARBY = 150  # characters
_MOST_LOOKED_AT = 40


def outside_code(text: str) -> str:
    """Of the same length, with Markdown's code blanked out."""
    if not any(mark in text for mark in ("`", "~~~", "    ", "\t", "</")):
        return text
    return _CODE.sub(lambda code: "\0" * len(code[0]), text)


def are_quoted(text: str, faults: Sequence[re.Match[str]], topic: re.Pattern[str], mend: Callable[[str], str]) -> bool:
    """Whether the text shows these faults on purpose: many stand near a word for them, or near their mended form."""
    some = faults[:: len(faults) // _MOST_LOOKED_AT + 1]
    quoted = 0
    for fault in some:
        before = text[max(fault.start() - _NEARBY, 0) : fault.start()]
        after = text[fault.end() : fault.end() + _NEARBY]
        word = re.split(r"[\W\d]", before)[-1] + fault[0] + re.split(r"[\W\d]", after)[0]
        mended = mend(word).strip()
        words = re.split(r"""[\s"'`“”(),.:?!]+""", f"{before} {after}")
        is_in_quotes = before[-1:] + after[:1] in ('""', "''", "“”", "‘’")
        quoted += bool(is_in_quotes or topic.search(f"{before} {after}") or (mended and mended in words))
    return 3 * quoted >= len(some) > 0


class Misread(NamedTuple):
    sure: list[re.Match[str]]
    doubtful: list[re.Match[str]]  # right text could have these, and nothing else in this one speaks against that


def misread_utf8(text: str) -> Misread:
    """Outside code. There is none in a text that is about such faults."""
    prose = outside_code(text)
    sure = list(_OTHER_FAULT.finditer(prose))
    doubtful: list[re.Match[str]] = []
    last_end = -1
    for sequence in _SEQUENCE.finditer(prose):
        (doubtful if sequence.start() != last_end and _may_be_right(sequence) else sure).append(sequence)
        last_end = sequence.end()
    sure.sort(key=re.Match.start)
    whole = [fault for fault in sure if _SEQUENCE.fullmatch(fault[0])] or sure
    is_too_much_to_quote = len(whole) > _MOST_LOOKED_AT and is_all_misread(prose)
    if not is_too_much_to_quote and are_quoted(text, whole, _ABOUT_ENCODINGS, decoded):
        return Misread([], [])
    if sure and is_all_misread(prose) and len(sure) > len(doubtful):
        return Misread(sure + doubtful, [])
    leads = set(map(_lead_of, sure)) - set("ÂÃ")
    alike = [sequence for sequence in doubtful if _lead_of(sequence) in leads]
    return Misread(sure + alike, [sequence for sequence in doubtful if _lead_of(sequence) not in leads])


def _lead_of(sequence: re.Match[str]) -> str:
    """Its first character, which stands for UTF-8's lead byte."""
    return sequence.group()[0]


def is_all_misread(text: str) -> bool:
    """Whether all that is not ASCII in it is misread UTF-8."""
    return _SEQUENCE.sub("", text).isascii()


def _may_be_right(sequence: re.Match[str]) -> bool:
    text = sequence.string
    lead = _lead_of(sequence)
    mark = sequence.group()[1]
    before = text[max(sequence.start() - 1, 0) : sequence.start()]
    after = text[sequence.end() : sequence.end() + 1]
    if _SEQUENCE.match(text, sequence.end()) or not sequence[0].replace("\xa0", "").replace("\xad", "").isprintable():
        return False
    if lead in "ÂÃ":  # which end only words in capitals
        return mark in _AFTER_A_LETTER and (before.isupper() or before in tuple("“«‘")) and not after.isalpha()
    if len(sequence[0]) > 2:
        return mark in _AFTER_A_LETTER and sequence[0] != BYTE_ORDER_MARK and (lead != "â" or before.isalpha())
    is_inside_a_word = before.islower() or (after.islower() and mark not in _AFTER_A_LETTER)
    return lead in "×ß" or not is_inside_a_word


def has_sign_of_utf8(line: str) -> bool:
    return bool(_SEQUENCE.search(line) or _OTHER_FAULT.search(line))


def decoded(text: str) -> str:
    """With each sequence that is valid UTF-8 decoded, whether it was misread or not."""
    return _SEQUENCE.sub(lambda sequence: as_bytes(sequence[0]).decode(errors="ignore") or sequence[0], text)


def as_bytes(text: str) -> bytes:
    """What was read as Latin-1 or Windows-1252. It raises `UnicodeError` for any other text."""
    return b"".join(character.encode("latin-1" if character <= "ÿ" else "cp1252") for character in text)


def accented_words(text: str) -> list[str]:
    """Outside code. A list of letters in their order is no word, and neither is a cry such as "ääää"."""
    words = _ACCENTED_WORD.findall(outside_code(text))
    return [word for word in words if len(set(word)) > 2 and list(word) != sorted(word)]


def garbling(texts: pa.Array) -> NDArray[np.float64]:
    """Faults per byte: replacement characters, control characters, and characters that were misread."""
    signs, faults = survey(texts)
    for row in np.flatnonzero(signs & (MISREAD_UTF8 | MISREAD_CODE_PAGE)).tolist():
        text = texts[row].as_py()
        if signs[row] & MISREAD_UTF8:
            faults[row] += len(misread_utf8(text).sure)
        if signs[row] & MISREAD_CODE_PAGE:
            accented = sum(map(len, accented_words(text)))
            is_much = accented > _LEAST_ACCENTED_SHARE * sum(map(str.isalpha, text))
            faults[row] += accented // 2 if is_much else 0
    sizes = sizes_of(texts)
    return np.where(faults >= _LEAST_FAULTS, faults / np.maximum(sizes, 1), 0.0)


def survey(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """For each text, the signs that it may need repair, and its number of replacement and control characters."""
    data, offsets = utf8_of(texts)
    suspects = np.flatnonzero((data >= 0xC0) | (data < 0x20) | (data == ord("&")))
    signs, faults = _survey(data, offsets, suspects, _roles())
    return signs, faults


# A character's roles, as bits. Two neighbours are a sign if one has a FIRST role and the next has its SECOND.
_FIRST_MISREAD = 1
_FIRST_CYRILLIC = 2
_FIRST_MAC = 4
_FIRST_COMPOSING = 8
_SECOND = 4  # the shift from a first role to its second
_ACCENTED = 1 << 8
_SIGN_ALONE = 1 << 9
_LAST_COMPOSING = 0x11A00  # of the code points
_REPLACEMENT_CHARACTER = 0xFFFD
_ESCAPE = 0x1B


@cache
def composing_pairs() -> tuple[str, str]:
    """The characters that can be the first of two that compose, and those that can be the second."""
    firsts = {*map(chr, range(0x1100, 0x1113)), *map(chr, range(0xAC00, 0xD7A4, 28))}  # Hangul's are by rule
    seconds = {*map(chr, range(0x1161, 0x1176)), *map(chr, range(0x11A8, 0x11C3))}
    for letter in map(chr, [*range(0xC0, 0x3100), *range(0x11000, _LAST_COMPOSING)]):
        parts = unicodedata.decomposition(letter).split()
        if len(parts) == 2 and not parts[0].startswith("<") and unicodedata.is_normalized("NFC", letter):
            first, second = (chr(int(part, 16)) for part in parts)
            if unicodedata.category(letter)[0] != "S":  # a stroke through a sign may be meant to strike it out
                firsts |= {first, letter} if second < "\u0370" else {first}  # an accented letter may take another
                seconds.add(second)
    return "".join(sorted(firsts)), "".join(sorted(seconds))


@cache
def _roles() -> NDArray[np.uint16]:
    pairs = {
        _FIRST_MISREAD: (_read_as("latin-1", 0xC2, 0xF4), _CONTINUATIONS),
        _FIRST_CYRILLIC: ("РСв", _read_as("cp1251", 0x80, 0xBF)),
        _FIRST_MAC: ("‚√", "Ä©®†°≠≥∫±§∂ºüß™¥"),
        _FIRST_COMPOSING: composing_pairs(),
    }
    roles = np.zeros(_LAST_COMPOSING + 1, np.uint16)
    for role, (firsts, seconds) in pairs.items():
        roles[list(map(ord, firsts))] |= role
        roles[list(map(ord, seconds))] |= role << _SECOND
    roles[0xC0:0x100] |= _ACCENTED
    roles[[*range(0x80, 0xA0), ord("Â"), ord("Ã")]] |= _SIGN_ALONE
    return roles


@kernel
def _survey(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], suspects: NDArray[np.int64], roles: NDArray[np.uint16]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    signs = np.zeros(len(offsets) - 1, np.uint8)
    faults = np.zeros(len(offsets) - 1, np.int64)
    row = 0
    last_end = -1  # of the last character beyond ASCII
    last_role = 0
    accented_run = 0
    for position in suspects:
        while position >= offsets[row + 1]:
            row += 1
            last_end = -1
        byte = data[position]
        if byte < 0x80:
            following = data[position + 1] if position + 1 < offsets[row + 1] else 0
            if byte == ord("&"):
                signs[row] |= ENTITY if following > ord(" ") else 0
            elif not (0x09 <= byte <= 0x0D or (byte == _ESCAPE and following == ord("["))):  # a log's colours
                faults[row] += 1
            continue

        point, size = decode_character(data, position)
        faults[row] += point == _REPLACEMENT_CHARACTER
        role = int(roles[min(point, _LAST_COMPOSING)])
        if position != last_end:
            last_role = int(roles[data[position - 1]]) if position > offsets[row] else 0
            accented_run = 0
        accented_run = accented_run + 1 if role & _ACCENTED else 0
        met = last_role & (role >> _SECOND) & 0xF
        if met or role & _SIGN_ALONE or accented_run == 4:
            signs[row] |= DECOMPOSED if met & _FIRST_COMPOSING else 0
            signs[row] |= MISREAD_UTF8 if met & ~_FIRST_COMPOSING or role & _SIGN_ALONE else 0
            signs[row] |= MISREAD_CODE_PAGE if accented_run == 4 else 0
        last_end = position + size
        last_role = role
    return signs, faults
