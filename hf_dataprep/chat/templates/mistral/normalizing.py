"""What `mistral-common` does to a chat before it encodes it. Nothing here changes the chat that it is given."""

import re
import string
from dataclasses import replace
from typing import NamedTuple

import xxhash

from hf_dataprep.chat.model import ASSISTANT, DEVELOPER, MEDIA_MARK, SYSTEM, TOOL, USER, Call, Chat, Tool, Turn
from hf_dataprep.chat.reading.values import join_paragraphs, parse_if_json

_ID_LENGTH = 9
_ID_CHARACTERS = string.digits + string.ascii_letters
_VALID_ID = re.compile(f"[{_ID_CHARACTERS}]{{{_ID_LENGTH}}}")


def normalize(chat: Chat) -> Chat:
    """The chat under Mistral's rules. It shares its `notes` with the original.

    - Each turn's content is one text, and a developer's turn is a plain system turn.
    - A call's arguments are parsed, its id has nine letters and digits, and each result has the id of its call.
    - A tool has a name, a description and parameters, and nothing else.
    """
    if not chat.tools and all(map(_is_plain, chat.turns)):
        return chat
    turns = [_flattened_copy(turn) for turn in chat.turns]
    _link_calls(turns, ends_the_row=not chat.is_cut)
    return replace(chat, turns=turns, tools=[_trimmed(tool) for tool in chat.tools])


def parse_payload(value: object) -> object:
    """Read arguments or a result: nothing is an empty object, and a text that is not JSON stays text."""
    if value is None or value == "":
        return {}
    return parse_if_json(value)


def joined_system_text(chat: Chat) -> str:
    """All system turns as one text, for versions before v7. Give the original: an empty turn counts if it has parts."""
    return "\n\n".join(_joined_text(turn) for turn in chat.turns if turn.role == SYSTEM and turn.content)


def merge_neighbours(turns: list[Turn]) -> list[Turn]:
    """Join neighbouring turns of the user, and neighbouring answers that are learned alike. Give normalized turns."""
    merged = turns[:1]
    for turn in turns[1:]:
        last = merged[-1]
        is_alike = turn.role == last.role and turn.weight == last.weight and turn.is_wrong == last.is_wrong
        if is_alike and turn.role in (USER, ASSISTANT):
            content = _join_turn_texts(last.text, turn.text)
            merged[-1] = replace(last, content=content, media=last.media + turn.media, calls=last.calls + turn.calls)
        else:
            merged.append(turn)
    return merged


def _join_turn_texts(first: str, second: str) -> str:
    if first.endswith(MEDIA_MARK) or second.startswith(MEDIA_MARK):
        return first + second
    return join_paragraphs([first, second])


def _is_plain(turn: Turn) -> bool:
    """Whether no rule touches the turn, as in most chats, which then need no copy."""
    return isinstance(turn.content, str) and not turn.calls and turn.role != TOOL and turn.given_role != DEVELOPER


def _flattened_copy(turn: Turn) -> Turn:
    reasoning_in_parts = join_paragraphs(part.text for part in turn.parts if part.kind == "reasoning")
    return Turn(
        turn.role,
        _joined_text(turn),
        media=turn.media,
        calls=tuple(map(_parsed_call, turn.calls)),
        reasoning=reasoning_in_parts or turn.reasoning,
        weight=turn.weight,
        is_wrong=turn.is_wrong,
        call_id=turn.call_id,
        name=turn.name,
    )


def _joined_text(turn: Turn) -> str:
    """The parts as one text, with a blank line between two texts and nothing beside a picture."""
    if isinstance(turn.content, str):
        return turn.content
    text = ""
    separator = ""
    for part in turn.parts:
        if part.kind == "text" and part.text:
            text += separator + part.text
            separator = "\n\n"
        elif part.kind in ("image", "video"):
            text += part.text
            separator = ""
    return text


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
