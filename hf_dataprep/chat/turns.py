"""One message, in any of the usual spellings, as a `Turn`: with tools as OpenAI, ShareGPT and Hermes write them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hf_dataprep.chat.messages import (
    ASSISTANT,
    DEVELOPER,
    MEDIA_MARK,
    SYSTEM,
    TOOL,
    USER,
    Call,
    Fields,
    Media,
    MediaKind,
    Part,
    Role,
    Tool,
    Turn,
    Unusable,
    first_present,
    parse_if_json,
    read_text,
)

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
        turn.calls = _read_calls(content)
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
            turn.calls += _read_calls(entry if value is None else value)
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
        turn.calls += _read_calls(calls)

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


def read_tools(value: object) -> list[Tool]:
    """A row's tools, from one or a list of them, as objects or as JSON text."""
    if not value:
        return []
    return _named_functions(value, reason="bad tool")


def _read_calls(value: object) -> tuple[Call, ...]:
    """An answer's calls, from one or a list of them, as objects or as JSON text."""
    calls = []
    for name, function, entry in _named_functions(value, reason="bad tool call"):
        arguments = function.get("arguments", function.get("parameters"))
        call_id = None if entry.get("id") is None else str(entry["id"])
        calls.append(Call(name, arguments, call_id, given=entry))
    return tuple(calls)


def _named_functions(value: object, reason: str) -> list[Tool]:
    """Tools and calls are written alike: `{"name": ...}`, either bare or inside `{"function": ...}`."""
    parsed = parse_if_json(value)
    entries = parsed if isinstance(parsed, list | tuple) else [parsed]
    return [_named_function(parse_if_json(entry), reason) for entry in entries]


def _named_function(entry: object, reason: str) -> Tool:
    if isinstance(entry, Mapping):
        function = entry.get("function") or entry
        if isinstance(function, Mapping) and isinstance(function.get("name"), str):
            return Tool(function["name"], function, given=entry)
    raise Unusable(reason, f'Expected JSON with a "name"; got {str(entry)[:80]!r}.')


def check_results_have_calls(turns: list[Turn]) -> None:
    """Each tool result needs a call of its own in the latest run of answers."""
    unanswered_calls = 0
    previous_role = None
    for number, turn in enumerate(turns, start=1):
        if turn.role == ASSISTANT:
            if previous_role != ASSISTANT:
                unanswered_calls = 0
            unanswered_calls += len(turn.calls)
        elif turn.role == TOOL:
            if unanswered_calls == 0:
                raise Unusable("tool result without a call", f"Turn {number} answers no call. Add it, or drop this.")
            unanswered_calls -= 1
        previous_role = turn.role


def has_tagged_calls(turns: list[Turn]) -> bool:
    """Tags are only text unless the chat has results, and no other calls that they could answer."""
    if not any(turn.role == TOOL for turn in turns) or any(turn.calls for turn in turns):
        return False
    return any(turn.role == ASSISTANT and "<tool_call>" in turn.text for turn in turns)


def read_tagged_calls(turns: list[Turn]) -> list[Turn]:
    """Hermes' form of tool use, in which calls and results are tagged JSON inside the text of a turn.

        gpt:   <tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>
        tool:  <tool_response>2</tool_response>

    They become real calls and results, so that each template can write them in its own way.
    """
    rewritten = []
    for turn in turns:
        if turn.role == ASSISTANT and isinstance(turn.content, str):
            rewritten.append(_with_calls(turn))
        elif turn.role == TOOL and isinstance(turn.content, str):
            rewritten += _separate_results(turn)
        else:
            rewritten.append(turn)
    return rewritten


def _split_at_tags(text: str, tag: str) -> tuple[list[str], str]:
    """What each pair of tags holds, and the text outside them."""
    # The content may not hold an opening tag, so that one which is merely mentioned stays text.
    sections = re.split(f"<{tag}>((?:(?!<{tag}>).)*?)</{tag}>", text, flags=re.DOTALL)
    inside = [section.strip() for section in sections[1::2]]
    outside = "\n".join(section.strip() for section in sections[::2] if section.strip())
    return inside, outside


def _with_calls(answer: Turn) -> Turn:
    tagged, text = _split_at_tags(answer.text, "tool_call")
    if not tagged:
        return answer
    calls = _read_calls(tagged)
    entries = [{"type": "function", "function": {"name": call.name, "arguments": call.arguments}} for call in calls]
    message: dict[str, object] = {"role": ASSISTANT, "content": text, "tool_calls": entries}
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    return replace(read_turn(message), weight=answer.weight, is_wrong=answer.is_wrong)


def _separate_results(turn: Turn) -> list[Turn]:
    """One turn holds the results of all the calls before it."""
    results, other_text = _split_at_tags(turn.text, "tool_response")
    if not results or other_text:
        return [turn]
    return [read_turn({"role": TOOL, "content": result}) for result in results]
