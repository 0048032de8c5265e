"""Every text in a row, with the part that it plays. It reads any layout, since test sets have every one."""

import re
from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from hf_dataprep.io.arrow import Row
from hf_dataprep.io.rows import ANSWER_COLUMNS, TURN_COLUMNS


class Role(IntEnum):
    TEXT = 0  # a document's
    QUESTION = 1  # or an instruction, or its input
    OPENING = 2  # a user's first turn after any greeting, where the later ones say most of what they want
    OTHER = 3  # an answer, a passage or a title
    CHOICE = 4
    TURN = 5  # any other turn of a chat, or a call
    SETTING = 6  # a system prompt, a tool or a tool's result
    LICENCE = 7  # the comment at the head of a file of code


class Part(NamedTuple):
    role: Role
    text: str


_QUESTIONS = {"question", "query", "prompt", "instruction", "input", "problem"}
_OTHERS = {*ANSWER_COLUMNS, "answer", "answers", "rejected", "source", "title", "subject", "license"}
_CHOICES = re.compile(
    r"(?i:choice|option|ending|distractor|incorrect|candidate|_targets$|^(sol|answer)_?[\da-e]$)|^[A-J]$"
)
_SETTINGS = {"system", "system_prompt", "tools", "functions"}

_LEAST_SHARE_OF_A_QUESTION = 1 / 3  # of all that the user says
_MOST_GREETING_WORDS = 2
_MOST_GREETING_BYTES = 16
_LONGEST_WORD = 20  # characters
_USERS = ("user", "human")
_SETTERS = ("system", "developer", "tool", "function", "observation", "ipython", "tool_result", "function_response")
_LABELS_OF_A_TURN = {"role", "from", "type", "id", "name", "tool_call_id"}

_FIRST_COMMENT = re.compile(r"(?:\s*+(?:#|//|--)[^\n]*+)++|\s*(?:/\*.*?\*/|<!--.*?-->)", re.DOTALL)
_LICENCE = re.compile(r"(?i)copyright (?:\(c\)|©|\d{4})|licensed under|SPDX-License|free software")

# These would add words to a text, or change them: JSON's escapes, a link's address, and HTML's inline tags.
_ESCAPED = "(u[0-9a-fA-F]{4}|[nrt])"
_MARKUP = (r"\]\([^\s()]*\)", r"</?(?:a|b|br|code|em|i|p|span|strong|u)(?: [^<>]{0,300})?/?>")
WRAPPINGS = (rf"\\{_ESCAPED}", *_MARKUP)  # RE2 is far faster on each alone, since it then starts with a known byte
_NESTED_ESCAPE = re.compile(rf"\\(?<!\\\\)\\*{_ESCAPED}")  # JSON inside JSON doubles its backslashes


def parts_of(row: Row, text_columns: Collection[str] = ()) -> list[Part]:
    """The settings come last, and a text that the row repeats comes once."""
    found = []
    for column, value in row.items():
        role = _role_of_column(str(column), text_columns)
        found += [(part, role is None) for part in _parts_in(value, Role.OTHER if role is None else role)]
    has_question = any(part.role <= Role.OPENING for part, _ in found)

    distinct: dict[str, Role] = {}
    for (role, text), is_unnamed in found:
        if role > Role.OPENING and _is_label(text) and (is_unnamed or len(text) > _LONGEST_WORD):
            continue
        if role == Role.OTHER and is_unnamed and not has_question:
            role = Role.QUESTION
        distinct[text] = min(role, distinct.get(text, role))
    parts = [Part(role, unwrapped(text)) for text, role in distinct.items()]
    return sorted(_with_one_opening(parts), key=lambda part: part.role == Role.SETTING)


def with_licence_apart(parts: list[Part]) -> list[Part]:
    apart = []
    for role, text in parts:
        comment = _FIRST_COMMENT.match(text)
        if comment and _LICENCE.search(comment[0]):
            apart.append(Part(Role.LICENCE, comment[0]))
            text = text[comment.end() :]
        apart.append(Part(role, text))
    return apart


def unwrapped(text: str) -> str:
    if "\\" in text:
        text = _NESTED_ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else " ", text)
    if "](" in text or "<" in text:
        text = re.sub("|".join(_MARKUP), " ", text)
    # Escapes give the halves of a surrogate pair, and JSON can hold a half alone.
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _role_of_column(column: str, text_columns: Collection[str]) -> Role | None:
    name = column.lower()
    if name == "text" or column in text_columns:
        return Role.TEXT
    if name in _QUESTIONS:
        return Role.QUESTION
    if name in _SETTINGS:
        return Role.SETTING
    if name in (*TURN_COLUMNS, "history"):
        return Role.TURN
    if _CHOICES.search(column):
        return Role.CHOICE
    return Role.OTHER if name in _OTHERS else None


def _parts_in(value: object, role: Role, is_in_turn: bool = False) -> Iterator[Part]:
    """Each of a user's turns comes as an opening."""
    if isinstance(value, str):
        yield Part(role, value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts_in(item, role, is_in_turn)
    elif isinstance(value, Mapping):
        speaker = str(value.get("role") or value.get("from") or "").lower()
        if speaker in _SETTERS or value.get("type") == "tool_result":
            role = Role.SETTING
        elif speaker:
            role = Role.OPENING if speaker in _USERS else Role.TURN
        for key, item in value.items():
            if not (key in _LABELS_OF_A_TURN and (speaker or is_in_turn) and _is_label(str(item))):
                is_choice = role <= Role.OTHER and not is_in_turn and _CHOICES.search(str(key))
                yield from _parts_in(item, Role.CHOICE if is_choice else role, bool(speaker) or is_in_turn)


def _with_one_opening(parts: list[Part]) -> list[Part]:
    openings = [index for index, part in enumerate(parts) if part.role == Role.OPENING]
    while len(openings) > 1 and _is_greeting(parts[openings[0]].text):
        greeting = openings.pop(0)
        parts[greeting] = Part(Role.TURN, parts[greeting].text)
    for index in openings[1:]:
        parts[index] = Part(Role.TURN, parts[index].text)
    lengths = [len(parts[index].text) for index in openings]
    if openings and lengths[0] >= _LEAST_SHARE_OF_A_QUESTION * sum(lengths):
        parts[openings[0]] = Part(Role.QUESTION, parts[openings[0]].text)
    return parts


def _is_greeting(text: str) -> bool:
    """Or anything else that is too short to be a request, in any script."""
    return len(text.split()) <= _MOST_GREETING_WORDS and len(text.encode()) <= _MOST_GREETING_BYTES


def _is_label(text: str) -> bool:
    """Such as an id, a path or a URL, whose signs would divide it into many words."""
    return text.isascii() and len(text.split(maxsplit=1)) < 2 and not text.startswith(("{", "["))
