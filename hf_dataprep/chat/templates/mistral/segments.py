"""Lays a chat out as control tokens and texts. Each text is tokenized apart from its neighbours.

segments   <s>  [INST]  question  [/INST]  answer  </s>  [INST]  ...
learned     no    no       no        no     yes    yes     no
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from hf_dataprep.chat.model import ASSISTANT, MEDIA_MARK, SYSTEM, TOOL, USER, Call, Chat, Turn, Unusable
from hf_dataprep.chat.templates.mistral.normalizing import (
    joined_system_text,
    merge_neighbours,
    normalize,
    parse_payload,
)
from hf_dataprep.chat.templates.tokenizing import MEDIA_ID


class Segment(NamedTuple):
    value: str | int  # a text, or one id
    is_learned: bool = False


class MistralFormat:
    """One version of the format: 1, 2, 3 or 7. `puts_images_first` is for Pixtral's layout."""

    def __init__(self, version: int, control_ids: Mapping[str, int], puts_images_first: bool) -> None:
        self._version = version
        self._puts_images_first = puts_images_first
        # Most segments are control tokens, so these are made once.
        self._ignored_controls = {token: Segment(token_id, False) for token, token_id in control_ids.items()}
        self._learned_controls = {token: Segment(token_id, True) for token, token_id in control_ids.items()}

    def segments(self, original: Chat) -> list[Segment]:
        chat = normalize(original)
        turns = merge_neighbours(chat.turns)

        # Before v7 there are no system turns: their text goes into one of the user's.
        system_text = ""
        if self._version < 7:
            system_text = joined_system_text(original)
            turns = [turn for turn in turns if turn.role != SYSTEM]
            if turns[0].role != USER:
                turns.insert(0, Turn(USER, ""))

        questions = [number for number, turn in enumerate(turns) if turn.role == USER]
        last_question = questions[-1] if questions else -1
        question_with_system_text = 0 if self._version == 1 else last_question
        shows_tools = self._version > 1 and bool(questions)
        _note_losses(chat, shows_tools)

        segments = [self._control("<s>")]
        for number, turn in enumerate(turns):
            if turn.role == USER:
                if chat.tools and shows_tools and number == last_question:
                    segments += self._tools(chat)
                segments += self._question(turn.text, system_text if number == question_with_system_text else "")
            elif turn.role == SYSTEM:
                segments += [self._control("[SYSTEM_PROMPT]"), Segment(turn.text), self._control("[/SYSTEM_PROMPT]")]
            elif turn.role == ASSISTANT and not turn.calls:
                segments += self._answer(turn)
            else:
                self._check_tool_turn(turn)
                if self._version == 2 and number < last_question:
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

    def _tools(self, chat: Chat) -> list[Segment]:
        definitions = _as_json([tool.given for tool in chat.tools])
        return [self._control("[AVAILABLE_TOOLS]"), Segment(definitions), self._control("[/AVAILABLE_TOOLS]")]

    def _question(self, text: str, system_text: str) -> list[Segment]:
        prefix = f"{system_text}\n\n" if system_text else ""
        if self._puts_images_first and MEDIA_MARK in text:
            body = [Segment(prefix), *_split_at_media(_with_only_image_first(text))]
        elif self._version == 1:
            body = _split_at_media(f"[INST] {prefix}{text} [/INST]")  # v1 has no control tokens for these
        else:
            body = _split_at_media(prefix + text)

        if self._version == 1:
            return body
        return [self._control("[INST]"), *body, self._control("[/INST]")]

    def _answer(self, turn: Turn) -> list[Segment]:
        end_is_learned = turn.weight != 0
        body_is_learned = end_is_learned and not turn.is_wrong
        text = turn.text if self._version == 1 else turn.text.rstrip(" ")

        segments = [Segment(text, body_is_learned)]
        if turn.calls:
            calls = _as_json([self._call_fields(call) for call in turn.calls])
            segments += [self._control("[TOOL_CALLS]", body_is_learned), Segment(calls, body_is_learned)]
        segments.append(self._control("</s>", end_is_learned))
        return segments

    def _call_fields(self, call: Call) -> dict[str, object]:
        fields = {"name": call.name, "arguments": call.arguments}
        if call.id and self._version > 2:
            fields["id"] = call.id
        return fields

    def _check_tool_turn(self, turn: Turn) -> None:
        """`turn` is a result, or an answer with calls."""
        if self._version == 1:
            raise Unusable("tool calls in v1", "Mistral v1 has no tools. Use a v3 tokenizer or newer.")
        if turn.calls and turn.text and self._version < 7:
            raise Unusable("text beside tool calls", "Only Mistral v7 lets one answer hold both. Drop the text.")

    def _result(self, turn: Turn, previous: Turn) -> list[Segment]:
        opener = self._control("[TOOL_RESULTS]")
        if self._version == 2:
            if previous.role == TOOL:
                raise Unusable("parallel tool results in v2", "Mistral v2 takes one result a turn. Use v3 or newer.")
            body = [Segment(_as_json([{"name": turn.name, "content": parse_payload(turn.text)}]))]
        elif self._version == 3:
            body = [Segment(_as_json({"content": parse_payload(turn.text), "call_id": turn.call_id}))]
        else:
            body = [Segment(str(turn.call_id)), self._control("[TOOL_CONTENT]"), Segment(turn.text)]
        return [opener, *body, self._control("[/TOOL_RESULTS]")]


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _note_losses(chat: Chat, shows_tools: bool) -> None:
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
