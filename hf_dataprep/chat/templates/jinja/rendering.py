"""Runs a Jinja chat template, as `apply_chat_template` does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jinja2

from hf_dataprep.chat.model import Fields, Unusable
from hf_dataprep.chat.templates.jinja.sandbox import Compiled
from hf_dataprep.chat.templates.jinja.special_tokens import ANSWER_END, ANSWER_START

Message = dict[str, object]

_TAG_MARK = re.compile(f"[{ANSWER_START}{ANSWER_END}]")


class Span(NamedTuple):
    """A range of characters in a rendered chat."""

    start: int
    end: int


class Rendered(NamedTuple):
    text: str
    spans: list[Span]


@dataclass(frozen=True, slots=True)
class Renderer:
    """A template with everything but the messages, as finding a chat's answers renders it several times."""

    template: Compiled
    variables: Mapping[str, object]  # Jinja's own globals, the special tokens, and the user's arguments
    tools: Sequence[Fields] | None = None

    def text(self, messages: Sequence[Message]) -> str:
        return self._render(self.template.plain, messages, add_generation_prompt=False)

    def prompt(self, messages: Sequence[Message]) -> str:
        """What a model is given when it is to answer these messages."""
        return self._render(self.template.plain, messages, add_generation_prompt=True)

    def attempt(self, messages: Sequence[Message]) -> str | None:
        """The text, or None if the template refuses."""
        try:
            return self.text(messages)
        except Unusable:
            return None

    def text_and_tagged_spans(self, messages: Sequence[Message]) -> Rendered:
        """The text, with a span for each `{% generation %}` block."""
        if self.template.marked is None:
            return Rendered(self.text(messages), [])
        marked = self._render(self.template.marked, messages, add_generation_prompt=False)
        rendered = _without_marks(marked)
        if self.template.may_alter_marked_text and (text := self.text(messages)) != rendered.text:
            return Rendered(text, [])
        return rendered

    def _render(self, template: jinja2.Template, messages: Sequence[Message], add_generation_prompt: bool) -> str:
        variables = {
            "documents": None,
            **self.variables,
            "messages": messages,
            "tools": self.tools,
            "add_generation_prompt": add_generation_prompt,
        }
        try:
            # `render` would copy the globals in again, which takes as long as a short template does.
            return "".join(template.root_render_func(template.new_context(variables, shared=True)))
        except Exception as error:  # a template can raise anything
            raise Unusable("refused by the chat template", f"It says: {str(error)[:200].rstrip('.')}.") from None


def _without_marks(marked: str) -> Rendered:
    """Blocks that follow one another directly give one span."""
    spans: list[Span] = []
    depth = 0  # blocks may nest
    start = 0
    for marks_before, mark in enumerate(_TAG_MARK.finditer(marked)):
        position = mark.start() - marks_before
        if mark[0] == ANSWER_START:
            if depth == 0:
                start = spans.pop().start if spans and spans[-1].end == position else position
            depth += 1
        else:
            depth -= 1
            if depth == 0 and start < position:
                spans.append(Span(start, position))
    return Rendered(marked.replace(ANSWER_START, "").replace(ANSWER_END, ""), spans)
