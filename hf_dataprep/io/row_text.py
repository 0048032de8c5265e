"""The text of a row: named columns, `text`, or the words of a chat. Every job uses this one definition."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hf_dataprep.errors import DataprepError

NO_TEXT = "no text"
PARTLY_UNREAD = "text partly unread"

# A row with something in one of these columns is a chat.
CHAT_MARKS = ("messages", "conversations", "conversation", "instruction", "prompt", "chosen")
USUAL_COLUMNS = ("text", "text_chunk", *CHAT_MARKS)

_TURN_COLUMNS = ("messages", "conversations", "conversation")
_ANSWER_COLUMNS = ("output", "response", "completion", "chosen")
# A chat's text is these columns, in this order.
_CHAT_COLUMNS = ("system", "history", *_TURN_COLUMNS, "instruction", "input", "context", "prompt", *_ANSWER_COLUMNS)
_COLUMNS_WITH_ANSWERS = {*_TURN_COLUMNS, *_ANSWER_COLUMNS}

_MESSAGE_KEYS = ("content", "value", "text")
_UNREAD_MESSAGE_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_calls", "function_call")
_KEYS_OF_KNOWN_ITEMS = {*_MESSAGE_KEYS, "role", "from", "type"}  # an empty turn or a picture has no text to lose


class Preferred(list[str]):
    """Text columns that were named for another input: where they are absent, the usual ones are read."""


class NotText(DataprepError):
    """A column that should hold text holds something else."""


class RowText(NamedTuple):
    text: str
    note: str | None  # NO_TEXT or PARTLY_UNREAD


class _Strings:
    """Gathers the text in strings, messages, content parts, and lists of those."""

    def __init__(self) -> None:
        self.found: list[str] = []
        self.has_unread = False

    def add(self, value: object) -> bool:
        """Returns whether the value held any text."""
        count_before = len(self.found)
        if isinstance(value, str):
            if value:
                self.found.append(value)
        elif isinstance(value, list | tuple):
            for item in value:
                self.add(item)
        elif isinstance(value, Mapping):
            self._add_message(value)
        elif value is not None:
            self.has_unread = True
        return len(self.found) > count_before

    def _add_message(self, message: Mapping[str, object]) -> None:
        for key in _MESSAGE_KEYS:
            if key in message:
                self.add(message[key])
        if _KEYS_OF_KNOWN_ITEMS.isdisjoint(message) or any(map(message.get, _UNREAD_MESSAGE_KEYS)):
            self.has_unread = True

    def joined(self) -> RowText:
        if not self.found:
            return RowText("", NO_TEXT)
        return RowText("\n\n".join(self.found), PARTLY_UNREAD if self.has_unread else None)


def _look_up(row: Mapping[str, object], name: str) -> object:
    """A column's value. Where the exact name is absent, it may be in another case, or a path such as `doc.body`."""
    value = row.get(name)
    if value is not None:
        return value
    lower_name = name.lower()
    for key, value in row.items():
        if value is not None and str(key).lower() == lower_name:
            return value
    outer, dot, inner = name.partition(".")
    return _look_inside(_look_up(row, outer), inner) if dot else None


def _look_inside(value: object, name: str) -> object:
    if isinstance(value, list | tuple):
        return [_look_inside(item, name) for item in value]
    return _look_up(value, name) if isinstance(value, Mapping) else None


def _not_text(name: str, value: object) -> NotText:
    fix = "Check `text_columns`."
    if isinstance(value, Mapping):
        paths = [f"{name}.{key}" for key, item in value.items() if isinstance(item, str)]
        if paths:
            fix = f'Name a column inside it, such as `text_columns="{paths[0]}"`.'
    return NotText(f"Column {name!r} holds {type(value).__name__}, not text. {fix}")


def _filled_columns(row: Mapping[str, object]) -> dict[str, object]:
    """By name in lower case, choosing between namesakes as `_look_up` does."""
    columns: dict[str, object] = {}
    for key, value in row.items():
        name = str(key).lower()
        if value is not None and (name == key or name not in columns):
            columns[name] = value
    return columns


def _chat_text(row: Mapping[str, object]) -> RowText:
    """The empty text, for a row that is no chat."""
    columns = _filled_columns(row)
    strings = _Strings()
    if not any(map(columns.get, CHAT_MARKS)):
        return strings.joined()
    has_answer = False
    for name in _CHAT_COLUMNS:
        if name in columns and strings.add(columns.pop(name)) and name in _COLUMNS_WITH_ANSWERS:
            has_answer = True
    # Beside another answer, `answer` is usually a short label for grading.
    if not has_answer and not strings.add(columns.get("answer")):
        # Any other sentence is probably the answer, under a name that we do not know.
        strings.has_unread |= any(isinstance(value, str) and " " in value.strip() for value in columns.values())
    return strings.joined()


def read_row_text(row: Mapping[str, object], text_columns: Sequence[str] | None = None) -> RowText:
    """The text, and a note if there is none or some of it could not be read."""
    names = text_columns or ["text"]
    first = row.get(names[0])
    if len(names) == 1 and isinstance(first, str) and first:  # nearly every row
        return RowText(first, None)
    strings = _Strings()
    for name in names:
        value = _look_up(row, name)
        has_text = strings.add(value)
        if not has_text and not isinstance(value, str | list | None):
            raise _not_text(name, value)
    if not strings.found:
        if isinstance(text_columns, Preferred) and text_columns:
            return read_row_text(row)
        if not text_columns:
            return _chat_text(row)
    return strings.joined()


def row_text(row: Mapping[str, object], text_columns: Sequence[str] | None = None) -> str:
    """Its parts are joined by a blank line. A row with nothing in those columns has the empty text."""
    return read_row_text(row, text_columns).text


def as_column_list(text_columns: str | Sequence[str] | None) -> list[str] | None:
    if isinstance(text_columns, str):
        return [text_columns]
    return list(text_columns) if text_columns else None
