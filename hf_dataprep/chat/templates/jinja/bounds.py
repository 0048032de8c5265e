"""Checks where each answer's span starts and ends, by reading outwards from the span. It uses no anchor or outline.

    …<|end|><|start|>assistant⏎<think></think>Hello<|end|>⏎<|start|>user…
                     └─ seam ─┘└─── lead ────┘     └ tail ┘

The seam must be the end of the answer's prompt, or as much of that as the chat shows: the lead holds no more of it. The
tail must end at its first stop, and open no other turn.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, cast

from hf_dataprep.chat.model import ASSISTANT, USER, Turn, Unusable
from hf_dataprep.chat.templates.jinja.anchors import UNIT, is_word_or_tag, shared_length
from hf_dataprep.chat.templates.jinja.answers import AnswerSpans
from hf_dataprep.chat.templates.jinja.checking import FIX, stretches_of
from hf_dataprep.chat.templates.jinja.forms import Forms
from hf_dataprep.chat.templates.jinja.rendering import Message, Renderer, Span
from hf_dataprep.chat.templates.jinja.stops import Stops

_LAST_WORD = "zqlast"
_ENDING_LENGTH = 2000  # characters of a prompt


class _Seam(NamedTuple):
    """A place in a prompt at which a chat may leave it."""

    before: str  # its last word or tag, or punctuation with what precedes that; and any white space after it
    after: list[str]  # the rest of the prompt, in units


class PromptEnding(NamedTuple):
    text: str
    seams: list[_Seam]  # from the end backwards


def usual_endings(plain: Renderer, with_tools: Renderer, forms: Forms) -> list[PromptEnding]:
    """How a prompt ends after a user's turn, and after a tool's result. They spare most chats a rendering."""
    after_a_user = [forms.message(USER, _LAST_WORD)]
    after_a_result = [forms.message(USER, "A question."), *forms.call_and_result(_LAST_WORD)]
    endings = []
    for renderer, messages in ((plain, after_a_user), (with_tools, after_a_result)):
        with suppress(Unusable):
            _, word, ending = renderer.prompt(messages).rpartition(_LAST_WORD)
            if word and ending.strip():
                endings.append(_ending_of(ending))
    return endings


def _ending_of(prompt: str) -> PromptEnding:
    text = prompt[-_ENDING_LENGTH:]
    units = UNIT.findall(text)
    seams = []
    before = ""
    for count, (previous, unit) in enumerate(pairwise(["", *units]), start=1):
        if unit.isspace():
            before += unit
        else:
            before = unit if is_word_or_tag(unit) else previous + unit
        if not before.isspace():
            seams.append(_Seam(before, units[count:]))
    return PromptEnding(text, seams[::-1])


@dataclass(slots=True)
class BoundsCheck:
    renderer: Renderer
    turns: Sequence[Turn]
    messages: Sequence[Message]
    text: str
    stops: Stops
    usual_endings: list[PromptEnding]

    def run(self, answer_spans: AnswerSpans) -> None:
        numbers = [number for number, turn in enumerate(self.turns) if turn.role == ASSISTANT]
        for number, spans in zip(numbers, answer_spans, strict=True):
            if self.turns[number].weight == 0 or not spans:
                continue
            if not self._starts_rightly(number, spans[0]):
                raise Unusable("wrong labels", f"Turn {number + 1} would not be learned from its prompt's end. {FIX}")
            if not self._ends_rightly(number, spans[0]):
                raise Unusable("wrong labels", f"Turn {number + 1} would be learned past its end. {FIX}")

    def _starts_rightly(self, number: int, span: Span) -> bool:
        if number == 0 or span.start == 0:
            return True  # no prompt comes before it
        if any(self._follows(ending, number, span) for ending in self.usual_endings):
            return True
        prompt = self.renderer.prompt(self.messages[:number])
        # No seam lies before the last turn's own words, and one there could match by chance.
        places = [prompt.rfind(text) for text in _texts(self.messages[number - 1])]
        own_ending = _ending_of(prompt[max([0, *places]) :])
        return not own_ending.seams or self._follows(own_ending, number, span)

    def _follows(self, ending: PromptEnding, number: int, span: Span) -> bool:
        if self.text.endswith(ending.text, 0, span.start):
            return True
        for before, after in ending.seams:
            if not self.text.endswith(before, 0, span.start):
                continue
            if not after:
                return not self._is_more_alike_later(ending.text, number, span)
            lead = self._lead(number, span)
            units = UNIT.findall(lead)
            goes_on_alike = units[:1] == after[:1]
            comes_back = ending.seams[0].before in lead or any(unit in units for unit in after if is_word_or_tag(unit))
            return not goes_on_alike and not comes_back
        return False

    def _is_more_alike_later(self, ending: str, number: int, span: Span) -> bool:
        """Every turn's header may end as the prompt does, so the span may have started in an earlier one."""
        before = self.text[max(span.start - len(ending), 0) : span.start]
        alike = shared_length(ending[::-1], before[::-1])
        return ending[-alike - 1 :] in before[-alike:] + self._lead(number, span)

    def _lead(self, number: int, span: Span) -> str:
        """What is learned before the answer's own words: the whole span, if it holds none of them."""
        message = self.messages[number]
        pieces = [piece for text in _texts(message) for piece in (text, *stretches_of(text))] + _call_names(message)
        places = [self.text.find(piece, span.start, span.end) for piece in pieces]
        return self.text[span.start : min((place for place in places if place >= 0), default=span.end)]

    def _ends_rightly(self, number: int, span: Span) -> bool:
        has_calls = bool(self.turns[number].calls)
        stops = self.stops.pattern(has_calls)
        opener = self.stops.turn_opener

        def ends_at_first_stop(start: int) -> bool:
            stop = stops.search(self.text, start, span.end)
            opens_a_turn = opener is not None and self.text.find(opener, start, span.end) >= 0
            return stop is not None and stop.end() == span.end and not opens_a_turn

        if ends_at_first_stop(span.start):
            return True
        # An earlier stop may close just a part of the answer, such as its reasoning.
        tail_start = self._end_of_words(number, span)
        if tail_start is None or ends_at_first_stop(tail_start):
            return True
        if stops.search(self.text, tail_start, span.end):
            return False
        # Whether it may lack a stop is for `checking` to say.
        return has_calls or not self.text[tail_start : span.end].strip()

    def _end_of_words(self, number: int, span: Span) -> int | None:
        """After the answer's last text and its last call's name, or None if those are not shown as they are."""
        message = self.messages[number]
        ends = []
        for piece in _texts(message)[-1:] + _call_names(message)[-1:]:
            place = self.text.rfind(piece, span.start, span.end)
            if place < 0:
                return None
            ends.append(place + len(piece))
        return max(ends, default=None)


def _texts(message: Message) -> list[str]:
    """Its reasoning and its content, in that order."""
    content = message.get("content")
    parts = [part["text"] for part in content] if isinstance(content, list) else [content]
    texts = (text.strip() for text in (message.get("reasoning_content"), *parts) if isinstance(text, str))
    return [text for text in texts if text]


def _call_names(message: Message) -> list[str]:
    calls = cast(list[dict[str, Any]], message.get("tool_calls", []))
    return [call["function"]["name"] for call in calls]
