"""From texts to the hashes of their folded words, in any script.

A word is a run of letters and digits, without regard to case, composition or the forms of a letter. So
"Don't pay ۱۲ €, Zoë!" has the words don, t, pay, 12 and zoë.
"""

import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray

from hf_dataprep.core.kernels import kernel
from hf_dataprep.io.arrow import text_buffers

# The kinds of character.
_SEPARATOR = 1
_LETTER = 2  # or a digit, or a mark. One that folds to nothing does not end its word
_ALONE = 3  # a word by itself
_VOICING = 4  # a kana's voicing mark, which joins the word before it

_VOICING_MARKS = ("\u3099", "\u309a")
_RAISED_FORMS = ("<super>", "<sub>", "<fraction>")  # 10³ is not 103

# These scripts are written without spaces. U+30FC, the kana length mark, belongs to no script.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\uff70\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")

# Hebrew and Arabic vowel points, the tatweel and variation selectors: writers may leave them out. Accents, the hamza
# and the vowel signs of other scripts tell words apart, and stay.
_OPTIONAL = regex.compile(r"[\u0591-\u05c7\u0640\u064b-\u0652\u0656-\u065f\u0670\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_INVISIBLE_SPACES = "\u200b\u200c"  # Persian is typed with the second or with a space, in the same places
_PERSIAN_FORMS = {"\u064a": "\u06cc", "\u0649": "\u06cc", "\u0643": "\u06a9"}  # yeh, dotless yeh, kaf

# A word's hash is its code points read as digits in this base, modulo 2^64, and then scrambled.
BASE = np.uint64(0x9E3779B97F4A7C15)
_ZERO = np.uint64(0)

# A character turns the hash h into h * factor + term, which lets it stand for any number of folded ones.
# Folding all of Unicode takes seconds, so the table is filled a page at a time, as characters are met.
_KIND, _FACTOR, _TERM = range(3)
_UNKNOWN = 0
PAGE_SIZE = 128
pages_met: set[int] = set()  # the first code point of each
_CHARACTERS = np.zeros((0x110000, 3), np.uint64)
_ASCII = np.array([ord(chr(byte).lower()) if chr(byte).isalnum() else 0 for byte in range(128)], np.uint64)


@lru_cache(maxsize=4096)
def _fold_character(character: str) -> tuple[int, str]:
    """Its kind, and what it adds to a word: "ß" adds "ss", and a soft hyphen nothing."""
    if unicodedata.category(character) == "Cf" and character not in _INVISIBLE_SPACES:
        return _LETTER, ""
    if not _is_in_words(character):
        return _SEPARATOR, ""
    if is_raised(character):
        return _LETTER, character
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    folded = "".join(_usual_form(part) for part in _OPTIONAL.sub("", decomposed) if _is_in_words(part))
    if folded in _VOICING_MARKS:
        return _VOICING, folded
    if folded and _UNSPACED.match(character):
        return _ALONE, folded
    return _LETTER, folded


def is_raised(character: str) -> bool:
    """Or lowered, or a fraction."""
    return unicodedata.decomposition(character).startswith(_RAISED_FORMS)


def _is_in_words(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNM"


def _usual_form(character: str) -> str:
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    return _PERSIAN_FORMS.get(character, character)


def fold_words(text: str) -> list[str]:
    """The words that `hash_words` hashes. This is its slow twin."""
    words = [""]  # the last is not finished
    for character in text:
        kind, folded = _fold_character(character)
        if kind == _VOICING and not words[-1] and len(words) > 1:
            words[-2] += folded
        elif kind in (_LETTER, _VOICING):
            words[-1] += folded
        else:
            words[-1:] = [*filter(None, [words[-1], folded]), ""]
    return list(filter(None, words))


@dataclass(frozen=True)
class Hashes:
    """The hashes of each row's words or tokens, in order. Row i has `values[bounds[i]:bounds[i + 1]]`."""

    values: NDArray[np.uint64]
    bounds: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.bounds)

    def row(self, index: int) -> NDArray[np.uint64]:
        return self.values[self.bounds[index] : self.bounds[index + 1]]


def utf8_of(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes of strings that have no nulls, and their offsets: text i is `data[offsets[i]:offsets[i + 1]]`."""
    return text_buffers(texts.cast(pa.large_string()))


def sizes_of(texts: pa.Array) -> NDArray[np.int64]:
    """In bytes."""
    return np.diff(utf8_of(texts)[1])


class LocatedWords(NamedTuple):
    """What both `hash_words` and a row's tokens are made of."""

    words: Hashes  # unscrambled, so a lone letter is its code point
    ends: NDArray[np.int32]  # of each, in its text's bytes

    def scrambled(self) -> Hashes:
        return Hashes(_scramble_all(self.words.values), self.words.bounds)


def hash_words(texts: pa.Array) -> Hashes:
    """The words of `fold_words`, hashed. Any bits of a hash can serve as an index."""
    return locate_words(texts).scrambled()


def locate_words(texts: pa.Array) -> LocatedWords:
    data, offsets = utf8_of(texts)
    values = np.empty(len(data) // 2 + len(texts) + 1, np.uint64)  # a word and its end take two bytes or more
    ends = np.empty(len(values), np.int32)
    bounds = np.zeros(len(offsets), np.int64)
    row = position = 0
    word = _ZERO
    while row < len(texts):
        row, position, word, unknown = _hash_rows(
            data, offsets, _ASCII, _CHARACTERS, values, ends, bounds, row, position, np.uint64(word)
        )
        if unknown:
            _fill_page(unknown)
    return LocatedWords(Hashes(values[: bounds[-1]], bounds), ends[: bounds[-1]])


def _fill_page(code_point: int) -> None:
    first = code_point - code_point % PAGE_SIZE
    pages_met.add(first)
    for point in range(first, first + PAGE_SIZE):
        kind, folded = _fold_character(chr(point))
        term = 0
        for character in folded:
            term = (term * int(BASE) + ord(character)) % 2**64
        _CHARACTERS[point, _FACTOR] = pow(int(BASE), len(folded), 2**64)
        _CHARACTERS[point, _TERM] = term
        _CHARACTERS[point, _KIND] = kind  # last, since other threads may be reading the table


@kernel
def decode_character(data: NDArray[np.uint8], position: int) -> tuple[int, int]:
    """The code point of a character beyond ASCII, and its size in bytes."""
    lead = int(data[position])
    second = int(data[position + 1]) & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    third = int(data[position + 2]) & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, 3
    fourth = int(data[position + 3]) & 0x3F
    return (lead & 0x07) << 18 | second << 12 | third << 6 | fourth, 4


@kernel
def _hash_rows(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    ascii_terms: NDArray[np.uint64],
    characters: NDArray[np.uint64],
    values: NDArray[np.uint64],
    ends: NDArray[np.int32],
    bounds: NDArray[np.int64],
    row: int,
    position: int,
    word: np.uint64,
) -> tuple[int, int, np.uint64, int]:
    """Go on from a position, with the hash of the word so far, until the end or a character that the table lacks.

    Returns the row, position and word to go on from, and that character's code point, or 0.
    """
    count = max(bounds[row], bounds[row + 1])
    while row < len(offsets) - 1:
        start = offsets[row]
        end = offsets[row + 1]
        while position < end:
            byte = data[np.uint64(position)]
            if byte < 0x80:
                # Word ends cannot be predicted, so there is no branch: always store, and advance only at an end.
                term = ascii_terms[byte]
                values[np.uint64(count)] = word
                ends[np.uint64(count)] = position - start
                count += (term == _ZERO) & (word != _ZERO)
                word = (word * BASE + term) & (_ZERO - np.uint64(term != _ZERO))
                position += 1
                continue

            point, size = decode_character(data, position)
            kind = characters[point, _KIND]
            if kind == _UNKNOWN:
                bounds[row + 1] = count
                return row, position, word, point
            position += size
            if kind == _VOICING and word == _ZERO and count > bounds[row]:
                values[count - 1] = values[count - 1] * BASE + characters[point, _TERM]
                continue
            if kind in (_LETTER, _VOICING):
                word = word * characters[point, _FACTOR] + characters[point, _TERM]
                continue
            values[count] = word
            ends[count] = position - size - start
            count += word != _ZERO
            word = _ZERO
            if kind == _ALONE:
                values[count] = characters[point, _TERM]
                ends[count] = position - start
                count += 1

        values[count] = word
        ends[count] = position - start
        count += word != _ZERO
        word = _ZERO
        row += 1
        bounds[row] = count
    return row, position, word, 0


@kernel
def scramble(value: np.uint64) -> np.uint64:
    """A one-to-one mix, after which each bit depends on all the others."""
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(32))


@kernel
def _scramble_all(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    scrambled = np.empty_like(values)
    for index in range(len(values)):
        scrambled[index] = scramble(values[index])
    return scrambled
