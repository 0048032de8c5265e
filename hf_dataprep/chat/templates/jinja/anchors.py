"""Where each message's text lies in a rendered chat.

Searching for a text would go wrong wherever one message quotes another. So the chat is rendered once more, with a
numbered mark inside each text. The marks are letters and digits, which pass through any filter unchanged.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from hf_dataprep.chat.model import Unusable
from hf_dataprep.chat.templates.jinja.rendering import Message, Renderer, Span

# Templates look for such things in a text, as for </think>, so no mark may break one.
MARKUP = re.compile(r"<[^<>\n]{1,40}>")

# What a template's own text is compared by: a tag, a word, or any other character.
UNIT = re.compile(rf"{MARKUP.pattern}|\[/?\w+\]|\w+|.", re.DOTALL)

_TEXT_KEYS = ("reasoning_content", "thinking", "reasoning", "content")
_TAG_OR_WORDS = re.compile(rf"{MARKUP.pattern}|\S[^<]*")
_OTHER_START = "ǂ"  # a letter that next to no text starts with


class Anchor(NamedTuple):
    """One text of one message, as the template shows it."""

    message_number: int
    position: int  # of its mark
    extent: Span  # as much around the mark as the template left unchanged


class _MarkedText(NamedTuple):
    message_number: int
    before: str
    after: str


@dataclass(frozen=True)
class Anchored:
    """A chat's messages with marks in them, and the anchors that those give."""

    marked_messages: list[Message]
    anchors: dict[int, Anchor]  # by the number of the mark, in the order in which they are shown
    mark_pattern: re.Pattern[str]


def find_anchors(renderer: Renderer, messages: Sequence[Message], text: str) -> Anchored:
    """`text` is what the messages render as. A template that reacts to one place for the marks may allow the other."""
    word = "zqj"
    while word in text:
        word += "x"
    pattern = re.compile(rf"{word}(\d+)z")
    for place in (_near_the_end, _after_first_character):
        marked_messages, marked_texts = _with_marks(messages, word, place)
        marked = renderer.attempt(marked_messages)
        if marked is not None and pattern.sub("", marked) == text:
            return Anchored(marked_messages, _anchors(marked, pattern, marked_texts, text), pattern)
    raise Unusable("answer not found", "Put {% generation %} tags around the answers in the chat template.")


def start_of_content(renderer: Renderer, messages: Sequence[Message], number: int, text: str) -> int:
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


def _anchors(marked: str, pattern: re.Pattern[str], marked_texts: list[_MarkedText], text: str) -> dict[int, Anchor]:
    anchors: dict[int, Anchor] = {}
    length_of_marks = 0
    for mark in pattern.finditer(marked):
        position = mark.start() - length_of_marks
        length_of_marks += len(mark[0])
        message_number, before, after = marked_texts[int(mark[1])]
        extent = _extent(text, position, before.lstrip(), after.rstrip())
        anchors.setdefault(int(mark[1]), Anchor(message_number, position, extent))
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
