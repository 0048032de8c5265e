"""Renders a chat with a tokenizer's own template, and decides which spans of the text are learned."""

from typing import TYPE_CHECKING

from hf_dataprep.bpe.loading import serialize
from hf_dataprep.chat.model import ASSISTANT, SYSTEM, Chat, Turn, Unusable
from hf_dataprep.chat.templates.interface import SignedIds
from hf_dataprep.chat.templates.jinja.answers import render_with_answers
from hf_dataprep.chat.templates.jinja.encoding import RenderedEncoder
from hf_dataprep.chat.templates.jinja.messages import as_message, reasoning_of
from hf_dataprep.chat.templates.jinja.rendering import Rendered, Renderer, Span
from hf_dataprep.chat.templates.jinja.special_tokens import SpecialTokens
from hf_dataprep.chat.templates.mistral.normalizing import normalize
from hf_dataprep.chat.templates.tokenizing import special_ids
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class JinjaTemplate:
    """A `Template`. Its draft is a chat's text, ready for tokenizing, with the spans that are learned."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        sources = tokenizer.chat_template  # one template, or several by name
        if not sources:
            raise DataprepError("The tokenizer has no chat template. Set its chat_template, or choose a `template`.")
        self._sources: dict[str, str] = {"default": sources} if isinstance(sources, str) else dict(sources)
        self._variables = {name: str(token) for name, token in tokenizer.special_tokens_map.items()}

        ids = special_ids(tokenizer)
        self._special = SpecialTokens(ids)
        self.serialized = serialize(tokenizer)
        self._encoder = RenderedEncoder(tokenizer, self.serialized, ids, self._special)

    def draft(self, chat: Chat) -> Rendered:
        chat = normalize(chat)
        messages = self._special.hide([as_message(turn) for turn in chat.turns])
        text, answer_spans = render_with_answers(self._renderer(chat), messages, self._special)
        self._note_losses(chat, text)

        learned_spans = []
        answers = [turn for turn in chat.turns if turn.role == ASSISTANT]
        for answer, span in zip(answers, answer_spans, strict=True):
            _check_calls_are_shown(answer, text, span)
            if answer.weight != 0:
                learned_spans.append(self._end_token(text, span) if answer.is_wrong else span)
        return Rendered(self._special.for_tokenizing(text), learned_spans)

    def tokenize(self, drafts: list[Rendered]) -> list[SignedIds]:
        return self._encoder.signed_ids(drafts)

    def text_ids(self, text: str) -> list[int]:
        return self._encoder.text_ids(text)

    def _renderer(self, chat: Chat) -> Renderer:
        source = self._sources.get("default", "")
        if not chat.tools:
            return Renderer(source, self._variables, tools=None)
        tools = self._special.hide([tool.given for tool in chat.tools])
        return Renderer(self._sources.get("tool_use") or source, self._variables, tools)

    def _end_token(self, text: str, answer: Span) -> Span:
        """The last special token of an answer, or an empty span if it has none."""
        tokens = list(self._special.pattern.finditer(text, answer.start, answer.end))
        if not tokens:
            return Span(0, 0)
        return Span(tokens[-1].start(), tokens[-1].end())

    def _note_losses(self, chat: Chat, text: str) -> None:
        def is_shown(users_text: str) -> bool:
            return self._special.hide(users_text).strip() in text

        if chat.tools and chat.tools[0].name not in text:
            chat.notes.add("tools dropped, as the template has no place for them")
        for turn in chat.turns:
            reasoning = reasoning_of(turn)
            if reasoning and not is_shown(reasoning):
                chat.notes.add("reasoning dropped, as the template has no place for it")
            if turn.role == SYSTEM and not is_shown(turn.text):
                chat.notes.add("system text dropped by the template")


def _check_calls_are_shown(answer: Turn, text: str, span: Span) -> None:
    for call in answer.calls:
        if call.name not in text[span.start : span.end]:
            raise Unusable("tool calls without a template", "This chat template does not show tool calls.")
