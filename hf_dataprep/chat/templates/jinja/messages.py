"""A chat's turns as the dicts that chat templates expect."""

from hf_dataprep.chat.model import DEVELOPER, TOOL, Call, Turn

Message = dict[str, object]


def as_message(turn: Turn) -> Message:
    """The turn under transformers' names for its fields. Content and arguments keep their forms."""
    role = DEVELOPER if turn.given_role == DEVELOPER else turn.role
    message: Message = {"role": role, "content": _content(turn)}
    if turn.calls:
        message["tool_calls"] = [_call_entry(call) for call in turn.calls]
    reasoning = reasoning_of(turn)
    if reasoning:
        message["reasoning_content"] = reasoning
    if turn.role == TOOL:
        message["tool_call_id"] = turn.call_id
        if turn.name:
            message["name"] = turn.name
    return message


def reasoning_of(turn: Turn) -> str:
    """Templates look for reasoning beside the content, never among its parts."""
    if turn.reasoning or isinstance(turn.content, str):
        return turn.reasoning
    return "".join(part.text for part in turn.parts if part.kind == "reasoning")


def _content(turn: Turn) -> object:
    if not isinstance(turn.content, tuple):
        return turn.content
    # A medium goes in as its mark, which is text: the media layout decides its tokens, and the template does not.
    return [{"type": "text", "text": part.text} for part in turn.content if part.kind != "reasoning"]


def _call_entry(call: Call) -> dict[str, object]:
    entry: dict[str, object] = {"type": "function", "function": {"name": call.name, "arguments": call.arguments}}
    if call.id:
        entry["id"] = call.id
    return entry
