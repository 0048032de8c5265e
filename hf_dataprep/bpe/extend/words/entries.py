"""What a word list holds, whatever it was read from."""

import re
from collections.abc import Sequence
from typing import NamedTuple

WORD_TITLE = re.compile(r"(?:word|token|term)s?", re.IGNORECASE)
FREQUENCY_TITLE = re.compile(r"freq\w*|\w*counts?|weights?|occurrences|n|词频|频率|频次|تعداد|فراوانی", re.IGNORECASE)


class RawEntry(NamedTuple):
    """An entry as it was given, before any check."""

    word: object
    frequency: str  # empty if none was given
    place: str  # such as "line 3" or "entry 3"


class Entry(NamedTuple):
    word: str
    frequency: int
    place: str
    fault: str | None = None  # why a bad entry is left out


class Columns(NamedTuple):
    """The positions of a table's columns."""

    word: int
    frequency: int | None


def find_columns(titles: Sequence[str]) -> Columns | None:
    """Where the words and their frequencies are, or None if no title shows the words."""
    word = _first_match(WORD_TITLE, titles)
    if word is None:
        return None
    return Columns(word, _first_match(FREQUENCY_TITLE, titles))


def _first_match(pattern: re.Pattern[str], titles: Sequence[str]) -> int | None:
    for position, title in enumerate(titles):
        if pattern.fullmatch(title.strip()):
            return position
    return None
