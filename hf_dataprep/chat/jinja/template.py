"""Renders a chat with a Jinja template, decides which spans of the text are learned, and encodes it."""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from hf_dataprep.chat.jinja.answers import (
    AnswerSpans,
    find_answers,
    is_learned_whole,
    learned_spans,
    share_out,
    through_their_stops,
    with_final_stop,
)
from hf_dataprep.chat.jinja.checking import BoundsCheck, PromptEnding, check_labels, usual_endings
from hf_dataprep.chat.jinja.encoding import RenderedEncoder
from hf_dataprep.chat.jinja.probing import (
    PROBE_TOOLS,
    Forms,
    Stops,
    as_messages,
    as_tool,
    find_forms,
    find_stops,
    generation_stops,
)
from hf_dataprep.chat.jinja.rendering import (
    Message,
    Rendered,
    Renderer,
    Span,
    SpecialTokens,
    compile_template,
    environment,
)
from hf_dataprep.chat.messages import ASSISTANT, USER, Chat, Fields, SignedIds, Turn, Unusable
from hf_dataprep.chat.template import added_ids, special_ids
from hf_dataprep.errors import DataprepError
from hf_dataprep.tokenizer.loading import serialize

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


_STAND_IN = re.compile(r"zqtext(\d+)z")

_OUR_VARIABLES = frozenset(["messages", "tools", "add_generation_prompt"])
_MOST_OUTLINES = 1000

_OUR_TOOL_USE = "{%- set tool_use = namespace(has_system_role="  # a line of tools.jinja
_MENDED_BY_TOOL_USE = ("refused by the chat template", "tool calls without a template", "wrong labels")
_NO_TOOL_USE = 'The chat template has no place for tools. `chat_template="tools"` adds them to its format.'


class _Point(NamedTuple):
    """A position within one of the fixed stretches."""

    stretch: int
    offset: int


@dataclass(frozen=True)
class Outline:
    """The quick way to find the answers of a chat that is only texts.

    Most templates put the same things around any texts. So the answers are found once for each order of roles, in a
    chat of stand-in words. A real chat that renders as that outline around its own texts has its answers there too.
    """

    fixed: list[str]  # the template's own text: before each of the texts, and after the last
    message_numbers: list[int]  # of the texts, as they are shown
    answers: list[list[tuple[_Point, _Point]]]

    def answers_in(self, text: str, turns: Sequence[Turn]) -> AnswerSpans | None:
        """None if the template did anything more to this chat than trim its texts."""
        if not text.startswith(self.fixed[0]):
            return None
        stretch_starts = [0]
        position = len(self.fixed[0])
        for number, following in zip(self.message_numbers, self.fixed[1:], strict=True):
            own = turns[number].text
            if not (text.startswith(own, position) and text.startswith(following, position + len(own))):
                own = own.strip()
                if not (text.startswith(own, position) and text.startswith(following, position + len(own))):
                    return None
            stretch_starts.append(position + len(own))
            position += len(own) + len(following)
        if position != len(text):
            return None
        return [
            [
                Span(stretch_starts[start.stretch] + start.offset, stretch_starts[end.stretch] + end.offset)
                for start, end in spans
            ]
            for spans in self.answers
        ]


def _draw_outline(
    renderer: Renderer, turns: Sequence[Turn], messages: Sequence[Message], stops: Stops
) -> Outline | None:
    """For chats with the roles of this one, whose messages have only a role and a text."""
    stand_ins = [message | {"content": _stand_in(number, message)} for number, message in enumerate(messages)]
    try:
        text = renderer.text(stand_ins)
        answers = find_answers(renderer, turns, stand_ins, text, stops)
    except Unusable:
        return None

    found = list(_STAND_IN.finditer(text))
    stretch_starts = [0, *(word.end() for word in found)]
    fixed = _STAND_IN.split(text)[::2]

    def point(position: int) -> _Point:
        stretch = bisect_right(stretch_starts, position) - 1
        return _Point(stretch, position - stretch_starts[stretch])

    points = [[(point(span.start), point(span.end)) for span in spans] for spans in answers]
    return Outline(fixed, [int(word[1]) for word in found], points)


def _stand_in(number: int, message: Message) -> object:
    word = f"zqtext{number}z"
    return word if isinstance(message["content"], str) else [{"type": "text", "text": word}]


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
        self._added_ids = dict(sorted(added_ids(tokenizer).items()))
        self.serialized = serialize(tokenizer)
        self._encoder = RenderedEncoder(tokenizer, self.serialized, ids, self._special)

    def __getstate__(self) -> dict[str, object]:
        """Without what was learned of the template on first use."""
        return {name: value for name, value in vars(self).copy().items() if name not in vars(type(self))}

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
        forms = find_forms(*self._probe_renderers)
        # Ours shows arguments that are text as they are. As objects, they are spelled one way whatever the data's was.
        is_ours = _OUR_TOOL_USE in self._sources.get("default", "")
        return replace(forms, arguments=("object",)) if is_ours else forms

    @cached_property
    def _stops(self) -> Stops:
        eos = self._token_variables.get("eos_token")
        return find_stops(*self._probe_renderers, self._forms, self._added_ids, eos)

    @cached_property
    def _usual_endings(self) -> list[PromptEnding]:
        return usual_endings(*self._probe_renderers, self._forms)

    @cached_property
    def _outlines(self) -> dict[tuple[object, ...], Outline | None]:
        return {}

    @property
    def stop_ids(self) -> list[int]:
        stops = generation_stops(self._probe_renderers[0], self._forms, self._stops)
        return [self._added_ids[stop] for stop in stops if stop in self._added_ids]

    def with_tool_use(self) -> dict[str, str]:
        """The sources by name. If they do not show tools, calls and results, tools.jinja goes before them."""
        forms = self._forms
        if forms.shows_tool_use:
            return self._sources
        ours = files(__package__).joinpath("tools.jinja").read_text(encoding="utf-8")
        ours = ours.replace("HAS_SYSTEM_ROLE", str(forms.shows_system).lower())
        ours = ours.replace("TAKES_ONLY_PARTS", str("text" not in forms.contents[USER]).lower())
        return {"default": ours + self._sources.get("default", "")}

    def draft(self, chat: Chat) -> Rendered:
        messages = self._special.hide(as_messages(chat, self._forms))
        try:
            renderer, tagged = self._render(chat, messages)
            rendered = self._labelled(chat, messages, renderer, tagged)
            check_labels(chat, rendered, self._stops, self._special.hide_in_text, is_tagged=bool(tagged.spans))
        except Unusable as error:
            lacks_tool_use = not self._forms.shows_tool_use and any(turn.calls for turn in chat.turns)
            if lacks_tool_use and error.problem.reason in _MENDED_BY_TOOL_USE:
                error.problem = replace(error.problem, detail=_NO_TOOL_USE, is_skipping_advised=False)
            raise
        return Rendered(self._special.for_tokenizing(rendered.text), rendered.spans)

    def sketch(self, chat: Chat) -> Rendered:
        """It spares a rendering for each answer."""
        _, (text, _) = self._render(chat, self._special.hide(as_messages(chat, self._forms)))
        if not text.rstrip().endswith(self._stops.after_calls):
            text += self._stops.appended(has_calls=bool(chat.turns[-1].calls)) or ""
        return Rendered(self._special.for_tokenizing(text), [])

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
        tagged_spans = through_their_stops(tagged, self._stops) if tagged.spans else []
        if tagged_spans and all(map(is_learned_whole, answers)):
            text, tagged_spans[-1] = with_final_stop(text, tagged_spans[-1], answers[-1], self._stops)
            return Rendered(text, tagged_spans)

        answer_spans = self._find_answers(chat, messages, renderer, text)
        if tagged_spans:
            answer_spans = share_out(tagged_spans, answer_spans)
        if answer_spans[-1]:
            text, answer_spans[-1][-1] = with_final_stop(text, answer_spans[-1][-1], answers[-1], self._stops)
        if not tagged_spans:
            BoundsCheck(renderer, chat.turns, messages, text, self._stops, self._usual_endings).run(answer_spans)
        return Rendered(text, learned_spans(text, answers, answer_spans, self._stops))

    def _find_answers(self, chat: Chat, messages: list[Message], renderer: Renderer, text: str) -> AnswerSpans:
        if not chat.tools and all(map(_is_only_text, chat.turns, messages)):
            key = (repr(chat.template_kwargs), *(message["role"] for message in messages))
            if key not in self._outlines and len(self._outlines) < _MOST_OUTLINES:
                self._outlines[key] = _draw_outline(renderer, chat.turns, messages, self._stops)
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
