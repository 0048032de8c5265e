"""Tools, calls and results, in OpenAI's and ShareGPT's forms."""

import json
import re
import string
from collections.abc import Mapping
from typing import Any

import xxhash

from hf_dataprep.chat.model import ASSISTANT, TOOL, Call, Turn, Unusable

_MISTRAL_ID = re.compile(r"[a-zA-Z0-9]{9}")
_ID_CHARACTERS = string.digits + string.ascii_letters


def parse_if_json(text: str) -> Any:
    """As Mistral reads arguments and results: nothing is an empty object, and what is not JSON stays text."""
    try:
        return json.loads(text or "{}")
    except (ValueError, RecursionError):
        return text


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def _functions(value: Any, reason: str) -> list[tuple[Mapping[str, Any], Mapping[str, Any]]]:
    """Each entry with its function, from one or a list of them, as objects or as JSON text."""
    value = parse_if_json(value) if isinstance(value, str) else value
    found = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        entry = parse_if_json(entry) if isinstance(entry, str) else entry
        function = entry.get("function") or entry if isinstance(entry, Mapping) else None
        if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
            raise Unusable(reason, f'Expected JSON with a "name"; got {str(entry)[:80]!r}.')
        found.append((entry, function))
    return found


def read_tools(value: Any) -> list[dict[str, Any]]:
    tools = []
    for _, function in _functions(value, "bad tool") if value else ():
        parameters = function.get("parameters") or {}
        described = {"name": function["name"], "description": function.get("description") or ""}
        described["parameters"] = parse_if_json(parameters) if isinstance(parameters, str) else parameters
        tools.append({"type": "function", "function": described})
    return tools


def read_calls(value: Any) -> tuple[Call, ...]:
    calls = []
    for entry, function in _functions(value, "bad tool call"):
        arguments, call_id = function.get("arguments", function.get("parameters")), entry.get("id")
        arguments = parse_if_json(arguments or "") if isinstance(arguments, str | None) else arguments
        calls.append(Call(function["name"], arguments, None if call_id in (None, "", "null") else str(call_id)))
    return tuple(calls)


def _new_id(*seed: Any) -> str:
    """The model learns these, so they should look random; a hash keeps them the same from run to run."""
    number = xxhash.xxh3_64_intdigest(repr(seed).encode())
    return "".join(_ID_CHARACTERS[number // 62**place % 62] for place in range(9))


def link_calls(turns: list[Turn]) -> None:
    """Give calls ids in Mistral's form, and each result its call's id: by the old id, or else in order."""
    waiting: list[tuple[str | None, Call]] = []
    previous = None
    for number, turn in enumerate(turns):
        if turn.role == ASSISTANT:
            waiting = waiting if previous == ASSISTANT else []
            calls = []
            for place, call in enumerate(turn.calls):
                needs_none = call.id is None and number == len(turns) - 1  # nothing will refer to it
                is_kept = needs_none or _MISTRAL_ID.fullmatch(call.id or "")
                calls.append(call if is_kept else call._replace(id=_new_id(call, number, place)))
                waiting.append((call.id, calls[-1]))
            turn.calls = tuple(calls)
        elif turn.role == TOOL:
            is_valid = _MISTRAL_ID.fullmatch(turn.call_id or "")
            if not waiting:
                raise Unusable(
                    "tool result without a call", f"Turn {number + 1} answers no call. Add it, or drop this."
                )
            old_ids = [old for old, _ in waiting]
            _, call = waiting.pop(old_ids.index(turn.call_id) if turn.call_id in old_ids else 0)
            turn.call_id = turn.call_id if is_valid and None not in old_ids else call.id
        previous = turn.role
