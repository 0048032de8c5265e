"""The data that a model's methods take, as batches of documents."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from .errors import DataprepError
from .features import Document

try:
    from hf_dataprep.io.row_text import row_text
except ImportError:  # a saved model, where the package is absent: chat rows are not understood
    row_text = None  # type: ignore[assignment]

_BATCH_SIZE = 1 << 20  # characters


def _row_document(row: Mapping[str, Any], columns: Sequence[str] | None) -> Document:
    names = columns or ["text" if "text" in row else "tokens"]
    values = [row.get(name) for name in names]
    if len(names) == 1 and isinstance(values[0], list) and all(isinstance(word, str) for word in values[0]):
        return values[0]
    if row_text is not None and (text := row_text(row, columns)):
        return text
    if not any(name in row for name in names) or any(value and not isinstance(value, str) for value in values):
        raise DataprepError(f"Found no text in a row with the columns {', '.join(map(str, row))}. Pass text_columns=.")
    return "\n\n".join(filter(None, values))


def _items(data: Any, columns: Sequence[str] | None) -> Iterable[Any]:
    if isinstance(data, str | bytes | os.PathLike):
        raise DataprepError(
            "Expected documents, not one string. Wrap a text in a list; for files, use hf_dataprep.fit_dsir."
        )
    if hasattr(data, "with_format") and hasattr(data, "iter"):
        wanted = list(columns or ["text"])
        if set(wanted) <= set(data.column_names or ()) and (columns or "messages" not in data.column_names):
            data = data.select_columns(wanted)  # other columns may be costly to decode
        return (row for batch in data.with_format(None).iter(1000) for row in _items(batch, columns))
    if hasattr(data, "to_pylist"):  # an Arrow table, batch or array
        return (item for start in range(0, len(data), 1000) for item in data.slice(start, 1000).to_pylist())
    if hasattr(data, "to_dict"):  # pandas would iterate over its column names
        return data.to_dict("records") if hasattr(data, "columns") else list(data)
    if isinstance(data, Mapping):
        if not all(isinstance(column, list) for column in data.values()):
            raise DataprepError("Expected documents, not a dict. Pass one split, or wrap a row in a list.")
        return (dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True))
    return data


def document_batches(data: Any, text_columns: str | Sequence[str] | None = None) -> Iterator[list[Document]]:
    columns = [text_columns] if isinstance(text_columns, str) else text_columns
    batch: list[Document] = []
    size = 0
    for item in _items(data, columns):
        if not isinstance(item, str):
            if item is not None and not isinstance(item, Iterable):
                raise DataprepError(f"A document is a text, a list of tokens or a row; got {type(item).__name__}.")
            item = "" if item is None else _row_document(item, columns) if isinstance(item, Mapping) else list(item)
        batch.append(item)
        size += 16 + len(item) * (1 if isinstance(item, str) else 5)
        if size >= _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def map_batches(function: Callable[[list[Document]], Any], batches: Iterator[list[Document]], threads: int) -> Iterator:
    if threads == 1:
        yield from map(function, batches)
        return
    with ThreadPoolExecutor(threads) as pool:
        while wave := list(islice(batches, 4 * threads)):
            yield from pool.map(function, wave)
