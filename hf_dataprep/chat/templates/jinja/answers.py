"""Finds what a model must generate for each answer: from the end of its prompt through the token that stops it.

    prompt for the answer     …Hi<|end|><|start|>assistant
    the whole chat            …Hi<|end|><|start|>assistant<|channel|>final<|message|>Hello<|end|><|start|>user…
                               ▲ anchor                   └────────────────── learned ───────────┘

The two are compared from the last anchor that they share, because a template may show earlier turns differently once
more follow. Where the chat leaves the prompt early, as when old reasoning is dropped, the answer starts there.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hf_dataprep.chat.model import ASSISTANT, Turn
from hf_dataprep.chat.templates.jinja.anchors import MARKUP, Anchor, Anchored, find_anchors, shared_length
from hf_dataprep.chat.templates.jinja.rendering import Message, Renderer, Span
from hf_dataprep.chat.templates.jinja.stops import Stops

# For each answer, its span. It has more if the template shows some of its text after a tool's result.
AnswerSpans = list[list[Span]]


def find_answers(
    renderer: Renderer, turns: Sequence[Turn], messages: Sequence[Message], text: str, stops: Stops
) -> AnswerSpans:
    """`text` is what the messages render as."""
    finder = _Finder(renderer, turns, text, find_anchors(renderer, messages, text), stops)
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
    text: str
    anchored: Anchored
    stops: Stops

    def spans_of(self, number: int, earliest: int) -> list[Span]:
        own = [anchor for anchor in self.anchored.anchors.values() if anchor.message_number == number]
        start = max(self._end_of_prompt(number), earliest)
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

    def _end_of_prompt(self, number: int) -> int:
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
        return position + _outside_markup(tail, length)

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


def _outside_markup(prompt: str, length: int) -> int:
    """`<think>` and `</think>` begin alike, but the chat has left the prompt before the `<`."""
    if length == len(prompt):
        return length
    for tag in MARKUP.finditer(prompt):
        if tag.start() < length < tag.end():
            return tag.start()
    return length
