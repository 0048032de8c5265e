"""Renders a chat with a Jinja template, decides which spans of the text are learned, and checks them."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from hf_dataprep.bpe.loading import serialize
from hf_dataprep.chat.model import ASSISTANT, USER, Chat, Fields, Turn, Unusable
from hf_dataprep.chat.templates.interface import SignedIds
from hf_dataprep.chat.templates.jinja import labels
from hf_dataprep.chat.templates.jinja.answers import AnswerSpans, find_answers
from hf_dataprep.chat.templates.jinja.bounds import BoundsCheck, PromptEnding, usual_endings
from hf_dataprep.chat.templates.jinja.checking import check_labels
from hf_dataprep.chat.templates.jinja.encoding import RenderedEncoder
from hf_dataprep.chat.templates.jinja.forms import PROBE_TOOLS, Forms, find_forms
from hf_dataprep.chat.templates.jinja.messages import as_messages, as_tool
from hf_dataprep.chat.templates.jinja.outlines import Outline, draw_outline
from hf_dataprep.chat.templates.jinja.rendering import Message, Rendered, Renderer
from hf_dataprep.chat.templates.jinja.sandbox import compile_template, environment
from hf_dataprep.chat.templates.jinja.special_tokens import SpecialTokens
from hf_dataprep.chat.templates.jinja.stops import Stops, find_stops
from hf_dataprep.chat.templates.tokenizing import added_ids, special_ids
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_OUR_VARIABLES = frozenset(["messages", "tools", "add_generation_prompt"])
_MOST_OUTLINES = 1000


class JinjaTemplate:
    """A `Template`. Its draft is a chat's text, ready for tokenizing, with the spans that are learned.

    `sources` is one template, or several by name. `arguments` are variables for it, which a row's own override.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        sources: str | Mapping[str, str] | None,
        arguments: Fields,
        allowed_special: Collection[str],
    ) -> None:
        if not sources:
            raise DataprepError("The tokenizer has no chat template. Give `chat_template`, or choose a `template`.")
        if taken := _OUR_VARIABLES.intersection(arguments):
            raise DataprepError(f"`chat_template_kwargs` cannot set {min(taken)}, which comes from each row.")
        self._sources = {"default": sources} if isinstance(sources, str) else dict(sources)
        for source in self._sources.values():
            compile_template(source)  # a faulty one is refused now

        ids = special_ids(tokenizer)
        self._special = SpecialTokens(ids, allowed_special)
        self._token_variables = {name: str(token) for name, token in tokenizer.special_tokens_map.items()}
        self._arguments = dict(arguments)
        self._added_tokens = sorted(added_ids(tokenizer))
        self.serialized = serialize(tokenizer)
        self._encoder = RenderedEncoder(tokenizer, self.serialized, ids, self._special)

    def __getstate__(self) -> dict[str, object]:
        """Without what was learned of the template on first use."""
        return {name: value for name, value in vars(self).items() if name not in vars(type(self))}

    @cached_property
    def _plain_renderer(self) -> Renderer:
        return self._renderer({}, tools=None)

    @cached_property
    def _probe_renderers(self) -> tuple[Renderer, Renderer]:
        """For small chats without tools, and with. Some templates, such as Hermes', render none without."""
        with_tools = self._renderer({}, PROBE_TOOLS)
        question: list[Message] = [{"role": USER, "content": "A question."}]
        needs_tools = self._plain_renderer.attempt(question) is None and with_tools.attempt(question) is not None
        return with_tools if needs_tools else self._plain_renderer, with_tools

    @cached_property
    def _forms(self) -> Forms:
        return find_forms(*self._probe_renderers)

    @cached_property
    def _stops(self) -> Stops:
        eos = self._token_variables.get("eos_token")
        return find_stops(*self._probe_renderers, self._forms, self._added_tokens, eos)

    @cached_property
    def _usual_endings(self) -> list[PromptEnding]:
        return usual_endings(*self._probe_renderers, self._forms)

    @cached_property
    def _outlines(self) -> dict[tuple[object, ...], Outline | None]:
        return {}

    def draft(self, chat: Chat) -> Rendered:
        messages = self._special.hide(as_messages(chat, self._forms))
        renderer, tagged = self._render(chat, messages)
        rendered = self._labelled(chat, messages, renderer, tagged)
        check_labels(chat, rendered, self._stops, self._special.hide_in_text, is_tagged=bool(tagged.spans))
        return Rendered(self._special.for_tokenizing(rendered.text), rendered.spans)

    def tokenize(self, drafts: list[Rendered]) -> list[SignedIds]:
        return self._encoder.signed_ids(drafts)

    def text_ids(self, text: str) -> list[int]:
        return self._encoder.text_ids(text)

    def _renderer(self, row_arguments: Fields, tools: Sequence[Fields] | None) -> Renderer:
        source = self._sources.get("tool_use") if tools else None
        variables = {**environment().globals, **self._token_variables, **self._arguments}
        variables |= self._special.hide(dict(row_arguments))
        return Renderer(compile_template(source or self._sources.get("default", "")), variables, tools)

    def _render(self, chat: Chat, messages: list[Message]) -> tuple[Renderer, Rendered]:
        if not chat.tools and not chat.template_kwargs:
            return self._plain_renderer, self._plain_renderer.text_and_tagged_spans(messages)
        if taken := _OUR_VARIABLES.intersection(chat.template_kwargs):
            raise Unusable("bad chat_template_kwargs", f"They cannot set {min(taken)}. Remove it.")

        def attempt(fills_gaps: bool) -> tuple[Renderer, Rendered]:
            tools = self._special.hide([as_tool(tool, fills_gaps) for tool in chat.tools])
            renderer = self._renderer(chat.template_kwargs, tools or None)
            return renderer, renderer.text_and_tagged_spans(messages)

        try:
            return attempt(fills_gaps=False)
        except Unusable:
            return attempt(fills_gaps=True)

    def _labelled(self, chat: Chat, messages: list[Message], renderer: Renderer, tagged: Rendered) -> Rendered:
        """Generation tags decide where there are any. Otherwise the prompts and the stops do."""
        text = tagged.text
        answers = [turn for turn in chat.turns if turn.role == ASSISTANT]
        tagged_spans = labels.through_their_stops(tagged, self._stops)
        if tagged_spans and all(map(labels.is_learned_whole, answers)):
            text, tagged_spans[-1] = labels.with_final_stop(text, tagged_spans[-1], answers[-1], self._stops)
            return Rendered(text, tagged_spans)

        answer_spans = self._find_answers(chat, messages, renderer, text)
        if tagged_spans:
            answer_spans = labels.share_out(tagged_spans, answer_spans)
        if answer_spans[-1]:
            text, answer_spans[-1][-1] = labels.with_final_stop(text, answer_spans[-1][-1], answers[-1], self._stops)
        if not tagged_spans:
            BoundsCheck(renderer, chat.turns, messages, text, self._stops, self._usual_endings).run(answer_spans)
        return Rendered(text, labels.learned_spans(text, answers, answer_spans, self._stops))

    def _find_answers(self, chat: Chat, messages: list[Message], renderer: Renderer, text: str) -> AnswerSpans:
        if not chat.tools and all(map(_is_only_text, chat.turns, messages)):
            key = (repr(chat.template_kwargs), *(message["role"] for message in messages))
            if key not in self._outlines and len(self._outlines) < _MOST_OUTLINES:
                self._outlines[key] = draw_outline(renderer, chat.turns, messages, self._stops)
            outline = self._outlines.get(key)
            answer_spans = outline.answers_in(text, chat.turns) if outline else None
            if answer_spans is not None:
                return answer_spans
        return find_answers(renderer, chat.turns, messages, text, self._stops)


def _is_only_text(turn: Turn, message: Message) -> bool:
    if len(message) != 2 or not isinstance(turn.content, str) or turn.calls:
        return False
    # A prompt may already hold the markup that an answer opens with, such as <think>.
    return turn.role != ASSISTANT or turn.content.lstrip()[:1] not in ("", "<")
