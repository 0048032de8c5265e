"""The text of a row: named columns, `text`, or the words of a chat. Every job uses this one definition."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hf_dataprep.errors import DataprepError

RowType = Literal["messages", "pairs", "kto"]  # the types of TRL's conversational rows

NO_TEXT = "no text"
PARTLY_UNREAD = "text partly unread"
TEXT_ELSEWHERE = "text in another column"
HOW_TO_MAKE_CHATS = "To make chats of a table, run `hd.convert(prompt_columns=..., answer_column=...)` on it."

# A row with something in one of these columns is a chat.
CHAT_MARKS = ("messages", "conversations", "conversation", "instruction", "prompt", "chosen")
USUAL_COLUMNS = ("text", "text_chunk", *CHAT_MARKS)

TURN_COLUMNS = ("messages", "conversations", "conversation")
QUESTION_COLUMNS = ("question", "query")  # these make a chat only beside an answer
ANSWER_COLUMNS = ("output", "response", "completion", "chosen")
# A chat's text is these columns, in this order.
_CHAT_COLUMNS = ("system", "history", *TURN_COLUMNS, "instruction", "input", "context", "prompt", *ANSWER_COLUMNS)
CHOICE_COLUMNS = ("choices", "options")
_COLUMNS_WITH_ANSWERS = {*TURN_COLUMNS, *ANSWER_COLUMNS}

_MESSAGE_KEYS = ("content", "value", "text")
_UNREAD_MESSAGE_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_calls", "function_call")
_KEYS_OF_KNOWN_ITEMS = {*_MESSAGE_KEYS, "role", "from", "type"}  # an empty turn or a picture has no text to lose

# In a row with no text, any string in one of these columns is taken for its text. Elsewhere it must be a sentence.
OTHER_NAMES_FOR_TEXT = {
    *("text", "texts", "content", "contents", "raw_content", "page_content", "raw_text", "full_text", "body"),
    *("document", "doc", "article", "passage", "paragraph", "sentence", "markdown", "code"),
}
_WORDS_IN_A_SENTENCE = 5
_LETTERS_IN_AN_UNSPACED_SENTENCE = 10


class Preferred(list[str]):
    """Text columns that were named for another input: where they are absent, the usual ones are read."""


class NotText(DataprepError):
    """A column that should hold text holds something else."""

    reason = "not text"


class _TextElsewhere(NotText):
    """A row's text, or a prompt's answer, is in a column that is not read."""

    reason = TEXT_ELSEWHERE


class _RowText(NamedTuple):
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
        if _KEYS_OF_KNOWN_ITEMS.isdisjoint(message):  # such as {"human": ..., "assistant": ...}
            self.found.extend(_strings_in(message))
            return
        for key in _MESSAGE_KEYS:
            if key in message:
                self.add(message[key])
        if any(map(message.get, _UNREAD_MESSAGE_KEYS)):
            self.has_unread = True

    def joined(self) -> _RowText:
        if not self.found:
            return _RowText("", NO_TEXT)
        return _RowText("\n\n".join(self.found), PARTLY_UNREAD if self.has_unread else None)


def _strings_in(value: object) -> Iterator[str]:
    """Those that are not blank, at any depth."""
    if isinstance(value, str):
        if value.strip():
            yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)


def _is_sentence(text: str) -> bool:
    """Or else an id, a URL, a date or a label."""
    if len(text.split(maxsplit=_WORDS_IN_A_SENTENCE)) >= _WORDS_IN_A_SENTENCE:
        return True
    wide_letters = (letter for letter in text[:200] if letter >= "\u0e00")  # Thai, and the scripts after it
    return sum(1 for _ in wide_letters) >= _LETTERS_IN_AN_UNSPACED_SENTENCE


def look_up(row: Mapping[str, object], name: str) -> object:
    """A column's value. Where the exact name is absent, it may be in another case, or a path such as `doc.body`."""
    value = row.get(name)
    if value is not None:
        return value
    lower_name = name.lower()
    for key, value in row.items():
        if value is not None and str(key).lower() == lower_name:
            return value
    outer, dot, inner = name.partition(".")
    return _look_inside(look_up(row, outer), inner) if dot else None


def _look_inside(value: object, name: str) -> object:
    if isinstance(value, list | tuple):
        return [_look_inside(item, name) for item in value]
    return look_up(value, name) if isinstance(value, Mapping) else None


def _not_text(name: str, value: object) -> NotText:
    fix = "Check `text_columns`."
    if isinstance(value, Mapping):
        paths = [f"{name}.{key}" for key, item in value.items() if isinstance(item, str)]
        if paths:
            fix = f'Name a column inside it, such as `text_columns="{paths[0]}"`.'
    return NotText(f"Column {name!r} holds {type(value).__name__}, not text. {fix}")


def _filled_columns(row: Mapping[str, object]) -> dict[str, object]:
    """By name in lower case, choosing between namesakes as `look_up` does."""
    columns: dict[str, object] = {}
    for key, value in row.items():
        name = str(key).lower()
        if value is not None and (name == key or name not in columns):
            columns[name] = value
    return columns


def is_question_and_answer(columns: Collection[str]) -> bool:
    """Of names in lower case. A question with choices is none, since there is no one way to show them."""
    has_question = any(name in columns for name in QUESTION_COLUMNS)
    has_answer = any(name in columns for name in (*ANSWER_COLUMNS, "answer", "answers"))
    return has_question and has_answer and not any(name in columns for name in CHOICE_COLUMNS)


def _chat_text(row: Mapping[str, object]) -> _RowText:
    """The empty text, for a row that is no chat."""
    columns = _filled_columns(row)
    strings = _Strings()
    if not any(map(columns.get, CHAT_MARKS)):
        if not is_question_and_answer([name for name, value in columns.items() if value != ""]):
            return strings.joined()
        columns["instruction"] = next(columns.pop(name) for name in QUESTION_COLUMNS if name in columns)
    has_answer = False
    for name in _CHAT_COLUMNS:
        if name in columns and strings.add(columns.pop(name)) and name in _COLUMNS_WITH_ANSWERS:
            has_answer = True
    # Beside another answer, `answer` is usually a short label for grading.
    if not has_answer and not strings.add(columns.get("answer", columns.get("answers"))):
        for name, value in columns.items():
            if isinstance(value, str) and _is_sentence(value):
                raise _TextElsewhere(
                    f"It is a prompt whose answer may be in {name!r}. Name each column to read with `text_columns`. "
                    f"{HOW_TO_MAKE_CHATS}"
                )
    strings.has_unread = False  # the jobs to which calls and reasoning matter read the turns themselves
    return strings.joined()


def _refuse_text_elsewhere(row: Mapping[str, object], text_columns: Sequence[str] | None) -> None:
    """For a row that gave no text. A missing key counts as a null, since a table cannot tell them apart."""
    names = text_columns or ["text"]
    is_null = all(look_up(row, name) is None for name in names)
    if text_columns and not is_null:
        return
    outermost = {name.lower().partition(".")[0] for name in names}
    for column, value in row.items():
        if str(column).lower() in outermost:
            continue
        is_named_as_text = str(column).lower() in OTHER_NAMES_FOR_TEXT
        if any(is_named_as_text or (is_null and _is_sentence(text)) for text in _strings_in(value)):
            lack = "nothing in" if names[0] in row else "no column"
            for_chats = "" if text_columns or len(row) == 1 else f" {HOW_TO_MAKE_CHATS}"
            raise _TextElsewhere(
                f"It has {lack} {names[0]!r}, but has text in {column!r}. "
                f"Rename that, or name each column to read with `text_columns`.{for_chats}"
            )


def read_row_text(row: Mapping[str, object], text_columns: Sequence[str] | None = None) -> _RowText:
    """The text, and a note if there is none or some of it could not be read."""
    names = text_columns or ["text"]
    first = row.get(names[0])
    if len(names) == 1 and isinstance(first, str) and first:  # nearly every row
        return _RowText(first, None)
    strings = _Strings()
    for name in names:
        value = look_up(row, name)
        has_text = strings.add(value)
        is_other_object = isinstance(value, Mapping) and _KEYS_OF_KNOWN_ITEMS.isdisjoint(value)  # with ids, say
        if is_other_object or not (has_text or isinstance(value, str | list | None)):
            raise _not_text(name, value)
    if not strings.found and isinstance(text_columns, Preferred) and text_columns:
        return read_row_text(row)
    found = strings.joined() if strings.found or text_columns else _chat_text(row)
    if not found.text:
        _refuse_text_elsewhere(row, text_columns)
    return found


def row_text(row: Mapping[str, object], text_columns: Sequence[str] | None = None) -> str:
    """Its parts are joined by a blank line. A row that holds no text has the empty text."""
    return read_row_text(row, text_columns).text


def as_column_list(text_columns: str | Sequence[str] | None) -> list[str] | None:
    if isinstance(text_columns, str):
        return [text_columns]
    return list(text_columns) if text_columns else None
