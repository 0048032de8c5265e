"""Judges a chat by the answers that it would teach.

An answer with weight 0, one that is labelled bad and a pair's rejected one are meant to be poor, and not judged.
A row whose turns cannot be read is left as it is.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import regex

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.chat.messages import ASSISTANT, SYSTEM, USER, Call, Fields, Turn, Unusable, parse_if_json
from hf_dataprep.chat.preferences import is_labelled_bad
from hf_dataprep.chat.reading import with_system_turn
from hf_dataprep.chat.standard import is_pair
from hf_dataprep.cleaning.checks import is_repetitive
from hf_dataprep.cleaning.parsed_rows import ParsedRow
from hf_dataprep.cleaning.redaction import PLACEHOLDER
from hf_dataprep.io.arrow import text_array

NO_ANSWER = "no answer"
EMPTY_ANSWER = "empty answer"
REPETITIVE_ANSWER = "repetitive answer"
INVALID_ARGUMENTS = "invalid arguments"
UNDECLARED_TOOL = "undeclared tool"
EQUAL_PAIR = "chosen equals rejected"
REFUSAL = "refusal"
OTHER_ASSISTANT = "names another assistant"

# Beside one of these, a chat with no answer is a task for reinforcement learning.
_GRADING_COLUMNS = ("answer", "solution", "ground_truth", "reward_model")
_SHORTEST_REPETITIVE = 100  # characters

# A refusal comes first in its answer, and an answer that goes on for long has helped after all.
_LONGEST_REFUSAL = 500  # bytes
_REFUSAL = regex.compile(
    r"^.{0,120}?(?:"
    r"\bI(?: am|['’]m)? (?:cannot|can['’]t|can not|won['’]t|will not|(?:not able|unable) to)"
    r" (?:\w+ )?(?:assist|help(?! but)|comply|fulfil|provide|answer|create|generate|write|engage|perform|do that)"
    r"|\bI (?:don['’]t|do not) have the (?:cap)?ability"
    r"|\bI must (?:\w+ )?(?:decline|refuse)"
    r"|(?:抱歉|对不起|作为).{0,40}我(?:无法|不能|没有.{0,12}(?:能力|功能))"
    r")",
    regex.IGNORECASE | regex.DOTALL,
)
_ASSISTANTS = (
    "ChatGPT|GPT-?[345]\\S*|Claude|Bard|Gemini|Copilot|Vicuna|Llama|Qwen|DeepSeek|Grok|Open ?Assistant|通义千问"
)
_MAKERS = "OpenAI|Anthropic|Google|Meta|Microsoft|Alibaba|DeepSeek|xAI|Mistral AI|LMSYS"
_NAMES_ITSELF = regex.compile(
    rf"(?:\b(?:I am|I['’]m|[Mm]y name is|[Cc]all me)|我是|我叫) ?(?P<name>{_ASSISTANTS})(?![A-Za-z])"
    rf"|(?:\b(?:I am|I['’]m|I was|[Aa]s an?)|我是)[^.。\n]{{0,60}}?"
    rf"(?:(?:trained|developed|created|made|built) by[^.\n]{{0,70}}?|由 ?)(?P<name>{_MAKERS})(?![A-Za-z])"
)


class Fault(NamedTuple):
    reason: str
    turn: int  # its number among the row's messages, from 1


def find_faults(chats: Mapping[int, ParsedRow], drop_refusals: bool) -> dict[int, Fault]:
    """The first fault of each of these rows that has one."""
    faults: dict[int, Fault] = {}
    long_answers: list[tuple[int, int, str]] = []  # each with its row and its turn
    for index, chat in chats.items():
        try:
            taught = _taught_answers(chat.row, chat.turns)
            fault = next(_faults(chat, taught, drop_refusals), None)
        except Unusable as error:
            if error.problem.reason == "bad tool call":
                faults[index] = Fault(INVALID_ARGUMENTS, 0)
            continue
        if fault:
            faults[index] = fault
        for number, turn in taught:
            texts = [turn.reasoning, *(part.text for part in turn.parts)]
            long_answers += [(index, number, text) for text in texts if len(text) >= _SHORTEST_REPETITIVE]

    if long_answers:
        are_loops = is_repetitive(text_array([text for _, _, text in long_answers]))
        for (index, number, _), is_loop in zip(long_answers, are_loops.tolist(), strict=True):
            if is_loop:
                faults.setdefault(index, Fault(REPETITIVE_ANSWER, number))
    return faults


def _taught_answers(row: Fields, turns: Sequence[Turn]) -> list[tuple[int, Turn]]:
    if is_labelled_bad(row, AUTO):
        return []
    numbered = enumerate(turns, start=1)
    return [
        (number, turn) for number, turn in numbered if turn.role == ASSISTANT and turn.weight != 0 and not turn.is_wrong
    ]


def _faults(chat: ParsedRow, taught: list[tuple[int, Turn]], drop_refusals: bool) -> Iterator[Fault]:
    row, turns = chat.row, chat.turns
    is_graded = any(row.get(name) not in (None, "") for name in _GRADING_COLUMNS)
    if not is_graded and not any(turn.role == ASSISTANT for turn in turns):
        yield Fault(NO_ANSWER, len(turns))

    # Neighbouring turns are one answer, so only one of them needs to say something.
    for _, neighbours in groupby(enumerate(taught), key=lambda placed: placed[1][0] - placed[0]):
        answer = dict(numbered for _, numbered in neighbours)  # its turns, by their numbers
        if not any(turn.calls or turn.text.strip() for turn in answer.values()):
            yield Fault(EMPTY_ANSWER, min(answer))

    if is_pair(row):
        with suppress(Unusable):  # a rejected answer may well be malformed
            if _content_of(turns) == _content_of(chat.rejected.turns):
                yield Fault(EQUAL_PAIR, len(turns))

    yield from _faults_of_calls(chat, taught)
    if drop_refusals:
        for number, turn in taught:
            if len(turn.text.encode()) <= _LONGEST_REFUSAL and not turn.calls and _REFUSAL.search(turn.text):
                yield Fault(REFUSAL, number)
            found = _NAMES_ITSELF.search(turn.text)
            if found and found["name"] not in _said_by(turns, row, [SYSTEM]):
                yield Fault(OTHER_ASSISTANT, number)


def _content_of(turns: Sequence[Turn]) -> list[object]:
    return [
        (
            turn.role,
            turn.reasoning.strip(),
            [part.text.strip() for part in turn.parts if part.text.strip()],
            [(call.name, parse_if_json(call.arguments)) for call in turn.calls],
        )
        for turn in turns
    ]


def _said_by(turns: list[Turn], row: Fields, roles: Sequence[str]) -> str:
    return "\n".join(turn.text for turn in with_system_turn(turns, row) if turn.role in roles)


def _faults_of_calls(chat: ParsedRow, taught: list[tuple[int, Turn]]) -> Iterator[Fault]:
    """A log that lists no tools cannot show that one was undeclared. A prompt may declare one in words."""
    calls = [(number, call) for number, turn in taught for call in turn.calls]
    if not calls:
        return
    row, turns = chat.row, chat.turns
    listed = row.get("tools") if row.get("tools") is not None else row.get("functions")
    tools = {tool.name: tool.function for tool in chat.tools}
    for number, call in calls:
        if not _has_valid_arguments(call, tools.get(call.name, {})):
            yield Fault(INVALID_ARGUMENTS, number)
        is_unlisted = listed not in (None, "") and call.name not in tools
        if is_unlisted and not regex.search(rf"\b{regex.escape(call.name)}\b", _said_by(turns, row, [SYSTEM, USER])):
            yield Fault(UNDECLARED_TOOL, number)


def _has_valid_arguments(call: Call, function: Fields) -> bool:
    arguments = {} if call.arguments in (None, "") else parse_if_json(call.arguments)
    if not isinstance(arguments, Mapping):
        return False
    schema = parse_if_json(function.get("parameters"))
    required = schema.get("required") if isinstance(schema, Mapping) else None
    if isinstance(required, list) and not all(str(name) in arguments for name in required):
        return False
    return _fits(arguments, schema)


_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list, tuple),
    "object": (dict,),
}


def _fits(value: object, schema: object) -> bool:
    """By `type` and `enum`. Real schemas bend the rest: a shape's may require both its radius and its width."""
    if not isinstance(schema, Mapping) or value is None:
        return True
    if isinstance(value, str) and PLACEHOLDER.fullmatch(value):  # `redact` makes a number into one of these
        return True
    if type(value) not in _PYTHON_TYPES.get(str(schema.get("type")), [type(value)]):
        return False
    if isinstance(value, list | tuple):
        return all(_fits(item, schema.get("items")) for item in value)
    if not isinstance(value, Mapping):
        return not isinstance(schema.get("enum"), list) or value in schema["enum"]

    properties = schema.get("properties")
    return not isinstance(properties, Mapping) or all(_fits(value[name], properties.get(name)) for name in value)
