"""What a card can tell of an artifact's subject: its languages, and some words that are typical of it."""

from collections.abc import Iterable
from itertools import islice

import regex

ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh"}  # where CLD2's differ
REFUSED_BY_CLD2 = regex.compile(r"[\p{Cc}\p{Noncharacter_Code_Point}]")

WORDS_TO_DETECT_BY = 300

_LEAST_PERCENT = 20
_EXAMPLE_WORDS = 6
_WORD = regex.compile(r" ?[\p{L}\p{M}\u200c]+")
_LONG_WORD_BYTES = 8  # shorter ones are mostly common to every subject


def detect_languages(text: str) -> list[str]:
    """ISO 639-1 codes. There are none where `pycld2` is absent, or is in doubt."""
    try:
        import pycld2
    except ImportError:
        return []
    is_reliable, _, found = pycld2.detect(REFUSED_BY_CLD2.sub(" ", text), isPlainText=True)
    codes = [ISO_CODES.get(code, code) for _, code, percent, _ in found if is_reliable and percent >= _LEAST_PERCENT]
    return [code for code in codes if len(code) == 2 and code not in ("un", "xx")]


def typical_words(candidates: Iterable[str], count: int = _EXAMPLE_WORDS) -> str:
    """A line of the first long words among tokens or words, which come with the commonest first."""
    words = [word for word in islice(candidates, 5000) if _WORD.fullmatch(word)]
    long_words = [word for word in words if len(word.encode()) >= _LONG_WORD_BYTES]
    whole_words = [word for word in long_words if word.startswith(" ")]
    chosen = next((some for some in (whole_words, long_words) if len(some) >= _EXAMPLE_WORDS), words[::-1])
    return " ".join(islice(dict.fromkeys(word.strip() for word in chosen), count))
