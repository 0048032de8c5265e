"""What a word is. The kernel's table of characters is derived from the same rules."""

from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

from .errors import DataprepError
from .settings import Splitter

# These scripts are written without spaces, so each character counts as a word.
# U+30FC, the kana length mark, belongs to no script.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PATTERNS = {
    "default": regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[^\w\s{_UNSPACED}]+"),
    "wordpunct": regex.compile(r"\w+|[^\w\s]+"),
}
_PERSIAN_FORMS = {"\u064a": "\u06cc", "\u0649": "\u06cc", "\u0643": "\u06a9"}  # yeh, dotless yeh, kaf

# The kinds of character. A run of letters is a word, and so is a run of punctuation.
SPACE = 0b00
LETTER = 0b01
PUNCTUATION = 0b10
ALONE = LETTER | PUNCTUATION  # a word by itself

# An entry of `character_table` is a kind in the top byte, and a code point below it.
KIND_SHIFT = 24
POINT_MASK = 0xFFFFFF
NEEDS_PYTHON = 0xFFFFFF  # stands for a lower case that has another size in UTF-8, or that depends on the context
_ASSIGNED_RANGES = [(0, 0x40000), (0xE0000, 0xE1000)]  # Unicode's first four planes, and its variation selectors


def split_text(text: str, splitter: Splitter) -> list[str]:
    """Lower a text and split it into words."""
    text = _normalize(text, splitter)
    if splitter == "word_tokenize":
        return _word_tokenize(text)
    return _PATTERNS[splitter].findall(text)


def _normalize(text: str, splitter: Splitter) -> str:
    text = text.lower()
    if splitter == "default":
        for arabic, persian in _PERSIAN_FORMS.items():
            text = text.replace(arabic, persian)
    return text


def _word_tokenize(text: str) -> list[str]:
    try:
        from nltk import word_tokenize

        return list(word_tokenize(text))
    except (ImportError, LookupError):
        raise DataprepError(
            "The word_tokenize splitter needs nltk and its sentence model. "
            "Run: pip install nltk && python -m nltk.downloader punkt_tab"
        ) from None


@cache
def character_table(splitter: Splitter) -> NDArray[np.uint32]:
    """For each code point, the code point that it is normalised to, and the kind of that one."""
    # Unassigned and private characters stay as they are, and count as punctuation.
    table = np.arange(0x110000, dtype=np.uint32)
    table |= PUNCTUATION << KIND_SHIFT
    points = np.concatenate([np.arange(start, end, dtype="<u4") for start, end in _ASSIGNED_RANGES])
    table[points] = _entries(points.copy(), splitter)
    return table


def _entries(points: NDArray[np.uint32], splitter: Splitter) -> NDArray[np.uint32]:
    """One text that holds all these characters is lowered and classified in a few calls. They start from U+0000."""
    points[ord("İ")] = ord("i")  # it lowers to two characters, which would shift all the rest
    every_character = points.tobytes().decode("utf-32-le", "surrogatepass")
    normalized = _normalize(every_character, splitter)
    lowered = np.frombuffer(normalized.encode("utf-32-le", "surrogatepass"), "<u4").copy()

    changed = np.flatnonzero(lowered != points)
    resized = changed[_utf8_sizes(points[changed]) != _utf8_sizes(lowered[changed])]
    lowered[resized] = NEEDS_PYTHON
    lowered[ord("İ")] = NEEDS_PYTHON
    lowered[ord("Σ")] = NEEDS_PYTHON  # it is ς at the end of a word, and σ elsewhere
    return lowered | (_kinds(normalized, splitter) << KIND_SHIFT)


def _utf8_sizes(points: NDArray[np.uint32]) -> NDArray[np.intp]:
    return 1 + np.searchsorted([0x80, 0x800, 0x10000], points, side="right")


def _kinds(text: str, splitter: Splitter) -> NDArray[np.uint32]:
    """The kind of each character of `text`."""
    rules = {r"\w+": LETTER, r"\s+": SPACE}
    if splitter == "default":
        rules[f"[{_UNSPACED}]+"] = ALONE  # last, so that it overrules the others
    kinds = np.full(len(text), PUNCTUATION, np.uint32)
    for pattern, kind in rules.items():
        for match in regex.finditer(pattern, text):
            kinds[match.start() : match.end()] = kind
    return kinds
