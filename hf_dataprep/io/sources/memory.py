"""An input that is already in this process."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import TYPE_CHECKING, TypeAlias, cast

import pyarrow as pa

from hf_dataprep.engine.progress import Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.formats.tables import Entry, refuse_repeated_columns, row_blocks, table_blocks
from hf_dataprep.io.rows.arrow import Row, without_arrays
from hf_dataprep.io.rows.problems import LONE_SURROGATE, Problem, has_lone_surrogate
from hf_dataprep.io.sources.inputs import EndOfSpan, Input, Span
from hf_dataprep.io.storage.location import Location

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset
    from pandas import DataFrame

InMemory: TypeAlias = "pa.Table | pa.RecordBatch | Dataset | IterableDataset | Iterable[object]"

_DATASET_BATCH_ROWS = 1000


class MemoryInput(Input):
    """An Arrow table, a `Dataset`, an `IterableDataset`, or an iterable of rows."""

    def __init__(self, data: InMemory, name: str | None = None) -> None:
        self._data = data
        self.name = name or f"<{type(data).__name__}>"
        self.label = self.name
        is_streamed = hasattr(data, "n_shards")
        self.can_be_read_again = isinstance(data, Sized) and not is_streamed
        self.locations = tuple(Location.parse(file["filename"]) for file in getattr(data, "cache_files", ()))
        fingerprint = getattr(data, "_fingerprint", None)
        if fingerprint:
            self.stated_digest = f"fingerprint:{fingerprint}"
        if isinstance(data, pa.Table | pa.RecordBatch):
            _check_columns(self.label, data.schema.names)

    def version(self) -> str | None:
        return None if _has_transform(self._data) else self.stated_digest

    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        for block in self._blocks():
            progress.update(block.size)
            yield block
        yield EndOfSpan()

    def _blocks(self) -> Iterator[Block]:
        data = self._data
        if isinstance(data, pa.Table | pa.RecordBatch):
            return table_blocks([data])
        if is_dataset(data) and not _has_transform(data):
            dataset = cast("Dataset | IterableDataset", data)
            if dataset.features is not None:
                return table_blocks(_visible_tables(dataset))
        return row_blocks(map(_entry, data))


def is_dataset(value: object) -> bool:
    """A `Dataset` or an `IterableDataset`, told without importing their slow package."""
    return hasattr(value, "with_format")


def _has_transform(data: object) -> bool:
    return getattr(data, "_format_type", None) == "custom"


def _visible_tables(dataset: "Dataset | IterableDataset") -> Iterator[pa.Table]:
    """The rows that it shows, in the order that it shows them, with its features."""
    metadata = dataset.features.arrow_schema.metadata
    for table in dataset.with_format("arrow").iter(batch_size=_DATASET_BATCH_ROWS):
        yield table.replace_schema_metadata(metadata)


def _check_columns(label: str, names: Iterable[str]) -> None:
    try:
        refuse_repeated_columns(names)
    except DataprepError as error:
        raise DataprepError(f"{label}: {error}") from None


def frame_rows(frame: "DataFrame") -> pa.Table | list[Row]:
    """A pandas or Polars frame as a table, or as rows where Arrow has no type for a column."""
    if not hasattr(frame, "columns") and not hasattr(frame, "schema"):
        raise DataprepError(f"A source needs named columns; got {type(frame).__name__}. Try .to_frame('text').")
    _check_columns(f"<{type(frame).__name__}>", map(str, getattr(frame, "columns", ())))
    try:
        return pa.table(frame)
    except (pa.ArrowException, OverflowError):
        return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def checked_row(row: Mapping[str, object]) -> Row | Problem:
    plain = without_arrays(dict(row))
    return LONE_SURROGATE if has_lone_surrogate(plain) else plain


def _entry(row: object) -> Entry:
    if not isinstance(row, Mapping):
        detail = f'Rows are dicts, such as {{"text": "..."}}; got {type(row).__name__}.'
        return Entry(Problem("not a row", detail), size=0)
    checked = checked_row(row)
    return Entry(checked, _rough_size(checked))


def _rough_size(value: object) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_rough_size, value.values()))
    if isinstance(value, list):
        return sum(map(_rough_size, value))
    return 8
