"""Lays a chat out as control tokens and texts. Each text is tokenized apart from its neighbours.

segments   <s>  [INST]  question  [/INST]  answer  </s>  [INST]  ...
learned     no    no       no        no     yes    yes     no
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from hf_dataprep.chat.messages import ASSISTANT, MEDIA_MARK, SYSTEM, TOOL, USER, Call, Chat, Turn, Unusable
from hf_dataprep.chat.mistral.normalizing import (
    UnclosedReasoning,
    joined_system_text,
    merge_neighbours,
    normalize,
    parse_payload,
)
from hf_dataprep.chat.mistral.versions import THINK_TOKENS, ModelSettings, Version
from hf_dataprep.chat.template import MEDIA_ID


class Segment(NamedTuple):
    value: str | int  # a text, or one id
    is_learned: bool = False


class MistralFormat:
    """One version of the format, for one tokenizer. `puts_images_first` is for Pixtral's layout."""

    def __init__(
        self, version: Version, control_ids: Mapping[str, int], settings: ModelSettings, puts_images_first: bool
    ) -> None:
        can_reason = all(token in control_ids for token in THINK_TOKENS)
        self._version = version if can_reason else replace(version, reasoning_in=())
        self._settings = settings
        self._puts_images_first = puts_images_first
        # Most segments are control tokens, so these are made once.
        self._ignored_controls = {token: Segment(token_id, False) for token, token_id in control_ids.items()}
        self._learned_controls = {token: Segment(token_id, True) for token, token_id in control_ids.items()}

    def segments(self, original: Chat) -> list[Segment]:
        version = self._version
        settings = self._settings.text(original.template_kwargs)
        chat = normalize(original, version)
        turns = merge_neighbours(chat.turns)

        system_text = ""
        if version.system_text_in != "own tokens":
            system_text = joined_system_text(original)
            turns = [turn for turn in turns if turn.role != SYSTEM]
            if turns[0].role != USER:
                turns.insert(0, Turn(USER, ""))

        questions = [number for number, turn in enumerate(turns) if turn.role == USER]
        places: dict[str | None, int] = {}
        if questions:
            places = {"first question": questions[0], "last question": questions[-1]}
        question_with_system_text = places.get(version.system_text_in)
        question_with_tools = places.get(version.tools_before)
        _note_losses(chat, settings, shows_tools=question_with_tools is not None)

        segments = [self._control("<s>")]
        for number, turn in enumerate(turns):
            if turn.role == USER:
                if number == question_with_tools:
                    segments += self._tools_and_settings(chat, settings)
                segments += self._question(turn.text, system_text if number == question_with_system_text else "")
            elif turn.role == SYSTEM:
                segments += self._between("[SYSTEM_PROMPT]", self._content(turn, is_learned=False), "[/SYSTEM_PROMPT]")
            elif turn.role == ASSISTANT and not turn.calls:
                segments += self._answer(turn)
            else:
                self._check_tool_turn(turn)
                if not version.keeps_earlier_tool_turns and number < questions[-1]:
                    chat.notes.add("earlier tool turns dropped, as v2 does")
                elif turn.role == TOOL:
                    segments += self._result(turn, previous=turns[number - 1])
                else:
                    segments += self._answer(turn)
        return segments

    def _control(self, token: str, is_learned: bool = False) -> Segment:
        controls = self._learned_controls if is_learned else self._ignored_controls
        if token not in controls:
            raise Unusable("missing control token", f"The tokenizer lacks {token}. Check `template`.")
        return controls[token]

    def _between(self, opener: str, body: list[Segment], closer: str) -> list[Segment]:
        return [self._control(opener), *body, self._control(closer)]

    def _tools_and_settings(self, chat: Chat, settings: str) -> list[Segment]:
        segments = []
        if chat.tools:
            definitions = _as_json([tool.given for tool in chat.tools])
            segments += self._between("[AVAILABLE_TOOLS]", [Segment(definitions)], "[/AVAILABLE_TOOLS]")
        if settings:
            segments += self._between("[MODEL_SETTINGS]", [Segment(settings)], "[/MODEL_SETTINGS]")
        return segments

    def _question(self, text: str, system_text: str) -> list[Segment]:
        prefix = f"{system_text}\n\n" if system_text else ""
        if self._puts_images_first and MEDIA_MARK in text:
            body = [Segment(prefix), *_split_at_media(_with_only_image_first(text))]
        elif self._version.spells_out_inst:
            body = _split_at_media(f"[INST] {prefix}{text} [/INST]")
        else:
            body = _split_at_media(prefix + text)

        if self._version.spells_out_inst:
            return body
        return self._between("[INST]", body, "[/INST]")

    def _content(self, turn: Turn, is_learned: bool) -> list[Segment]:
        """The texts of a system turn or an answer, with the reasoning among them."""
        segments = []
        for part in turn.parts:
            text = Segment(part.text, is_learned)
            if part.kind != "reasoning":
                segments.append(text)
            elif isinstance(part, UnclosedReasoning):
                segments += [self._control("[THINK]", is_learned), text]
            else:
                segments += [self._control("[THINK]", is_learned), text, self._control("[/THINK]", is_learned)]
        return segments

    def _answer(self, turn: Turn) -> list[Segment]:
        end_is_learned = turn.weight != 0
        body_is_learned = end_is_learned and not turn.is_wrong

        if isinstance(turn.content, tuple):  # an answer with reasoning keeps its spaces
            segments = self._content(turn, body_is_learned)
        elif turn.text or turn.calls:
            text = turn.text.rstrip(" ") if self._version.strips_answers else turn.text
            segments = [Segment(text, body_is_learned)]
        else:
            raise Unusable("empty answer", "An answer has only reasoning, which this tokenizer's format cannot show.")

        if turn.calls:
            segments += self._calls(turn.calls, body_is_learned)
        segments.append(self._control("</s>", end_is_learned))
        return segments

    def _calls(self, calls: tuple[Call, ...], is_learned: bool) -> list[Segment]:
        opener = self._control("[TOOL_CALLS]", is_learned)
        if self._version.calls == "JSON list":
            return [opener, Segment(_as_json([self._call_fields(call) for call in calls]), is_learned)]

        segments = []
        for call in calls:
            segments += [opener, Segment(call.name, is_learned)]
            if call.id and self._version.shows_call_ids:
                segments += [self._control("[CALL_ID]", is_learned), Segment(call.id, is_learned)]
            segments += [self._control("[ARGS]", is_learned), Segment(_as_json(call.arguments), is_learned)]
        return segments

    def _call_fields(self, call: Call) -> dict[str, object]:
        fields = {"name": call.name, "arguments": call.arguments}
        if call.id and self._version.shows_call_ids:
            fields["id"] = call.id
        return fields

    def _check_tool_turn(self, turn: Turn) -> None:
        """`turn` is a result, or an answer with calls."""
        if self._version.tools_before is None:
            raise Unusable("tool calls in v1", "Mistral v1 has no tools. Use a v3 tokenizer or newer.")
        if turn.calls and turn.text and not self._version.allows_text_beside_calls:
            raise Unusable("text beside tool calls", "One answer can hold both only from Mistral v7. Drop the text.")
        if turn.media and not self._version.allows_media_in_results:
            raise Unusable("media in a tool result", "A result can hold a picture only from Mistral v15. Drop it.")

    def _result(self, turn: Turn, previous: Turn) -> list[Segment]:
        form = self._version.results
        if form == "JSON with name":
            if previous.role == TOOL:
                raise Unusable("parallel tool results in v2", "Mistral v2 takes one result a turn. Use v3 or newer.")
            body = [Segment(_as_json([{"name": turn.name, "content": parse_payload(turn.text)}]))]
        elif form == "JSON with id":
            body = [Segment(_as_json({"content": parse_payload(turn.text), "call_id": turn.call_id}))]
        elif form == "id and text":
            body = [Segment(str(turn.call_id)), self._control("[TOOL_CONTENT]"), Segment(turn.text)]
        else:
            body = _split_at_media(turn.text)
        return self._between("[TOOL_RESULTS]", body, "[/TOOL_RESULTS]")


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _note_losses(chat: Chat, settings: str, shows_tools: bool) -> None:
    if settings and not shows_tools:
        chat.notes.add("model settings dropped, as no user's turn follows them")
    if chat.tools and not shows_tools:
        chat.notes.add("tools dropped, as the template has no place for them")
    if any(turn.reasoning for turn in chat.turns):
        chat.notes.add("reasoning dropped, as the template has no place for it")


def _with_only_image_first(text: str) -> str:
    """`mistral-common` swaps a question that is one text and then one image."""
    if text.count(MEDIA_MARK) == 1 and text.endswith(MEDIA_MARK):
        return MEDIA_MARK + text.removesuffix(MEDIA_MARK)
    return text


def _split_at_media(text: str) -> list[Segment]:
    if MEDIA_MARK not in text:
        return [Segment(text)]
    first, *others = text.split(MEDIA_MARK)
    segments = [Segment(first)]
    for other in others:
        segments += [Segment(MEDIA_ID), Segment(other)]
    return segments
