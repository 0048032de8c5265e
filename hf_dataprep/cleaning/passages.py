"""Cuts a long text into passages."""

import math
import re

# Where to cut, from the best place to the worst: after a paragraph, a line, a sentence or a word.
_ENDS = [re.compile(end) for end in [r"\n(?:[ \t\r]*\n)+", r"\n", r"[.!?؟।][\"'”’)]*\s+|[。！？]", r"\s+"]]


def cut_passages(text: str, most_characters: int) -> list[str]:
    """Passages of about equal length, which joined together are the text."""
    passages = []
    start = 0
    while len(text) - start > most_characters:
        remaining = len(text) - start
        even_length = remaining // math.ceil(remaining / most_characters)
        least_length = most_characters // 4
        first = start + least_length
        last = min(start + most_characters, len(text) - least_length)
        end = _best_end(text, first, last, ideal=start + even_length)
        passages.append(text[start:end])
        start = end
    return [*passages, text[start:]]


def _best_end(text: str, first: int, last: int, ideal: int) -> int:
    for pattern in _ENDS:
        ends = [match.end() for match in pattern.finditer(text, first, last)]
        if ends:
            return min(ends, key=lambda end: abs(end - ideal))
    return ideal
