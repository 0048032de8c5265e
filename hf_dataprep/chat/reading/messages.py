"""Reads a row as a chat: messages in any of the usual spellings, Alpaca, prompt and completion, or a preference."""

import json
from collections.abc import Mapping
from functools import reduce
from itertools import groupby
from typing import Any

from hf_dataprep.chat.model import ASSISTANT, MEDIA_MARK, SYSTEM, TOOL, USER, Chat, Turn, Unusable, join_texts
from hf_dataprep.chat.options import EncodingOptions
from hf_dataprep.chat.reading.media_tags import MEDIA_COLUMNS, place_media, read_media_part
from hf_dataprep.chat.reading.tools import link_calls, parse_if_json, read_calls, read_tools

_CALL = "function_call"
_ROLES = dict.fromkeys(["user", "human"], USER) | dict.fromkeys(["system", "developer"], SYSTEM)
_ROLES |= dict.fromkeys(["assistant", "gpt", "model", "bot"], ASSISTANT) | dict.fromkeys([_CALL, "tool_call"], _CALL)
_ROLES |= dict.fromkeys(["tool", "observation", "function", "function_response", "tool_response", "ipython"], TOOL)
MESSAGE_COLUMNS = ("messages", "conversations", "conversation")
_ANSWER_COLUMNS = ("output", "response", "completion")
_BAD_LABELS = ("false", "0", "0.0", "bad", "rejected")
_MEDIA_PARTS = ("image", "image_url", "input_image", "video", "video_url")


def _first(row: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if (value := row.get(name)) is not None:
            return value
    return None


def _text(value: Any, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
        raise Unusable("not text", f"{what} holds {type(value).__name__}, not text.")
    if MEDIA_MARK in (text := str(value)):
        raise Unusable("reserved character", f"{what} holds U+10FDFF, which stands for media here. Remove it.")
    return text


def _read_parts(turn: Turn, parts: Any) -> None:
    for part in parts:
        kind = "text" if isinstance(part, str) else part.get("type") or "text" if isinstance(part, Mapping) else None
        value = _first(part, ("text", "value", "content", "thinking")) if isinstance(part, Mapping) else part
        if kind in ("text", "input_text", "output_text"):
            turn.text = join_texts(turn.text, _text(value, "A text part"))
        elif kind in ("reasoning", "thinking"):
            turn.reasoning = join_texts(turn.reasoning, _text(value, "A reasoning part"))
        elif kind in ("tool_call", _CALL) and turn.role == ASSISTANT:
            turn.calls += read_calls(part if value is None else value)
        elif kind in _MEDIA_PARTS and turn.role == USER:
            turn.text, turn.media = turn.text + MEDIA_MARK, (*turn.media, read_media_part(part))
        else:
            raise Unusable("unknown content part", f"A {turn.role} turn cannot hold a part of type {kind!r}.")


def _read_turn(message: Any) -> Turn:
    if not isinstance(message, Mapping):
        raise Unusable("bad message", f"A message is an object with a role and content; got {str(message)[:60]!r}.")
    if (named := message.get("role") or message.get("from")) is None:
        message = {str(key).lower(): value for key, value in message.items()}
        named = message.get("role") or message.get("from")
    if (role := _ROLES.get(str(named).strip().lower())) is None:
        raise Unusable("unknown role", f"Roles are user, assistant, system and tool; got {named!r}.")
    content = _first(message, ("content", "value"))
    if role == _CALL:
        turn = Turn(ASSISTANT, "", read_calls(content))
    elif isinstance(content, str):
        turn = Turn(role, _text(content, "A turn"))
    elif role == TOOL and content is not None and not _are_parts(content):
        turn = Turn(role, json.dumps(content, ensure_ascii=False))
    elif isinstance(content, list | tuple):
        _read_parts(turn := Turn(role, "", had_parts=bool(content)), content)
    else:
        turn = Turn(role, "" if content is None and role != USER else _text(content, f"A {role} turn"))
    if turn.role == ASSISTANT and len(message) > 2 - (content is None):
        _read_answer_details(turn, message)
    elif role == TOOL:
        turn.call_id, turn.name = (
            str(value) if (value := message.get(key)) else None for key in ("tool_call_id", "name")
        )
    return turn


def _are_parts(content: Any) -> bool:
    return isinstance(content, list) and all(
        isinstance(part, Mapping) and part.get("type") == "text" for part in content
    )


def _read_answer_details(turn: Turn, message: Mapping[str, Any]) -> None:
    if calls := message.get("tool_calls") or message.get(_CALL):
        turn.calls += read_calls(calls)
    turn.reasoning = turn.reasoning or _text(
        _first(message, ("reasoning_content", "reasoning", "thinking")) or "", "Reasoning"
    )
    turn.weight = _first(message, ("weight", "train", "loss"))
    turn.is_wrong = message.get("type") == "wrong answer"
    if turn.weight not in (None, 0, 1):
        raise Unusable("bad weight", f"A turn's weight is 0 or 1; got {turn.weight!r}.")


def _as_messages(value: Any, role: str) -> list[Any]:
    if isinstance(value, list | tuple) and all(isinstance(item, Mapping) and "type" not in item for item in value[:1]):
        return list(value)
    return [value] if isinstance(value, Mapping) else [{"role": role, "content": value}]


def _messages(row: Mapping[str, Any], column: str | None) -> list[Any]:
    listed, answer = _first(row, (column,) if column else MESSAGE_COLUMNS), _first(row, _ANSWER_COLUMNS)
    chosen = None if column else row.get("chosen")
    if listed is not None:
        messages, answer = parse_if_json(listed) if isinstance(listed, str) else listed, None  # CSV holds it as text
        if not isinstance(messages, list | tuple):
            raise Unusable("bad message", f"Expected a list of messages; got {str(listed)[:60]!r}.")
        messages = list(messages)
    elif column or (_first(row, ("instruction", "prompt")) is None and not isinstance(chosen, list)):
        wanted = column or "messages, conversations, instruction or prompt"
        raise Unusable("not a chat", f"It has no {wanted}, only: {', '.join(map(str, row))}. See --messages-column.")
    elif row.get("instruction") is not None:
        pairs = row.get("history") or []
        pairs = parse_if_json(pairs) if isinstance(pairs, str) else pairs
        if not isinstance(pairs, list) or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise Unusable("bad message", f"`history` is a list of [question, answer] pairs; got {str(pairs)[:60]!r}.")
        history = [turn for pair in pairs for turn in zip((USER, ASSISTANT), pair, strict=True)]
        asked = [
            _text(row[name], name) for name in ("instruction", "input", "context") if row.get(name) not in (None, [])
        ]
        question = reduce(join_texts, asked, "")
        messages = [{"role": role, "content": text} for role, text in [*history, (USER, question)]]
    else:
        messages = [] if row.get("prompt") is None else _as_messages(row["prompt"], USER)
    if chosen is None:
        return messages if answer is None else messages + _as_messages(answer, ASSISTANT)
    ending = _as_messages(chosen, ASSISTANT)
    if ending and _read_turn(ending[0]).role in (USER, SYSTEM):  # `chosen` is the whole chat
        return ending
    return messages if messages[-len(ending) :] == ending else messages + ending


def _check_label(row: Mapping[str, Any], column: str | None) -> None:
    for name in (column, "kto_tag") if column == "label" else (column,) if column else ():
        if (label := row.get(name)) is not None and str(label).strip().lower() in _BAD_LABELS:
            detail = f"Its {name} is {label!r}. If that column does not mark bad answers, set --label-column ''."
            raise Unusable("labelled as bad", detail, is_expected=True)


def _check_answers(turns: list[Turn]) -> None:
    """An empty answer may stand beside another, with which it merges."""
    if any(turn.role == ASSISTANT and not (turn.text or turn.calls) for turn in turns):
        for (role, _), run in groupby(turns, lambda turn: (turn.role, turn.weight)):
            if role == ASSISTANT and not any(turn.text or turn.calls for turn in run):
                raise Unusable("empty answer", "An assistant's turn has neither text nor a tool call.")


def _place_system(turns: list[Turn], row: Mapping[str, Any], options: EncodingOptions) -> list[Turn]:
    own = [turn.text for turn in turns if turn.role == SYSTEM]
    system = _text(row.get("system") or row.get("system_prompt") or "", "system") or (
        None if own else options.system_message
    )
    if system and system not in own:
        turns = [Turn(SYSTEM, system), *turns]
    if options.system_placement != "every":
        return turns
    prefix, previous = "", None
    for turn in turns:
        if turn.role == SYSTEM:
            prefix = join_texts(prefix, turn.text) if previous == SYSTEM else turn.text
        elif turn.role == USER and prefix and previous != USER:
            turn.text = f"{prefix}\n\n{turn.text}"
        previous = turn.role
    return [turn for turn in turns if turn.role != SYSTEM]


def read_chat(row: Mapping[str, Any], options: EncodingOptions, expects_media: bool) -> Chat:
    """The row is not changed."""
    _check_label(row, options.label_column)
    turns = _place_system([_read_turn(message) for message in _messages(row, options.messages_column)], row, options)
    _check_answers(turns)
    chat = Chat(turns, read_tools(row.get("tools") or row.get("functions")))
    if options.media is not False:
        if (
            expects_media
            or any(turn.media or "<" in turn.text for turn in turns)
            or not row.keys().isdisjoint(MEDIA_COLUMNS)
        ):
            place_media(chat, row, expects_media)
    elif any(turn.media for turn in turns):
        raise Unusable("media", "It holds an image or a video, and media are turned off. Drop --no-media.")
    while turns and turns[-1].role != ASSISTANT:
        turns.pop()
        chat.notes.add("turns after the last answer dropped")
    if not turns:
        raise Unusable("no answer", "It has no assistant's turn, so there is nothing to learn.")
    if any(turn.calls or turn.role == TOOL for turn in turns):
        link_calls(turns)
    return chat
