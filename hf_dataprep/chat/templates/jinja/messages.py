"""A chat as the dicts that a template is given: the user's own, changed only into a form that the template takes."""

import json
from collections.abc import Mapping

from hf_dataprep.chat.model import ASSISTANT, DEVELOPER, TOOL, Call, Chat, Fields, Tool, Turn
from hf_dataprep.chat.reading.values import parse_if_json
from hf_dataprep.chat.templates.jinja.forms import EmptyForm, Forms
from hf_dataprep.chat.templates.jinja.rendering import Message
from hf_dataprep.chat.templates.mistral.normalizing import made_up_call_id

# What a `Turn` has read out of a message. Any other key, such as `name`, reaches the template as it is.
_READ_KEYS = frozenset(["role", "from", "content", "value", "tool_calls", "function_call"])
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def as_messages(chat: Chat, forms: Forms) -> list[Message]:
    messages = []
    open_ids: list[str] = []  # those that we made up, of calls that have no result yet
    for turn_number, turn in enumerate(chat.turns):
        message = _message(turn, forms)
        if turn.calls:
            if turn_number and chat.turns[turn_number - 1].role != ASSISTANT:
                open_ids = []
            entries = []
            for call_number, call in enumerate(turn.calls):
                entries.append(entry := _call_entry(call, forms))
                # A call in OpenAI's form is left as it is, unless the template cannot do without an id.
                if call.id is None and (forms.needs_call_ids or "function" not in call.given):
                    entry["id"] = call_id = made_up_call_id(call, turn_number, call_number)
                    open_ids.append(call_id)
            message["tool_calls"] = entries
        elif turn.role == TOOL and open_ids:
            message["tool_call_id"] = open_ids.pop(0)
        messages.append(message)
    return messages


def as_tool(tool: Tool, fills_gaps: bool = False) -> Fields:
    """Templates expect `{"type": "function", "function": ...}`. Some also insist on a description and parameters."""
    function = dict(tool.function)
    if fills_gaps:
        function["description"] = function.get("description") or ""
        function["parameters"] = function.get("parameters") or {}
    if "parameters" in function:
        function["parameters"] = parse_if_json(function["parameters"])
    if tool.given.get("function"):
        return {**tool.given, "function": function}
    return {"type": "function", "function": function}


def reasoning_of(turn: Turn) -> str:
    """Templates look for reasoning beside the content, never among its parts."""
    if turn.reasoning or isinstance(turn.content, str):
        return turn.reasoning
    return "".join(part.text for part in turn.parts if part.kind == "reasoning")


def _message(turn: Turn, forms: Forms) -> Message:
    is_developer = turn.given_role == DEVELOPER and not forms.refuses_developer
    message: Message = {"role": DEVELOPER if is_developer else turn.role}
    if turn.calls and not turn.text:
        message |= _empty_content(turn, forms)
    else:
        message["content"] = _content(turn, forms)

    if turn.given is not None and len(turn.given) > 2:
        others = turn.given.items()
        message |= {key: value for key, value in others if value is not None and str(key).lower() not in _READ_KEYS}
    if turn.role == TOOL and turn.call_id:
        message["tool_call_id"] = turn.call_id

    # transformers gives reasoning under both of the names that templates use.
    reasoning = reasoning_of(turn)
    if reasoning or (len(message) > 2 and not message.keys().isdisjoint(_REASONING_KEYS)):
        message.setdefault("thinking", reasoning)
        message["reasoning_content"] = reasoning
    return message


def _content(turn: Turn, forms: Forms) -> object:
    taken = forms.contents[turn.role]
    prefers_parts = isinstance(turn.content, tuple)
    if "text" in taken and not (prefers_parts and "parts" in taken):
        return turn.text
    # A medium goes in as its mark, which is text: the media layout decides its tokens, and the template does not.
    texts = [part.text for part in turn.parts if part.kind != "reasoning"] or [""]
    return [{"type": "text", "text": text} for text in texts]


def _empty_content(turn: Turn, forms: Forms) -> Message:
    """transformers drops a null, so the user's own form is either absent or empty."""
    own: EmptyForm = "absent" if turn.content is None else "empty"
    return forms.empty_content(own if own in forms.empty_contents else forms.empty_contents[0])


def _call_entry(call: Call, forms: Forms) -> Message:
    given_function = call.given.get("function")
    if isinstance(given_function, Mapping):
        entry = {"type": "function", **call.given}
        return entry | {"function": {**given_function, "arguments": _arguments(call, forms)}}
    entry = {"type": "function", "function": {"name": call.name, "arguments": _arguments(call, forms, is_own=False)}}
    return entry | {"id": call.id} if call.id else entry


def _arguments(call: Call, forms: Forms, is_own: bool = True) -> object:
    arguments = {} if call.arguments in (None, "") else call.arguments
    if isinstance(arguments, str):
        stays_text = "text" in forms.arguments and (is_own or "object" not in forms.arguments)
        return arguments if stays_text else parse_if_json(arguments)
    return arguments if "object" in forms.arguments else json.dumps(arguments, ensure_ascii=False)
