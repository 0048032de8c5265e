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

Generation tags, weights and a stop at the end then decide what is learned.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from hf_dataprep.chat.jinja.probing import Stops, reasoning_of
from hf_dataprep.chat.jinja.rendering import Message, Rendered, Renderer, Span
from hf_dataprep.chat.messages import ASSISTANT, Turn, Unusable

# Templates look for such things in a text, as for </think>, so no mark may break one.
MARKUP = re.compile(r"<[^<>\n]{1,40}>")

# What a template's own text is compared by: a tag, a word, or any other character.
UNIT = re.compile(rf"{MARKUP.pattern}|\[/?\w+\]|\w+|.", re.DOTALL)

_TEXT_KEYS = ("reasoning_content", "thinking", "reasoning", "content")
_TAG_OR_WORDS = re.compile(rf"{MARKUP.pattern}|\S[^<]*")
_OTHER_START = "ǂ"  # a letter that next to no text starts with

# For each answer, its span. It has more if the template shows some of its text after a tool's result.
AnswerSpans = list[list[Span]]


def find_answers(
    renderer: Renderer, turns: Sequence[Turn], messages: Sequence[Message], text: str, stops: Stops
) -> AnswerSpans:
    """`text` is what the messages render as."""
    finder = _Finder(renderer, turns, messages, text, _find_anchors(renderer, messages, text), stops)
    numbers = [number for number, turn in enumerate(turns) if turn.role == ASSISTANT]
    answers = []
    earliest = 0
    for number in numbers:
        answers.append(finder.spans_of(number, earliest))
        earliest = max(span.end for span in answers[-1])
    return answers


class _Anchor(NamedTuple):
    """One text of one message, as the template shows it."""

    message_number: int
    position: int  # of its mark
    extent: Span  # as much around the mark as the template left unchanged


class _MarkedText(NamedTuple):
    message_number: int
    before: str
    after: str


@dataclass(frozen=True)
class _Anchored:
    """A chat's messages with marks in them, and the anchors that those give."""

    marked_messages: list[Message]
    anchors: dict[int, _Anchor]  # by the number of the mark, in the order in which they are shown
    mark_pattern: re.Pattern[str]


def _find_anchors(renderer: Renderer, messages: Sequence[Message], text: str) -> _Anchored:
    """Where each message's text lies in `text`, which is what the messages render as.

    Searching for a text would go wrong wherever one message quotes another. So the chat is rendered once more, with a
    numbered mark inside each text. The marks are letters and digits, which pass through any filter unchanged. A
    template that reacts to one place for the marks may allow the other.
    """
    word = "zqj"
    while word in text:
        word += "x"
    pattern = re.compile(rf"{word}(\d+)z")
    for place in (_near_the_end, _after_first_character):
        marked_messages, marked_texts = _with_marks(messages, word, place)
        marked = renderer.attempt(marked_messages)
        if marked is not None and pattern.sub("", marked) == text:
            return _Anchored(marked_messages, _anchors(marked, pattern, marked_texts, text), pattern)
    raise Unusable("answer not found", "Put {% generation %} tags around the answers in the chat template.")


def _start_of_content(renderer: Renderer, messages: Sequence[Message], number: int, text: str) -> int:
    """Where `text` first depends on what a message says or calls. It costs a rendering."""

    def changed(value: object) -> object:
        if isinstance(value, list):
            return [part | {"text": changed(part["text"])} for part in value]
        if not isinstance(value, str):
            return value
        return _TAG_OR_WORDS.sub(lambda found: found[0] if MARKUP.match(found[0]) else _OTHER_START + found[0], value)

    message = messages[number]
    other = message | {key: changed(message[key]) for key in _TEXT_KEYS if key in message}
    if calls := cast(list[dict[str, Any]], message.get("tool_calls")):
        renamed = [call["function"] | {"name": _OTHER_START + call["function"]["name"]} for call in calls]
        other["tool_calls"] = [call | {"function": function} for call, function in zip(calls, renamed, strict=True)]
    return shared_length(renderer.attempt([*messages[:number], other, *messages[number + 1 :]]) or text, text)


def is_word_or_tag(unit: str) -> bool:
    return len(unit) > 1 or unit.isalnum()


def shared_length(first: str, second: str) -> int:
    """How many characters the two have in common at their start."""
    if second.startswith(first):  # the usual case, and much faster to check
        return len(first)
    for position, (in_first, in_second) in enumerate(zip(first, second, strict=False)):
        if in_first != in_second:
            return position
    return len(second)


def _near_the_end(text: str) -> int:
    """The middle of the last stretch between markup. A template that drops reasoning keeps that one."""
    end = len(text)
    for tag in [*reversed(list(MARKUP.finditer(text))), None]:
        start = tag.end() if tag else 0
        stretch = text[start:end]
        if stretch.strip():
            margin = len(stretch) - len(stretch.lstrip())
            return start + margin + (len(stretch.strip()) + 1) // 2
        end = tag.start() if tag else 0
    return len(text.rstrip())


def _after_first_character(text: str) -> int:
    return len(text) - len(text.lstrip()) + 1


def _with_marks(
    messages: Sequence[Message], word: str, place: Callable[[str], int]
) -> tuple[list[Message], list[_MarkedText]]:
    marked_texts: list[_MarkedText] = []

    def marked(message_number: int, value: object) -> object:
        if isinstance(value, list):
            return [part | {"text": marked(message_number, part["text"])} for part in value]
        if not isinstance(value, str) or not value.strip():
            return value
        position = place(value)
        marked_texts.append(_MarkedText(message_number, value[:position], value[position:]))
        return f"{value[:position]}{word}{len(marked_texts) - 1}z{value[position:]}"

    marked_messages = []
    for number, message in enumerate(messages):
        keys = [key for key in _TEXT_KEYS if key == "content" or isinstance(message.get(key), str)]
        marked_messages.append(message | {key: marked(number, message[key]) for key in keys if key in message})
    return marked_messages, marked_texts


def _anchors(marked: str, pattern: re.Pattern[str], marked_texts: list[_MarkedText], text: str) -> dict[int, _Anchor]:
    anchors: dict[int, _Anchor] = {}
    length_of_marks = 0
    for mark in pattern.finditer(marked):
        position = mark.start() - length_of_marks
        length_of_marks += len(mark[0])
        message_number, before, after = marked_texts[int(mark[1])]
        extent = _extent(text, position, before.lstrip(), after.rstrip())
        anchors.setdefault(int(mark[1]), _Anchor(message_number, position, extent))
    return anchors


def _extent(text: str, position: int, before: str, after: str) -> Span:
    """A text that is not shown whole is followed only up to its markup, past which a match would be chance."""
    if not text.endswith(before, 0, position):
        before = MARKUP.split(before)[-1].lstrip()
    if not text.startswith(after, position):
        after = MARKUP.split(after)[0].rstrip()
    shown_before = text[max(position - len(before), 0) : position]
    shown_after = text[position : position + len(after)]
    return Span(
        position - shared_length(before[::-1], shown_before[::-1]), position + shared_length(after, shown_after)
    )


@dataclass(frozen=True)
class _Finder:
    renderer: Renderer
    turns: Sequence[Turn]
    messages: Sequence[Message]
    text: str
    anchored: _Anchored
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

    def _end_of_prompt(self, number: int, own: list[_Anchor], earliest: int) -> int:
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
            limit = min(limit, _start_of_content(self.renderer, self.messages, number, self.text))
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

    def _end_of_body(self, number: int, start: int, limit: int, own: list[_Anchor]) -> int:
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


def is_learned_whole(answer: Turn) -> bool:
    return answer.weight != 0 and not answer.is_wrong


def ends_in_stop(text: str, span: Span, stops: Stops) -> bool:
    return text[span.start : span.end].rstrip().endswith(stops.after_calls)


def through_their_stops(rendered: Rendered, stops: Stops) -> list[Span]:
    """Tagged spans, each with the stop that follows it if the tags leave that out."""
    spans = []
    next_starts = [*(span.start for span in rendered.spans[1:]), len(rendered.text)]
    for span, next_start in zip(rendered.spans, next_starts, strict=False):
        if not ends_in_stop(rendered.text, span, stops):
            stop = stops.pattern(has_calls=True).search(rendered.text, span.end, next_start)
            if stop and not rendered.text[span.end : stop.start()].strip():
                span = Span(span.start, stop.end())
        spans.append(span)
    return spans


def share_out(tagged: Sequence[Span], answers: AnswerSpans) -> AnswerSpans:
    """Give each tagged span to its answer. A template may have several for one answer, or one for several."""
    shares = []
    low = 0
    for number, spans in enumerate(answers):
        end = max(span.end for span in spans)
        high = tagged[-1].end
        if number + 1 < len(answers):
            end_of_its_tags = max([end, *(span.end for span in tagged if span.start < end)])
            high = min(end_of_its_tags, answers[number + 1][0].start)
        shares.append([Span(max(start, low), min(stop, high)) for start, stop in tagged if start < high and stop > low])
        low = high
    return shares


def with_final_stop(text: str, last_span: Span, last_answer: Turn, stops: Stops) -> tuple[str, Span]:
    """The text and its last span, with a stop appended if the template leaves that to the next turn."""
    stop = stops.appended(has_calls=bool(last_answer.calls))
    if stop is None or ends_in_stop(text, last_span, stops) or text[last_span.end :].strip():
        return text, last_span
    return text + stop, Span(last_span.start, len(text) + len(stop))


def learned_spans(text: str, answers: Sequence[Turn], answer_spans: AnswerSpans, stops: Stops) -> list[Span]:
    learned = []
    for answer, spans in zip(answers, answer_spans, strict=True):
        if is_learned_whole(answer):
            learned += spans
        elif answer.weight != 0 and spans:  # of a wrong answer, only its end
            found = list(stops.pattern(has_calls=True).finditer(text, *spans[-1]))
            learned += [Span(*stop.span()) for stop in found[-1:]]
    return learned
