"""The data that a model's methods take, as batches of documents.

A saved model must not need `datasets`, Arrow or pandas, so their objects are known by the methods that they have.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol, Self, runtime_checkable

from .errors import DataprepError
from .words import Document

try:
    from hf_dataprep.for_saved_code import row_text

    _READS_CHATS = True
except ImportError:  # a saved model, where the package is absent
    _READS_CHATS = False

Row = Mapping[str, object]
Columns = str | Sequence[str] | None

_BATCH_CHARACTERS = 1 << 20
_CHARACTERS_IN_A_WORD = 5
_DOCUMENT_OVERHEAD = 16  # in characters, so that a batch of empty documents ends too
_ROWS_AT_ONCE = 1000


@runtime_checkable
class DatasetLike(Protocol):
    """A `Dataset` or an `IterableDataset`."""

    @property
    def column_names(self) -> list[str] | None: ...
    def select_columns(self, column_names: list[str]) -> Self: ...
    def with_format(self, type: None) -> Self: ...
    def iter(self, batch_size: int) -> Iterator[dict[str, list[object]]]: ...


@runtime_checkable
class ArrowLike(Protocol):
    """An Arrow table, batch or array."""

    def __len__(self) -> int: ...
    def slice(self, offset: int, length: int) -> Self: ...
    def to_pylist(self) -> list[object]: ...


@runtime_checkable
class FrameLike(Protocol):
    """A pandas `DataFrame`."""

    columns: object

    def to_dict(self, orient: str) -> list[Row]: ...


Documents = Iterable[Document | Row | None] | DatasetLike | ArrowLike | FrameLike


def document_batches(data: Documents, text_columns: Columns = None) -> Iterator[list[Document]]:
    """Yield the documents of `data` in order, about a million characters at a time."""
    columns = [text_columns] if isinstance(text_columns, str) else text_columns
    batch: list[Document] = []
    characters = 0
    for item in _items(data, columns):
        document = item if isinstance(item, str) else _as_document(item, columns)
        batch.append(document)
        characters += _DOCUMENT_OVERHEAD
        characters += len(document) if isinstance(document, str) else len(document) * _CHARACTERS_IN_A_WORD
        if characters >= _BATCH_CHARACTERS:
            yield batch
            batch = []
            characters = 0
    if batch:
        yield batch


def _items(data: Documents, columns: Sequence[str] | None) -> Iterable[object]:
    """The texts, lists of words or rows that `data` holds."""
    if isinstance(data, list):  # the usual case, ahead of the slower tests for protocols
        return data
    if isinstance(data, str | bytes | os.PathLike):
        raise DataprepError(
            "Expected documents, not one string. Wrap a text in a list; for files, use hf_dataprep.fit_dsir."
        )
    if isinstance(data, DatasetLike):
        return _dataset_rows(data, columns)
    if isinstance(data, ArrowLike):
        return _arrow_items(data)
    if isinstance(data, FrameLike):  # it would iterate over its column names
        return data.to_dict("records")
    if isinstance(data, Mapping):
        return _rows_of_columns(data)
    return data


def _dataset_rows(dataset: DatasetLike, columns: Sequence[str] | None) -> Iterator[Row]:
    present = set(dataset.column_names or ())
    wanted = list(columns or ["text"])
    may_hold_chats = not columns and "messages" in present
    if present.issuperset(wanted) and not may_hold_chats:
        dataset = dataset.select_columns(wanted)  # other columns may be costly to decode
    for batch in dataset.with_format(None).iter(_ROWS_AT_ONCE):
        yield from _rows_of_columns(batch)


def _arrow_items(data: ArrowLike) -> Iterator[object]:
    for start in range(0, len(data), _ROWS_AT_ONCE):
        yield from data.slice(start, _ROWS_AT_ONCE).to_pylist()


def _rows_of_columns(columns: Mapping[str, list[object]]) -> Iterator[Row]:
    if not all(isinstance(column, list) for column in columns.values()):
        raise DataprepError("Expected documents, not a dict. Pass one split, or wrap a row in a list.")
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


def _as_document(item: object, columns: Sequence[str] | None) -> Document:
    if item is None:
        return ""
    if isinstance(item, Mapping):
        return _row_document(item, columns)
    if isinstance(item, Iterable):
        return list(item)
    raise DataprepError(f"A document is a text, a list of tokens or a row; got {type(item).__name__}.")


def _row_document(row: Row, columns: Sequence[str] | None) -> Document:
    """The row's list of words if it has one, and otherwise its text."""
    names = columns or ["text" if "text" in row else "tokens"]
    values = [row.get(name) for name in names]
    match values:
        case [list(words)] if all(isinstance(word, str) for word in words):
            return words
    if _READS_CHATS:
        text = row_text(row, columns)
        if text:
            return text

    has_column = any(name in row for name in names)
    holds_other_values = any(value and not isinstance(value, str) for value in values)
    if not has_column or holds_other_values:
        found = ", ".join(map(str, row))
        raise DataprepError(f"Found no text in a row with the columns {found}. Pass `text_columns`.")
    return "\n\n".join(value for value in values if value and isinstance(value, str))
