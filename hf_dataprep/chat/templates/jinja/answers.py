"""Finds what a model must generate for each answer: from the end of its prompt through the token that stops it.

    prompt for the answer     …Hi<|end|><|start|>assistant
    the whole chat            …Hi<|end|><|start|>assistant<|channel|>final<|message|>Hello<|end|><|start|>user…
                               ▲ anchor                   └────────────────── learned ───────────┘

The two are compared from the last anchor that they share, because a template may show earlier turns differently once
more follow. That holds for the turn just before the answer too, so the chat may leave the prompt and come back to it:

    prompt for the answer     …sunny</result><|end|><|start|>assistant⏎<think>⏎
    the whole chat            …sunny</result>⏎<|end|><|start|>assistant⏎It is sunny.<|end|>
                               ├─ alike ────┤ ├─ alike ───────────────┤└───── learned ────┘

The answer starts where the two are alike for the last time before its own words.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hf_dataprep.chat.model import ASSISTANT, Turn
from hf_dataprep.chat.templates.jinja.anchors import (
    MARKUP,
    UNIT,
    Anchor,
    Anchored,
    find_anchors,
    is_word_or_tag,
    shared_length,
    start_of_content,
)
from hf_dataprep.chat.templates.jinja.messages import reasoning_of
from hf_dataprep.chat.templates.jinja.rendering import Message, Renderer, Span
from hf_dataprep.chat.templates.jinja.stops import Stops

# For each answer, its span. It has more if the template shows some of its text after a tool's result.
AnswerSpans = list[list[Span]]


def find_answers(
    renderer: Renderer, turns: Sequence[Turn], messages: Sequence[Message], text: str, stops: Stops
) -> AnswerSpans:
    """`text` is what the messages render as."""
    finder = _Finder(renderer, turns, messages, text, find_anchors(renderer, messages, text), stops)
    numbers = [number for number, turn in enumerate(turns) if turn.role == ASSISTANT]
    answers = []
    earliest = 0
    for number in numbers:
        answers.append(finder.spans_of(number, earliest))
        earliest = max(span.end for span in answers[-1])
    return answers


@dataclass(frozen=True)
class _Finder:
    renderer: Renderer
    turns: Sequence[Turn]
    messages: Sequence[Message]
    text: str
    anchored: Anchored
    stops: Stops

    def spans_of(self, number: int, earliest: int) -> list[Span]:
        own = [anchor for anchor in self.anchored.anchors.values() if anchor.message_number == number]
        start = max(self._end_of_prompt(number, own, earliest), earliest)
        for anchor in own:
            # An answer may begin with the prompt's last words by chance. Markup, such as <think>, is no chance.
            if earliest <= anchor.extent.start < start and not MARKUP.match(self.text, anchor.extent.start):
                start = anchor.extent.start

        limit = self._next_foreign_text(number, start)
        body_end = self._end_of_body(number, start, limit, [anchor for anchor in own if anchor.position <= limit])
        has_calls = bool(self.turns[number].calls)
        stop = self.stops.pattern(has_calls).search(self.text, body_end, limit)
        if stop:
            end = stop.end()
        elif has_calls and limit == len(self.text):
            end = len(self.text.rstrip())  # the calls' arguments have no anchor
        elif has_calls:
            end = self._end_of_calls(number, start, limit)
        else:
            end = body_end
        late = [self._with_its_stop(anchor.extent) for anchor in own if anchor.position > limit]
        return [Span(start, end), *late]

    def _end_of_prompt(self, number: int, own: list[Anchor], earliest: int) -> int:
        if number == 0:
            return min((anchor.extent.start for anchor in self.anchored.anchors.values()), default=0)
        prompt = self.renderer.prompt(self.anchored.marked_messages[:number])
        pattern = self.anchored.mark_pattern
        position = 0
        for mark in reversed(list(pattern.finditer(prompt))):
            anchor = self.anchored.anchors.get(int(mark[1]))
            if anchor is not None:
                position = anchor.position
                prompt = prompt[mark.end() :]
                break
        tail = pattern.sub("", prompt)
        length = shared_length(tail, self.text[position : position + len(tail)])
        if length == len(tail):
            return position + length

        length = _start_of_unit(tail, length)
        parting = max(position + length, earliest)
        limit = min([self._next_foreign_text(number, parting), *(anchor.extent.start for anchor in own)])
        rejoining = self._end_of_last_likeness(tail, length, Span(parting, limit))
        # Calls have no anchor, nor has what comes before a text's markup. So the likeness may be in the answer itself.
        turn = self.turns[number]
        if rejoining and (turn.calls or MARKUP.search(turn.text + reasoning_of(turn))):
            limit = min(limit, start_of_content(self.renderer, self.messages, number, self.text))
            rejoining = self._end_of_last_likeness(tail, length, Span(parting, limit))
        return rejoining or parting

    def _end_of_last_likeness(self, prompt: str, shown_length: int, window: Span) -> int | None:
        """Of the prompt's words and tags that the chat has not shown yet, find the last that the window holds."""
        for unit in reversed(list(UNIT.finditer(prompt, shown_length))):
            if unit[0].isspace() or self.text.find(unit[0], *window) < 0:
                continue
            before, after = prompt[: unit.end()], prompt[unit.end() :]
            # Punctuation alone would match by chance, as in a call's JSON.
            sought = unit[0] if is_word_or_tag(unit[0]) else before[-2:]
            ends = [found.end() for found in UNIT.finditer(self.text, *window) if found[0] == unit[0]]
            matches = []
            for end in (end for end in ends if self.text.endswith(sought, 0, end)):
                backwards = shared_length(before[::-1], self.text[max(end - len(before), 0) : end][::-1])
                forwards = shared_length(after, self.text[end : window.end])
                if forwards < len(after):
                    forwards = _start_of_unit(after, forwards)
                matches.append((backwards + forwards, end + forwards))
            if matches:
                _, end_of_longest = max(matches)
                return end_of_longest
        return None

    def _next_foreign_text(self, number: int, start: int) -> int:
        """Where the next text of another message starts. The answer's stop must come before that."""
        others = (anchor for anchor in self.anchored.anchors.values() if anchor.message_number != number)
        starts = (max(anchor.extent.start, start) for anchor in others if anchor.position > start)
        return min(starts, default=len(self.text))

    def _end_of_body(self, number: int, start: int, limit: int, own: list[Anchor]) -> int:
        """After the answer's texts and its calls' names. An earlier stop closes only a part, such as reasoning."""
        end_of_texts = max((anchor.extent.end for anchor in own), default=start)
        position = start
        for call in self.turns[number].calls:
            for name in re.compile(re.escape(call.name)).finditer(self.text, position, limit):
                is_only_mentioned = any(one.extent.start <= name.start() < one.extent.end for one in own)
                if not is_only_mentioned and not self._follows_a_stop(position, name.start(), start):
                    position = name.end()
                    break
        return max(position, end_of_texts)

    def _follows_a_stop(self, last_name_end: int, position: int, start: int) -> bool:
        """A name that comes after a call has been closed is in the heading of that call's result."""
        return last_name_end > start and bool(self.stops.pattern(True).search(self.text, last_name_end, position))

    def _end_of_calls(self, number: int, start: int, limit: int) -> int:
        """With no stop to go by: as far as the chat is like one that ends here."""
        ending_here = self.anchored.mark_pattern.sub(
            "", self.renderer.text(self.anchored.marked_messages[: number + 1])
        )
        return max(start, min(shared_length(ending_here.rstrip(), self.text), limit))

    def _with_its_stop(self, extent: Span) -> Span:
        stop = self.stops.pattern(False).search(self.text, extent.end)
        if stop and not self.text[extent.end : stop.start()].strip():
            return Span(extent.start, stop.end())
        return extent


def _start_of_unit(prompt: str, position: int) -> int:
    """`<think>` and `</think>` begin alike, but the chat has left the prompt before the `<`."""
    start_of_line = prompt.rfind("\n", 0, position) + 1
    return next(unit.start() for unit in UNIT.finditer(prompt, start_of_line) if unit.end() > position)
