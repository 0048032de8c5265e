"""Tools, calls and results, in OpenAI's and ShareGPT's forms."""

from collections.abc import Mapping

from hf_dataprep.chat.model import ASSISTANT, TOOL, Call, Tool, Turn, Unusable
from hf_dataprep.chat.reading.values import parse_if_json
from hf_dataprep.chat.reading.values import without_nulls as without_nulls


def read_tools(value: object) -> list[Tool]:
    """A row's tools, from one or a list of them, as objects or as JSON text."""
    if not value:
        return []
    return _named_functions(value, reason="bad tool")


def read_calls(value: object) -> tuple[Call, ...]:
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
