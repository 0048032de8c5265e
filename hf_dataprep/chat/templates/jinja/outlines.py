"""The quick way to find the answers of a chat that is only texts.

Most templates put the same things around any texts. So the answers are found once for each order of roles, in a chat
of stand-in words. A real chat that renders as that outline around its own texts has its answers there too.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hf_dataprep.chat.model import Turn, Unusable
from hf_dataprep.chat.templates.jinja.answers import AnswerSpans, find_answers
from hf_dataprep.chat.templates.jinja.rendering import Message, Renderer, Span
from hf_dataprep.chat.templates.jinja.stops import Stops

_STAND_IN = re.compile(r"zqtext(\d+)z")


class _Point(NamedTuple):
    """A position within one of the fixed stretches."""

    stretch: int
    offset: int


@dataclass(frozen=True)
class Outline:
    fixed: list[str]  # the template's own text: before each of the texts, and after the last
    message_numbers: list[int]  # of the texts, as they are shown
    answers: list[list[tuple[_Point, _Point]]]

    def answers_in(self, text: str, turns: Sequence[Turn]) -> AnswerSpans | None:
        """None if the template did anything more to this chat than trim its texts."""
        if not text.startswith(self.fixed[0]):
            return None
        stretch_starts = [0]
        position = len(self.fixed[0])
        for number, following in zip(self.message_numbers, self.fixed[1:], strict=True):
            own = turns[number].text
            if not (text.startswith(own, position) and text.startswith(following, position + len(own))):
                own = own.strip()
                if not (text.startswith(own, position) and text.startswith(following, position + len(own))):
                    return None
            stretch_starts.append(position + len(own))
            position += len(own) + len(following)
        if position != len(text):
            return None
        return [
            [
                Span(stretch_starts[start.stretch] + start.offset, stretch_starts[end.stretch] + end.offset)
                for start, end in spans
            ]
            for spans in self.answers
        ]


def draw_outline(
    renderer: Renderer, turns: Sequence[Turn], messages: Sequence[Message], stops: Stops
) -> Outline | None:
    """For chats with the roles of this one, whose messages have only a role and a text."""
    stand_ins = [message | {"content": _stand_in(number, message)} for number, message in enumerate(messages)]
    try:
        text = renderer.text(stand_ins)
        answers = find_answers(renderer, turns, stand_ins, text, stops)
    except Unusable:
        return None

    found = list(_STAND_IN.finditer(text))
    stretch_starts = [0, *(word.end() for word in found)]
    fixed = _STAND_IN.split(text)[::2]

    def point(position: int) -> _Point:
        stretch = bisect_right(stretch_starts, position) - 1
        return _Point(stretch, position - stretch_starts[stretch])

    points = [[(point(span.start), point(span.end)) for span in spans] for spans in answers]
    return Outline(fixed, [int(word[1]) for word in found], points)


def _stand_in(number: int, message: Message) -> object:
    word = f"zqtext{number}z"
    return word if isinstance(message["content"], str) else [{"type": "text", "text": word}]
