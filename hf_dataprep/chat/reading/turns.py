"""One message, in any of the usual spellings, as a `Turn`."""

import json
from collections.abc import Mapping, Sequence

from hf_dataprep.chat.model import (
    ASSISTANT,
    DEVELOPER,
    MEDIA_MARK,
    SYSTEM,
    TOOL,
    USER,
    Fields,
    Media,
    MediaKind,
    Part,
    Role,
    Turn,
    Unusable,
)
from hf_dataprep.chat.reading.tools import read_calls
from hf_dataprep.chat.reading.values import first_present, read_text

_ROLES: dict[str, Role] = {
    "system": SYSTEM,
    DEVELOPER: SYSTEM,
    "user": USER,
    "human": USER,
    "assistant": ASSISTANT,
    "gpt": ASSISTANT,
    "model": ASSISTANT,
    "bot": ASSISTANT,
    "function_call": ASSISTANT,
    "tool_call": ASSISTANT,
    "tool": TOOL,
    "observation": TOOL,
    "function": TOOL,
    "function_response": TOOL,
    "tool_response": TOOL,
    "ipython": TOOL,
}
_CALLING_ROLES = ("function_call", "tool_call")  # the content of such a message is its calls

# The `type` of a content part.
_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_PARTS = ("reasoning", "thinking")
_CALL_PARTS = ("tool_call", "function_call")
_IMAGE_PARTS = ("image", "image_url", "input_image")
_VIDEO_PARTS = ("video", "video_url")


def read_turn(message: object) -> Turn:
    """Read a message with `role` and `content`, or with `from` and `value`."""
    if not isinstance(message, (dict, Mapping)):  # `dict` comes first as its check is much the faster
        raise Unusable("bad message", f"A message is an object with a role and content; got {str(message)[:60]!r}.")

    fields = message
    named_role = fields.get("role") or fields.get("from")
    if named_role is None:  # the keys may be in another case
        fields = {str(key).lower(): value for key, value in message.items()}
        named_role = fields.get("role") or fields.get("from")
    given_role = str(named_role).strip().lower()
    if given_role not in _ROLES:
        raise Unusable("unknown role", f"Roles are user, assistant, system and tool; got {named_role!r}.")

    turn = Turn(_ROLES[given_role], None, given=message, given_role=given_role)
    content = first_present(fields, ("content", "value"))
    _read_content(turn, content)

    has_only_role_and_content = len(fields) == 2 and content is not None
    if turn.role == ASSISTANT and not has_only_role_and_content:
        _read_answer_details(turn, fields)
    elif turn.role == TOOL:
        turn.call_id = _optional_text(fields.get("tool_call_id"))
        turn.name = _optional_text(fields.get("name"))
    return turn


def _optional_text(value: object) -> str | None:
    return str(value) if value else None


def _read_content(turn: Turn, content: object) -> None:
    if turn.given_role in _CALLING_ROLES:
        turn.calls = read_calls(content)
    elif isinstance(content, str):
        turn.content = read_text(content, "A turn")
    elif content is None and turn.role != USER:
        turn.content = None
    elif turn.role == TOOL and not _is_list_of_parts(content):
        turn.content = json.dumps(content, ensure_ascii=False)  # the tool returned data
    elif isinstance(content, list | tuple):
        _read_parts(turn, content)
    else:
        turn.content = read_text(content, f"A {turn.role} turn")


def _is_list_of_parts(content: object) -> bool:
    return isinstance(content, list) and all(map(_is_result_part, content))


def _is_result_part(entry: object) -> bool:
    """A tool's data may say `"type": "image"` too, but then it has other keys."""
    if not isinstance(entry, Mapping):
        return False
    if entry.get("type") in _IMAGE_PARTS:
        return entry.keys() <= {"type", "image", "image_url"}
    return entry.get("type") == "text"


def _read_parts(turn: Turn, entries: Sequence[object]) -> None:
    """Set the turn's content, and add the calls and the media that are among the entries."""
    parts = []
    for entry in entries:
        if isinstance(entry, str):
            parts.append(Part("text", read_text(entry, "A text part")))
            continue
        if not isinstance(entry, Mapping):
            raise _unknown_part(turn, None)

        part_type = entry.get("type") or "text"
        value = first_present(entry, ("text", "value", "content", "thinking"))
        if part_type in _TEXT_PARTS:
            parts.append(Part("text", read_text(value, "A text part")))
        elif part_type in _REASONING_PARTS:
            parts.append(Part("reasoning", read_text(value, "A reasoning part")))
        elif part_type in _CALL_PARTS and turn.role == ASSISTANT:
            turn.calls += read_calls(entry if value is None else value)
        elif part_type in _IMAGE_PARTS + _VIDEO_PARTS and turn.role in (USER, TOOL):
            medium = _read_medium(entry, part_type)
            parts.append(Part(medium.kind, MEDIA_MARK))
            turn.media += (medium,)
        else:
            raise _unknown_part(turn, part_type)
    turn.content = tuple(parts)


def _unknown_part(turn: Turn, part_type: object) -> Unusable:
    return Unusable("unknown content part", f"A {turn.role} turn cannot hold a part of type {part_type!r}.")


def _read_medium(entry: Fields, part_type: str) -> Media:
    """A part without a value gives a medium without one. That takes the next entry of the row's column later."""
    kind: MediaKind = "video" if part_type in _VIDEO_PARTS else "image"
    value = first_present(entry, (part_type, kind, f"{kind}_url", "url", "path", "value"))
    if isinstance(value, Mapping) and "url" in value:
        value = value["url"]
    return Media(kind, value)


def _read_answer_details(turn: Turn, fields: Fields) -> None:
    calls = fields.get("tool_calls") or fields.get("function_call")
    if calls:
        turn.calls += read_calls(calls)

    has_reasoning_parts = any(part.kind == "reasoning" and part.text for part in turn.parts)
    if not has_reasoning_parts:
        reasoning = first_present(fields, ("reasoning_content", "reasoning", "thinking"))
        turn.reasoning = read_text(reasoning or "", "Reasoning")

    weight = first_present(fields, ("weight", "train", "loss"))
    if weight not in (None, 0, 1):  # False and True are equal to 0 and 1
        raise Unusable("bad weight", f"A turn's weight is 0 or 1; got {weight!r}.")
    if weight is not None:
        turn.weight = 1 if weight else 0
    turn.is_wrong = fields.get("type") == "wrong answer"
