"""Runs a Jinja chat template, through transformers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hf_dataprep.chat.model import Fields, Unusable
from hf_dataprep.chat.templates.jinja.messages import Message

_GENERATION_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")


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

    source: str
    variables: Mapping[str, str]  # such as `bos_token`
    tools: list[Fields] | None

    def text(self, messages: list[Message]) -> str:
        return self._render(messages).text

    def prompt(self, messages: list[Message]) -> str:
        """What a model is given when it is to answer these messages."""
        return self._render(messages, add_generation_prompt=True).text

    def text_and_tagged_spans(self, messages: list[Message]) -> Rendered:
        """The text, with a span for each `{% generation %}` block if the template has such tags."""
        has_tags = _GENERATION_TAG.search(self.source) is not None
        return self._render(messages, return_assistant_tokens_mask=has_tags)

    def _render(self, messages: list[Message], **switches: bool) -> Rendered:
        from transformers.utils.chat_template_utils import render_jinja_template  # slow to import

        try:
            texts, spans = render_jinja_template(
                [messages], self.tools, chat_template=self.source, **switches, **self.variables
            )
        except Exception as error:  # a template can raise anything
            raise Unusable("refused by the chat template", f"It says: {str(error)[:200].rstrip('.')}.") from None
        tagged = [Span(start, end) for start, end in spans[0]] if spans else []
        return Rendered(texts[0], tagged)
