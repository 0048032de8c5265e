"""The text of a row: named columns, `text`, or the words of a chat."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.blocks import Block, Problem

_CHAT_COLUMNS = ("system", "messages", "conversations", "conversation", "instruction", "input", "context", "prompt")
_ANSWER_COLUMNS = ("output", "response", "completion", "chosen")
_CHAT_MARKS = ("messages", "conversations", "conversation", "instruction", "prompt", "chosen")
USUAL_COLUMNS = ("text", "text_chunk", *_CHAT_MARKS)
_MESSAGE_KEYS = ("content", "value", "text")


class Preferred(list[str]):
    """Text columns that were named for another input: where they are absent, the usual ones are read."""


def _strings(value: Any) -> list[str]:
    """The text in a string, a message, a content part, or a list of those."""
    if isinstance(value, str):
        return [value] if value else []
    if isinstance(value, Mapping):
        return [text for key in _MESSAGE_KEYS for text in _strings(value.get(key))]
    if isinstance(value, list | tuple):
        return [text for item in value for text in _strings(item)]
    return []


def find_column(name: str, columns: Collection[Any]) -> Any:
    """The column of that name, or else of that name in another case, or None."""
    return name if name in columns else next((one for one in columns if str(one).lower() == name.lower()), None)


def _lookup(row: Mapping[str, Any], name: str) -> Any:
    """A column's value. A name in another case serves where the exact one is absent."""
    if (value := row.get(name)) is not None:
        return value
    return next((value for key, value in row.items() if value is not None and str(key).lower() == name.lower()), None)


def row_text(row: Mapping[str, Any], text_columns: Sequence[str] | None = None) -> str:
    """Pieces are joined by a blank line. A row with nothing in those columns has the empty text."""
    pieces = []
    for name in text_columns or ["text"]:
        value = _lookup(row, name)
        found = _strings(value)
        if not found and not (value is None or isinstance(value, str | list)):
            raise DataprepError(f"Column {name!r} holds {type(value).__name__}, not text. Check --text-column.")
        pieces += found
    if not pieces and isinstance(text_columns, Preferred):
        return row_text(row)
    if not pieces and not text_columns and any(_lookup(row, name) for name in _CHAT_MARKS):
        pieces = [text for name in _CHAT_COLUMNS + _ANSWER_COLUMNS for text in _strings(_lookup(row, name))]
    return "\n\n".join(pieces)


def check_text_columns(label: str, columns: Iterable[str], text_columns: Sequence[str] | None) -> None:
    columns = [str(column) for column in columns]
    present = {column.lower() for column in columns}
    missing = [name for name in text_columns or () if name.lower() not in present]
    has_usual = not present.isdisjoint(["text", *_CHAT_MARKS])
    if (missing or not text_columns) and not (has_usual and (not text_columns or isinstance(text_columns, Preferred))):
        raise DataprepError(
            f"{label} has no column {(missing or ['text'])[0]!r}. Its columns are: {', '.join(columns[:30])}. "
            "Name the text with --text-column (text_columns= in Python), or check --delimiter and --header-line."
        )


def block_texts(block: Block, text_columns: Sequence[str] | None) -> pa.Array:
    """Every row's text, as `large_string`. A row with a problem has the empty text."""
    if not text_columns or len(text_columns) == 1:
        column = block.text_column((text_columns or ["text"])[0])
        may_hold_chats = not text_columns and any(name.lower() in _CHAT_MARKS for name in map(str, block.columns))
        if column is not None and not may_hold_chats:
            return column.fill_null("") if column.null_count else column
    texts = []
    for position, row in enumerate(block.rows()):
        try:
            texts.append("" if row is None else row_text(row, text_columns))
        except DataprepError as error:
            block.problems[position] = Problem("not text", str(error))
            texts.append("")
    return pa.array(texts, pa.large_string())


def as_column_list(text_columns: str | Sequence[str] | None) -> list[str] | None:
    return [text_columns] if isinstance(text_columns, str) else list(text_columns or ()) or None
