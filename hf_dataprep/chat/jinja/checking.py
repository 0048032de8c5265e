"""Checks each chat's labels, and where each span starts and ends, by other means than found them.

A fault is a bad row, and what the template left out is counted.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

from hf_dataprep.chat.jinja.answers import (
    MARKUP,
    UNIT,
    AnswerSpans,
    ends_in_stop,
    is_learned_whole,
    is_word_or_tag,
    shared_length,
)
from hf_dataprep.chat.jinja.probing import Forms, Stops, reasoning_of
from hf_dataprep.chat.jinja.rendering import Message, Rendered, Renderer, Span
from hf_dataprep.chat.messages import ASSISTANT, SYSTEM, TOOL, USER, Chat, Turn, Unusable, parse_if_json

_FIX = "Correct the chat template, or put {% generation %} tags around its answers."
_BREAK = "\0"  # between spans, so that no text seems to run from one into the next

TOOLS_DROPPED = "tools dropped, as the template has no place for them"
_REASONING_DROPPED = "reasoning dropped, as the template has no place for it"
_DROPPED = {
    SYSTEM: "system text dropped by the template",
    USER: "user's text dropped by the template",
    TOOL: "tool result dropped by the template",
}

_LAST_WORD = "zqlast"
_ENDING_LENGTH = 2000  # characters of a prompt


class _Halves(NamedTuple):
    """A rendered chat, cut by its labels."""

    chat: Chat
    hide: Callable[[str], str]  # what was done to users' text before rendering
    is_tagged: bool
    learned: str
    unlearned: list[str]  # before each learned span, and after the last
    context: str  # all of those

    def all_text_of(self, turns: Sequence[Turn]) -> str:
        texts = [text for turn in turns for text in (turn.text, reasoning_of(turn), *map(str, turn.calls))]
        return self.hide(_BREAK.join(texts))


def check_labels(chat: Chat, rendered: Rendered, stops: Stops, hide: Callable[[str], str], is_tagged: bool) -> None:
    """Cut the text into what is learned and what is not, and look for every message. It uses no prompt or anchor.

    With `is_tagged`, generation tags gave the spans. Those may leave out part of an answer on purpose.
    """
    text, spans = rendered
    bounds = [0, *chain.from_iterable(spans), len(text)]
    if bounds != sorted(bounds):
        raise Unusable("wrong labels", f"The answers overlap, or are out of order. {_FIX}")
    pieces = [text[start:end] for start, end in pairwise(bounds)]
    unlearned = pieces[::2]
    halves = _Halves(chat, hide, is_tagged, _BREAK.join(pieces[1::2]), unlearned, _BREAK.join(unlearned))

    context_texts = _check_context_is_not_learned(halves)
    for turn in chat.turns:
        if turn.role == ASSISTANT:
            _check_answer(turn, halves)
    _check_stops(rendered, halves, stops, context_texts)
    if chat.tools and not all(hide(tool.name) in text for tool in chat.tools):
        chat.notes.add(TOOLS_DROPPED)


def _count(text: str, within: str, enough: int = 1) -> int:
    """How often a text is shown, as it is or as a JSON string. It stops counting at `enough`."""
    if enough == 1 and text in within:
        return 1
    spellings = {text, json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1]}
    return min(enough, sum(map(within.count, spellings)))


def _texts(turn: Turn, halves: _Halves) -> list[str]:
    if isinstance(turn.content, str):
        return [halves.hide(text)] if (text := turn.content.strip()) else []
    texts = (part.text.strip() for part in turn.parts if part.kind != "reasoning")
    return [halves.hide(text) for text in texts if text]


def _stretches_of(text: str) -> list[str]:
    """A template may take a text apart at its markup, as at </think>."""
    return [stretch.strip() for stretch in MARKUP.split(text) if stretch.strip()]


def _check_context_is_not_learned(halves: _Halves) -> list[str]:
    """Returns the system, user and tool texts."""
    seen: dict[str, int] = {}
    for number, turn in enumerate(halves.chat.turns, start=1):
        if turn.role == ASSISTANT:
            continue
        for text in _texts(turn, halves):
            seen[text] = seen.get(text, 0) + 1  # two turns may say the same
            if _count(text, halves.context, seen[text]) == seen[text]:
                continue
            answers = halves.all_text_of([one for one in halves.chat.turns if one.role == ASSISTANT])
            if _count(text, halves.learned, 1 << 30) > _count(text, answers, 1 << 30):
                raise Unusable("wrong labels", f"Turn {number} is not an answer, but would be learned. {_FIX}")
            is_only_rearranged = seen[text] == 1 and all(_count(one, halves.context) for one in _stretches_of(text))
            if not is_only_rearranged:
                halves.chat.notes.add(_DROPPED[turn.role])
    return list(seen)


def _check_answer(answer: Turn, halves: _Halves) -> None:
    is_learned = is_learned_whole(answer)
    shown = halves.learned if is_learned else halves.context
    notes = halves.chat.notes

    def is_shown(text: str) -> bool:
        if _count(text, shown):
            return True
        others = halves.all_text_of([turn for turn in halves.chat.turns if turn is not answer])
        other_half = halves.context if is_learned else halves.learned
        if _count(text, other_half, 1 << 30) > _count(text, others, 1 << 30):
            if is_learned and halves.is_tagged:
                notes.add("text of an answer not learned, as the generation tags leave it out")
                return True
            fault = "would not be learned" if is_learned else "is marked as not to be learned, but would be"
            raise Unusable("wrong labels", f"An answer that the template shows {fault}. {_FIX}")
        return False

    shows_something = False
    for text in _texts(answer, halves):
        found = [True] if _count(text, shown) else list(map(is_shown, _stretches_of(text)))
        shows_something |= any(found) or not found
        if not all(found):
            is_reasoning = found[-1] and "think" in "".join(MARKUP.findall(text))
            notes.add(_REASONING_DROPPED if is_reasoning else "answer's text dropped by the template")

    reasoning = halves.hide(reasoning_of(answer).strip())
    if reasoning and is_shown(reasoning):
        shows_something = True
    elif reasoning:
        notes.add(_REASONING_DROPPED)

    if answer.calls:
        _check_calls(answer, shown, halves, is_shown)
    elif is_learned and not shows_something and (answer.text.strip() or reasoning):
        raise Unusable("empty answer", "The chat template shows nothing of an answer.")


def _check_calls(answer: Turn, shown: str, halves: _Halves, is_shown: Callable[[str], bool]) -> None:
    if halves.hide(answer.calls[0].name) not in shown:
        raise Unusable("tool calls without a template", "This chat template does not show tool calls.")
    # A dropped call may have the name of one that is shown, so its arguments are looked for as well.
    for call in answer.calls[1:]:
        # A value that the tools' own descriptions hold, as one of an enum, shows nothing by being in the context.
        values = _plain_values(call.arguments)
        found = [value in shown or (value not in str(halves.chat.tools) and is_shown(value)) for value in values]
        if not all(found) or halves.hide(call.name) not in shown:
            halves.chat.notes.add("tool call dropped by the template")


def _plain_values(arguments: object) -> list[str]:
    """Those values that every way of writing arguments spells alike."""
    parsed = parse_if_json(arguments)
    values = parsed.values() if isinstance(parsed, dict) else []
    words = [str(value) for value in values if isinstance(value, str) or type(value) is int]
    return [word for word in words if word.replace(" ", "").isalnum() and word.isascii()]


def _check_stops(rendered: Rendered, halves: _Halves, stops: Stops, context_texts: Sequence[str]) -> None:
    for number, span in enumerate(rendered.spans):
        if ends_in_stop(rendered.text, span, stops):
            continue
        gap = halves.unlearned[number + 1]
        is_last = number == len(rendered.spans) - 1
        goes_on = not is_last and not any(text in gap for text in context_texts)
        if goes_on and (halves.is_tagged or not stops.pattern(has_calls=False).search(gap)):
            continue
        # A token right after the answer is a stop that the small trial chats did not show.
        if (stops.is_between_turns and stops.after_text) or stops.any_token.match(gap.lstrip()):
            raise Unusable("wrong labels", f"An answer would not end in a token that stops generation. {_FIX}")
        halves.chat.notes.add("an answer has no stop token, as the template has none between turns")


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
    """Checks where each answer's span starts and ends, by reading outwards from the span. It uses no anchor or outline.

        …<|end|><|start|>assistant⏎<think></think>Hello<|end|>⏎<|start|>user…
                         └─ seam ─┘└─── lead ────┘     └ tail ┘

    The seam must be the end of the answer's prompt, or as much of that as the chat shows: the lead holds no more of it.
    The tail must end at its first stop, and open no other turn.
    """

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
                raise Unusable("wrong labels", f"Turn {number + 1} would not be learned from its prompt's end. {_FIX}")
            if not self._ends_rightly(number, spans[0]):
                raise Unusable("wrong labels", f"Turn {number + 1} would be learned past its end. {_FIX}")

    def _starts_rightly(self, number: int, span: Span) -> bool:
        if number == 0 or span.start == 0:
            return True  # no prompt comes before it
        for ending in self.usual_endings:
            if self._follows(ending, number, span):
                return True
        prompt = self.renderer.prompt(self.messages[:number])
        # No seam lies before the last turn's own words, and one there could match by chance.
        places = [prompt.rfind(text) for text in _message_texts(self.messages[number - 1])]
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
        pieces = [piece for text in _message_texts(message) for piece in (text, *_stretches_of(text))]
        pieces += _call_names(message)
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
        # Whether it may lack a stop is for `check_labels` to say.
        return has_calls or not self.text[tail_start : span.end].strip()

    def _end_of_words(self, number: int, span: Span) -> int | None:
        """After the answer's last text and its last call's name, or None if those are not shown as they are."""
        message = self.messages[number]
        ends = []
        for piece in _message_texts(message)[-1:] + _call_names(message)[-1:]:
            place = self.text.rfind(piece, span.start, span.end)
            if place < 0:
                return None
            ends.append(place + len(piece))
        return max(ends, default=None)


def _message_texts(message: Message) -> list[str]:
    """Its reasoning and its content, in that order."""
    content = message.get("content")
    parts = [part["text"] for part in content] if isinstance(content, list) else [content]
    texts = (text.strip() for text in (message.get("reasoning_content"), *parts) if isinstance(text, str))
    return [text for text in texts if text]


def _call_names(message: Message) -> list[str]:
    calls = cast(list[dict[str, Any]], message.get("tool_calls", []))
    return [call["function"]["name"] for call in calls]
