"""Checks each chat's labels, by other means than found them: it cuts the text in two, and looks for every message.

It knows nothing of prompts or anchors, and `bounds` checks the two ends of each span. A fault is a bad row, and
what the template left out is counted.
"""

import json
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from hf_dataprep.chat.model import ASSISTANT, SYSTEM, TOOL, USER, Chat, Turn, Unusable
from hf_dataprep.chat.reading.values import parse_if_json
from hf_dataprep.chat.templates.jinja.anchors import MARKUP
from hf_dataprep.chat.templates.jinja.labels import ends_in_stop, is_learned_whole
from hf_dataprep.chat.templates.jinja.messages import reasoning_of
from hf_dataprep.chat.templates.jinja.rendering import Rendered
from hf_dataprep.chat.templates.jinja.stops import Stops

FIX = "Correct the chat template, or put {% generation %} tags around its answers."
_BREAK = "\0"  # between spans, so that no text seems to run from one into the next

REASONING_DROPPED = "reasoning dropped, as the template has no place for it"
_DROPPED = {
    SYSTEM: "system text dropped by the template",
    USER: "user's text dropped by the template",
    TOOL: "tool result dropped by the template",
}


@dataclass(frozen=True)
class _Halves:
    """A rendered chat, cut by its labels."""

    chat: Chat
    hide: Callable[[str], str]  # what was done to users' text before rendering
    is_tagged: bool
    learned: str
    unlearned: list[str]  # before each learned span, and after the last

    @cached_property
    def context(self) -> str:
        return _BREAK.join(self.unlearned)

    def all_text_of(self, turns: Sequence[Turn]) -> str:
        texts = [text for turn in turns for text in (turn.text, reasoning_of(turn), *map(str, turn.calls))]
        return self.hide(_BREAK.join(texts))


def check_labels(chat: Chat, rendered: Rendered, stops: Stops, hide: Callable[[str], str], is_tagged: bool) -> None:
    """With `is_tagged`, generation tags gave the spans. Those may leave out part of an answer on purpose."""
    text, spans = rendered
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), len(text)]
    if any(span.start > span.end for span in spans) or any(map(operator.gt, starts, ends)):
        raise Unusable("wrong labels", f"The answers overlap, or are out of order. {FIX}")
    unlearned = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    halves = _Halves(chat, hide, is_tagged, _BREAK.join(text[start:end] for start, end in spans), unlearned)

    context_texts = _check_context_is_not_learned(halves)
    for turn in chat.turns:
        if turn.role == ASSISTANT:
            _check_answer(turn, halves)
    _check_stops(rendered, halves, stops, context_texts)
    if chat.tools and not all(hide(tool.name) in text for tool in chat.tools):
        chat.notes.add("tools dropped, as the template has no place for them")


def _count(text: str, within: str, enough: int = 1) -> int:
    """How often a text is shown, as it is or as a JSON string. It stops counting at `enough`."""
    if enough == 1 and text in within:
        return 1
    spellings = {text, json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1]}
    return min(enough, sum(map(within.count, spellings)))


def _texts(turn: Turn, halves: _Halves) -> list[str]:
    texts = (part.text.strip() for part in turn.parts if part.kind != "reasoning")
    return [halves.hide(text) for text in texts if text]


def stretches_of(text: str) -> list[str]:
    """A template may take a text apart at its markup, as at </think>."""
    return [stretch.strip() for stretch in MARKUP.split(text) if stretch.strip()]


def _check_context_is_not_learned(halves: _Halves) -> list[str]:
    """Returns the system, user and tool texts."""
    seen: Counter[str] = Counter()
    for number, turn in enumerate(halves.chat.turns, start=1):
        if turn.role == ASSISTANT:
            continue
        for text in _texts(turn, halves):
            seen[text] += 1  # two turns may say the same
            if _count(text, halves.context, seen[text]) == seen[text]:
                continue
            answers = halves.all_text_of([one for one in halves.chat.turns if one.role == ASSISTANT])
            if _count(text, halves.learned, 1 << 30) > _count(text, answers, 1 << 30):
                raise Unusable("wrong labels", f"Turn {number} is not an answer, but would be learned. {FIX}")
            is_only_rearranged = seen[text] == 1 and all(_count(one, halves.context) for one in stretches_of(text))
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
            raise Unusable("wrong labels", f"An answer that the template shows {fault}. {FIX}")
        return False

    shows_something = False
    for text in _texts(answer, halves):
        found = [True] if _count(text, shown) else list(map(is_shown, stretches_of(text)))
        shows_something |= any(found) or not found
        if not all(found):
            is_reasoning = found[-1] and "think" in "".join(MARKUP.findall(text))
            notes.add(REASONING_DROPPED if is_reasoning else "answer's text dropped by the template")

    reasoning = halves.hide(reasoning_of(answer).strip())
    if reasoning and is_shown(reasoning):
        shows_something = True
    elif reasoning:
        notes.add(REASONING_DROPPED)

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
            raise Unusable("wrong labels", f"An answer would not end in a token that stops generation. {FIX}")
        halves.chat.notes.add("an answer has no stop token, as the template has none between turns")
