"""Hermes' form of tool use, in which calls and results are tagged JSON inside the text of a turn.

    gpt:   <tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>
    tool:  <tool_response>2</tool_response>

They become real calls and results, so that each template can write them in its own way.
"""

import re
from dataclasses import replace

from hf_dataprep.chat.model import ASSISTANT, TOOL, Turn
from hf_dataprep.chat.reading.tools import read_calls
from hf_dataprep.chat.reading.turns import read_turn


def has_tagged_calls(turns: list[Turn]) -> bool:
    """Tags are only text unless the chat has results, and no other calls that they could answer."""
    if not any(turn.role == TOOL for turn in turns) or any(turn.calls for turn in turns):
        return False
    return any(turn.role == ASSISTANT and "<tool_call>" in turn.text for turn in turns)


def read_tagged_calls(turns: list[Turn]) -> list[Turn]:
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
    calls = read_calls(tagged)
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
