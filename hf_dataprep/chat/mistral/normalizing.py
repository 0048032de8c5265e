"""What `mistral-common` does to a chat before it encodes it. Nothing here changes the chat that it is given."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import xxhash

from hf_dataprep.chat.messages import (
    ASSISTANT,
    DEVELOPER,
    MEDIA_MARK,
    SYSTEM,
    TOOL,
    USER,
    Call,
    Chat,
    Part,
    Tool,
    Turn,
    Unusable,
    join_paragraphs,
    parse_if_json,
)
from hf_dataprep.chat.mistral.versions import V3, Version

_ID_LENGTH = 9
_ID_CHARACTERS = string.digits + string.ascii_letters
_VALID_ID = re.compile(f"[{_ID_CHARACTERS}]{{{_ID_LENGTH}}}")


class UnclosedReasoning(Part):
    """Reasoning that the user marked with `"closed": false`. It gets no [/THINK]."""


def normalize(chat: Chat, version: Version = V3) -> Chat:
    """The chat under Mistral's rules. It shares its `notes` with the original.

    - Each turn's content is one text, and a developer's turn is a plain system turn. Where the version shows a turn's
      reasoning, the content is parts, of which no two texts are neighbours. Elsewhere it is left in `reasoning`.
    - A call's arguments are parsed, its id has nine letters and digits, and each result has the id of its call.
    - A tool has a name, a description and parameters, and nothing else.
    """
    if not chat.tools and all(_is_plain(turn, version) for turn in chat.turns):
        return chat
    turns = [_flattened_copy(turn, version) for turn in chat.turns]
    _link_calls(turns, ends_the_row=not chat.is_cut)
    if version.sorts_results:
        turns = _with_results_in_order(turns)
    return replace(chat, turns=turns, tools=[_trimmed(tool) for tool in chat.tools])


def parse_payload(value: object) -> object:
    """Read arguments or a result: nothing is an empty object, and a text that is not JSON stays text."""
    if value is None or value == "":
        return {}
    return parse_if_json(value)


def joined_system_text(chat: Chat) -> str:
    """All system turns as one text, for versions before v7. Give the original: an empty turn counts if it has parts."""
    system_turns = [turn for turn in chat.turns if turn.role == SYSTEM and turn.content]
    return "\n\n".join(_joined_text(turn.parts, "\n\n") for turn in system_turns)


def merge_neighbours(turns: list[Turn]) -> list[Turn]:
    """Join neighbouring turns of the user, and neighbouring answers that are learned alike. Give normalized turns."""
    merged = turns[:1]
    for turn in turns[1:]:
        last = merged[-1]
        is_alike = turn.role == last.role and turn.weight == last.weight and turn.is_wrong == last.is_wrong
        if is_alike and turn.role in (USER, ASSISTANT):
            content = _join_contents(last, turn)
            merged[-1] = replace(last, content=content, media=last.media + turn.media, calls=last.calls + turn.calls)
        else:
            merged.append(turn)
    return merged


def _join_contents(first: Turn, second: Turn) -> str | tuple[Part, ...]:
    if isinstance(first.content, tuple) or isinstance(second.content, tuple):
        return _with_texts_joined(first.parts + second.parts, "\n\n")
    if first.text.endswith(MEDIA_MARK) or second.text.startswith(MEDIA_MARK):
        return first.text + second.text
    return join_paragraphs([first.text, second.text])


def _is_plain(turn: Turn, version: Version) -> bool:
    """Whether no rule touches the turn, as in most chats, which then need no copy."""
    if turn.role in version.reasoning_in and _has_reasoning_field(turn):
        return False
    return isinstance(turn.content, str) and not turn.calls and turn.role != TOOL and turn.given_role != DEVELOPER


def _has_reasoning_field(turn: Turn) -> bool:
    """An empty one counts: it teaches the model to open and close its reasoning at once."""
    if turn.reasoning:
        return True
    if turn.role != ASSISTANT or turn.given is None:
        return False
    return "" in (turn.given.get("reasoning_content"), turn.given.get("reasoning"))


def _flattened_copy(turn: Turn, version: Version) -> Turn:
    copy = Turn(
        turn.role,
        _joined_text(turn.parts, version.part_separator),
        media=turn.media,
        calls=tuple(map(_parsed_call, turn.calls)),
        weight=turn.weight,
        is_wrong=turn.is_wrong,
        call_id=turn.call_id,
        name=turn.name,
    )
    reasoning_parts = [part.text for part in turn.parts if part.kind == "reasoning"]
    if turn.role not in version.reasoning_in:
        copy.reasoning = join_paragraphs(reasoning_parts) or turn.reasoning
    elif reasoning_parts and not turn.reasoning:
        copy.content = _with_texts_joined(_with_unclosed_marked(turn), version.part_separator)
    elif _has_reasoning_field(turn):
        copy.content = _with_texts_joined([Part("reasoning", turn.reasoning), *turn.parts], version.part_separator)
    return copy


def _with_unclosed_marked(turn: Turn) -> list[Part]:
    """A `Part` has no field for `closed`, so it is looked up in the user's own message."""
    entries = (turn.given or {}).get("content")
    if not isinstance(entries, list):
        return list(turn.parts)
    closed = (
        entry.get("closed")
        for entry in entries
        if isinstance(entry, Mapping) and entry.get("type") in ("thinking", "reasoning")
    )
    parts = []
    for part in turn.parts:
        is_unclosed = part.kind == "reasoning" and next(closed, None) is False
        parts.append(UnclosedReasoning(*part) if is_unclosed else part)
    return parts


def _with_texts_joined(parts: Iterable[Part], separator: str) -> tuple[Part, ...]:
    """The parts, with one text for each run that reasoning does not break."""
    joined: list[Part] = []
    for is_reasoning, run in groupby(parts, key=lambda part: part.kind == "reasoning"):
        if is_reasoning:
            joined += run
        else:
            joined.append(Part("text", _joined_text(run, separator)))
    return tuple(joined)


def _joined_text(parts: Iterable[Part], separator: str) -> str:
    """The parts as one text without their reasoning, with the separator between two texts but not beside a picture."""
    text = ""
    follows_text = False
    for part in parts:
        if part.kind == "text" and part.text:
            text += separator + part.text if follows_text else part.text
            follows_text = True
        elif part.kind in ("image", "video"):
            text += part.text
            follows_text = False
    return text


def _with_results_in_order(turns: list[Turn]) -> list[Turn]:
    """Sort each run of results by their calls. From v13 that order is all that links the two."""
    ordered: list[Turn] = []
    call_ids: list[str | None] = []
    for role, run in groupby(turns, key=lambda turn: turn.role):
        neighbours = list(run)
        if role == ASSISTANT:
            call_ids = [call.id for turn in neighbours for call in turn.calls]
        elif role == TOOL:
            if Counter(turn.call_id for turn in neighbours) != Counter(call_ids):
                raise Unusable(
                    "results do not match calls", "From Mistral v11 each call needs one result, with that call's id."
                )
            positions = {call_id: position for position, call_id in enumerate(call_ids)}
            neighbours.sort(key=lambda turn: positions[turn.call_id])
        ordered += neighbours
    return ordered


def _parsed_call(call: Call) -> Call:
    call_id = None if call.id in ("", "null") else call.id  # "null" is how `mistral-common` writes no id
    return Call(call.name, parse_payload(call.arguments), call_id, call.given)


def _trimmed(tool: Tool) -> Tool:
    function = {
        "name": tool.name,
        "description": tool.function.get("description") or "",
        "parameters": parse_if_json(tool.function.get("parameters") or {}),
    }
    return Tool(tool.name, function, given={"type": "function", "function": function})


class _OpenCall(NamedTuple):
    """A call that has no result yet."""

    given_id: str | None
    final_id: str | None


def _link_calls(turns: list[Turn], ends_the_row: bool) -> None:
    """Give each call a valid id, and each result the id of its call, in place."""
    open_calls: list[_OpenCall] = []
    previous_role = None
    for turn_number, turn in enumerate(turns):
        if turn.role == ASSISTANT:
            if previous_role != ASSISTANT:
                open_calls = []
            nothing_follows = ends_the_row and turn_number == len(turns) - 1
            calls = []
            for call_number, call in enumerate(turn.calls):
                may_stay = _is_valid(call.id) or (call.id is None and nothing_follows)
                final_id = call.id if may_stay else _new_id(call, turn_number, call_number)
                calls.append(call._replace(id=final_id))
                open_calls.append(_OpenCall(call.id, final_id))
            turn.calls = tuple(calls)
        elif turn.role == TOOL:
            turn.call_id = _close_call(open_calls, turn.call_id)
        previous_role = turn.role


def _close_call(open_calls: list[_OpenCall], result_id: str | None) -> str | None:
    """Take out the call that a result answers, found by its id or else in order, and return the result's final id."""
    given_ids = [call.given_id for call in open_calls]
    answered = open_calls.pop(given_ids.index(result_id) if result_id in given_ids else 0)
    if _is_valid(result_id) and None not in given_ids:
        return result_id
    return answered.final_id


def _is_valid(call_id: str | None) -> bool:
    return call_id is not None and _VALID_ID.fullmatch(call_id) is not None


def made_up_call_id(call: Call, turn_number: int, call_number: int) -> str:
    """For a call that has none. It has the nine characters that the strictest templates ask for."""
    return _new_id(_parsed_call(call), turn_number, call_number)


def _new_id(call: Call, turn_number: int, call_number: int) -> str:
    """The model learns these ids, so they should look random. A hash keeps them the same from run to run."""
    # Any change to this text changes the ids in users' packs.
    seed = f"(Call(name={call.name!r}, arguments={call.arguments!r}, id={call.id!r}), {turn_number}, {call_number})"
    number = xxhash.xxh3_64_intdigest(seed.encode())
    characters = []
    for _ in range(_ID_LENGTH):
        number, digit = divmod(number, len(_ID_CHARACTERS))
        characters.append(_ID_CHARACTERS[digit])
    return "".join(characters)
