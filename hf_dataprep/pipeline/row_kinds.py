"""What a row's own columns say of its kind and its source. This is the one rule for which rows are chats."""

from collections.abc import Collection
from typing import Literal, get_args

import pyarrow as pa

from hf_dataprep.io.arrow import Row, table_to_rows
from hf_dataprep.io.formats.names import extension_of
from hf_dataprep.io.formats.table import CODE_EXTENSIONS
from hf_dataprep.io.rows import ANSWER_COLUMNS, TURN_COLUMNS

Kind = Literal["prose", "code", "chat", "pair"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_QUESTION_COLUMNS = ("instruction", "prompt", "question", "query")
CHAT_COLUMNS = frozenset([*TURN_COLUMNS, *_QUESTION_COLUMNS, "chosen"])  # a row with none of these is no chat
SOURCE_COLUMNS = ("source", "url", "path")
PATH_COLUMNS = ("source", "path")
KIND_COLUMNS = CHAT_COLUMNS | {"kind", *PATH_COLUMNS}
TELLING_COLUMNS = {*KIND_COLUMNS, *SOURCE_COLUMNS, *ANSWER_COLUMNS, "answer", "answers", "rejected", "document"}

_CODE_OR_COUNTRY = frozenset(["cc", "ml", "pl", "rs"])  # these end many sites' names, so they count only after a folder
_CODE_EXTENSIONS = frozenset(CODE_EXTENSIONS) - _CODE_OR_COUNTRY


def filled_fields(row: Row) -> Row:
    """By name in lower case. A table fills the columns of other kinds of row with null, NaN or the empty text."""
    return {
        str(name).lower(): value
        for name, value in row.items()
        if value is not None and value != "" and not isinstance(value, float)
    }


def telling_fields(table: pa.Table, names: Collection[str] = TELLING_COLUMNS) -> list[Row]:
    telling = table.select([name for name in table.column_names if name.lower() in names])
    return [filled_fields(row) for row in table_to_rows(telling)]


def chat_kind(fields: Row) -> Literal["chat", "pair"] | None:
    """Of `filled_fields`. A prompt with no answer is no chat: some corpora keep the one that led to a text."""
    if fields.get("chosen") and fields.get("rejected"):
        return "pair"
    has_question = not fields.keys().isdisjoint(_QUESTION_COLUMNS)
    has_answer = not fields.keys().isdisjoint([*ANSWER_COLUMNS, "answer", "answers"])
    has_turns = not fields.keys().isdisjoint(TURN_COLUMNS) or isinstance(fields.get("chosen"), list)
    return "chat" if has_turns or (has_question and has_answer) else None


def is_meant_as_chat(row: Row) -> bool:
    """In a row that has no text, an answer that was left empty is still its answer."""
    fields = filled_fields(row)
    empty = {str(name).lower(): "" for name, value in row.items() if value == "" and "text" not in fields}
    return chat_kind(fields | {name: "" for name in ANSWER_COLUMNS if name in empty}) is not None


def own_kind(fields: Row) -> Kind | None:
    """Users' `kind` columns hold all sorts of things, and a row that says "chat" but has no turns is none."""
    if kind := chat_kind(fields):
        return kind
    if fields.get("kind") in ("prose", "code"):
        return "code" if fields["kind"] == "code" else "prose"
    return "code" if any(is_code_path(fields.get(name)) for name in PATH_COLUMNS) else None


def is_code_path(path: object) -> bool:
    """A web page's address may end in .php, but its text is no code."""
    if not isinstance(path, str) or path.startswith(("http://", "https://")):
        return False
    extension = extension_of(path)
    return extension in _CODE_EXTENSIONS or (extension in _CODE_OR_COUNTRY and "/" in path)


def own_source(fields: Row) -> str | None:
    return next((fields[name] for name in SOURCE_COLUMNS if isinstance(fields.get(name), str)), None)


def own_path(row: Row) -> str | None:
    fields = filled_fields(row)
    return next((fields[name] for name in PATH_COLUMNS if isinstance(fields.get(name), str)), None)
