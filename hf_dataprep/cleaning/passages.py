"""Cutting a text into passages.

Each place has a cost, which is the sum for the spans that a cut there would divide. A passage ends where that is
lowest, and among those places at the best kind of ending, nearest to an even length. A block that fits in a passage
is therefore never divided, and one that does not is divided between the blocks inside it.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from hf_dataprep.cleaning.outlines import Span, Syntax, find_spans

# Where to cut, from the best place to the worst: after a paragraph, a line, a sentence or a word.
_ENDS = [re.compile(end) for end in [r"\n(?:[ \t\r]*\n)+", r"\n", r"[.!?؟।][\"'”’)]*\s+|[。！？]", r"\s+"]]

# Each outweighs any likely number of those before it.
_LONG_BLOCK_COST = 1  # it must be divided somewhere
_LEAD_COST = 1 << 10
_BLOCK_COST = 1 << 20
_HEADING_COST = 1 << 30  # where a block fits only without its heading, that would be left as a passage by itself


class _Stretch(NamedTuple):
    """Places that cost the same, from `first` to `last` inclusive."""

    cost: int
    first: int
    last: int


class _Costs:
    def __init__(self, spans: Iterable[Span], most_characters: int) -> None:
        changes: defaultdict[int, int] = defaultdict(int, {0: 0})
        for start, end, role in spans:
            if role == "block":
                cost = _BLOCK_COST if end - start <= most_characters else _LONG_BLOCK_COST
            else:
                cost = _HEADING_COST if role == "heading" else _LEAD_COST
            changes[start + 1] += cost
            changes[end] -= cost
        self._firsts = sorted(changes)
        self._costs = list(accumulate(changes[place] for place in self._firsts))

    def cheapest(self, first: int, last: int) -> list[_Stretch]:
        low, high = bisect_right(self._firsts, first), bisect_right(self._firsts, last)
        costs = self._costs[low - 1 : high]
        bounds = [first, *self._firsts[low:high], last + 1]
        least = min(costs)
        return [
            _Stretch(cost, bounds[index], bounds[index + 1] - 1) for index, cost in enumerate(costs) if cost == least
        ]


def cut_passages(text: str, most_characters: int, syntax: Syntax = "plain") -> list[str]:
    """Passages of about equal length, which joined together are the text."""
    if len(text) <= most_characters:
        return [text]
    costs = _Costs(find_spans(text, syntax), most_characters)
    least_length = most_characters // 4
    passages = []
    start = 0
    while len(text) - start > most_characters:
        remaining = len(text) - start
        even_length = remaining // math.ceil(remaining / most_characters)
        first = start + least_length
        last = min(start + most_characters, len(text) - least_length)
        stretches = costs.cheapest(first, last)
        if stretches[0].cost >= _BLOCK_COST:  # a short passage is better than a divided block
            anywhere = costs.cheapest(start + 1, start + most_characters)
            if anywhere[0].cost // _BLOCK_COST < stretches[0].cost // _BLOCK_COST:
                stretches = anywhere
                first, last = start, start + most_characters
        end = _best_end(text, first, last, stretches, ideal=start + even_length)
        passages.append(text[start:end])
        start = end
    return [*passages, text[start:]]


def _best_end(text: str, first: int, last: int, stretches: list[_Stretch], ideal: int) -> int:
    firsts = [stretch.first for stretch in stretches]
    for pattern in _ENDS:
        ends = [match.end() for match in pattern.finditer(text, first, last)]
        if stretches[0][1:] != (first, last):
            ends = [end for end in ends if firsts[0] <= end <= stretches[bisect_right(firsts, end) - 1].last]
        if ends:
            return min(ends, key=lambda end: abs(end - ideal))
    nearest = (min(max(ideal, stretch.first), stretch.last) for stretch in stretches)
    return min(nearest, key=lambda end: abs(end - ideal))
