"""What a word is. The kernel's character table is derived from the same patterns."""

from functools import cache

import numpy as np
import regex

from .errors import DataprepError

SPLITTERS = ("default", "wordpunct", "word_tokenize")

# Written without spaces, so each character counts as a word. U+30FC, the kana length mark, is in no script.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PATTERNS = {
    "default": regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|[^\w\s{_UNSPACED}]+"),
    "wordpunct": regex.compile(r"\w+|[^\w\s]+"),
}
_PERSIAN_FORMS = {"\u064a": "\u06cc", "\u0649": "\u06cc", "\u0643": "\u06a9"}  # yeh, dotless yeh, kaf

SPACE, LETTER, PUNCTUATION, ALONE = range(4)
RESIZED = 0xFFFFFF  # in place of a lower case that has another size in UTF-8, or that depends on the context


def _normalize(text: str, splitter: str) -> str:
    text = text.lower()
    if splitter == "default":
        for arabic, persian in _PERSIAN_FORMS.items():
            text = text.replace(arabic, persian)
    return text


def split_text(text: str, splitter: str) -> list[str]:
    text = _normalize(text, splitter)
    return _word_tokenize(text) if splitter == "word_tokenize" else _PATTERNS[splitter].findall(text)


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
def character_table(splitter: str) -> np.ndarray:
    """For each code point: its normalised code point, with that one's class in the top byte."""
    points = np.arange(0x110000, dtype="<u4")
    points[0x130] = ord("i")  # İ lowers to two characters
    text = _normalize(points.tobytes().decode("utf-32-le", "surrogatepass"), splitter)
    classes = np.full(len(text), PUNCTUATION, np.uint32)
    rules = [(r"\w+", LETTER), (r"\s+", SPACE)] + [(f"[{_UNSPACED}]+", ALONE)] * (splitter == "default")
    for pattern, character_class in rules:
        for match in regex.finditer(pattern, text):
            classes[match.start() : match.end()] = character_class
    lowered, sizes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").copy(), [0x80, 0x800, 0x10000]
    changed = np.flatnonzero(lowered != points)
    is_resized = np.searchsorted(sizes, changed, "right") != np.searchsorted(sizes, lowered[changed], "right")
    lowered[[*changed[is_resized], ord("İ"), ord("Σ")]] = RESIZED
    return lowered | (classes << 24)
