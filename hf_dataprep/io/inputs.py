"""An input is one file, or one object in memory, that a source resolves to.

Those in memory are here, and with them the batches that `.map(batched=True)` hands to a function and wants back.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import pairwise
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.core.workers import Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Problem, Row, checked_row, set_columns
from hf_dataprep.io.formats.blocks import (
    Block,
    Entry,
    RowsBlock,
    TableBlock,
    check_text_columns,
    read_texts,
    refuse_repeated_columns,
    row_blocks,
    table_blocks,
)
from hf_dataprep.io.location import Location

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset
    from pandas import DataFrame


_InMemory: TypeAlias = "pa.Table | pa.RecordBatch | Dataset | IterableDataset | Iterable[object]"

_DATASET_BATCH_ROWS = 1000


class Span(NamedTuple):
    """A range of an input's bytes that can be read apart from the rest."""

    start: int
    end: int


@dataclass(frozen=True)
class EndOfSpan:
    """What is known only when a span, or a whole input, has been read."""

    digest: str | None = None  # of its bytes, as xxh3-128 in hexadecimal; None if it has none or was damaged
    lines: int = 0  # needed only where another span follows


class Input(ABC):
    label: str  # for messages
    name: str  # for reports, so with no absolute path or secret
    size: int | None = None  # in bytes, as stored
    folder: str | None = None  # the path or URL from which the paths in its rows start
    locations: tuple[Location, ...] = ()  # what an output must not replace: its files, and the folder that was named
    stated_digest: str | None = None  # for the report, where it has one without being read
    listing: Mapping[str, object] | None = None  # how its folder or archive was read; only the first input has this
    can_be_read_again: bool = True  # a pipe or a generator cannot
    can_travel: bool = False  # whether a worker on another machine can read it
    needs_decoding: bool = False  # whether it must be decompressed, transcoded or parsed, which one thread does
    has_documents: bool = False  # whether its rows are made of documents, any of which may turn out to have no text
    needs_extraction: bool = False  # whether that takes worker processes, so that no job may do it twice

    @abstractmethod
    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        """The blocks of a span, or with None of everything, and then one `EndOfSpan`. They are the same each time."""

    def spans(self, shard_bytes: int) -> list[Span] | None:
        """Ranges of about `shard_bytes` that cover it, or None if it must be read whole."""
        return None

    def preview(self) -> "Input":
        """What to look into ahead of a scan. Its rows have the same columns, but no document's text is extracted."""
        return self

    def version(self) -> str | None:
        """A line of text that changes whenever its rows could, and that costs no reading.

        None means that there is no such value, and then no stored result is reused for it.
        """
        return None


class HasRows(ABC):
    """A job's result whose rows can be the next job's source."""

    @abstractmethod
    def _as_input(self) -> Input: ...

    def _every_split(self) -> list[Input]:
        """As a source, a result gives only its rows to train on."""
        return [self._as_input()]


class MemoryInput(Input):
    """An Arrow table, a `Dataset`, an `IterableDataset`, or an iterable of rows."""

    def __init__(self, data: _InMemory, name: str | None = None) -> None:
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


def is_table(batch: object) -> bool:
    """In the Arrow, pandas or Polars format. `.map` then keeps only the columns that it gets back."""
    return hasattr(batch, "__arrow_c_stream__")


def _untouched_table(batch: object) -> pa.Table | None:
    """The table behind a plain batch, if no column was decoded or changed. Reading it skips Python objects."""
    if type(batch).__name__ != "LazyBatch":
        return None
    state = vars(batch)
    table = state["pa_table"]
    return table if set(state["keys_to_format"]) == set(state["data"]) == set(table.column_names) else None


def _is_column(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | dict)


def batch_block(batch: object) -> Block:
    table = pa.table(batch) if is_table(batch) else _untouched_table(batch)
    if table is not None:
        return TableBlock(table)
    columns = dict(batch) if isinstance(batch, Mapping) else {}
    if not columns or not all(map(_is_column, columns.values())):
        raise DataprepError("This function takes batches. Call .map(function, batched=True).")
    rows = (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
    return RowsBlock([checked_row(row) for row in rows], size=0)


def _raise_first_problem(problems: Mapping[int, Problem]) -> None:
    if problems:
        position = min(problems)
        raise DataprepError(f"Row {position} of the batch: {problems[position].reason}. {problems[position].detail}")


def batch_texts(batch: object, text_columns: Sequence[str] | None) -> pa.Array:
    texts = read_texts(batch_block(batch), text_columns)
    if texts.columns:
        check_text_columns("The dataset", texts.columns, text_columns)
    _raise_first_problem(texts.problems)
    return texts.values


class _TypedList(list[object]):
    """`.map` wants lists, and would guess their type from the first batch, which may hold only nulls."""

    def __init__(self, column: pa.Array) -> None:
        super().__init__(column.to_pylist())
        self._type = column.type

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        return pa.array(list(self), type or self._type)


def lists_for_the_writer(column: pa.ListArray) -> NDArray[np.object_]:
    """Rows as NumPy arrays, which `Dataset.map` writes without making a Python number of each item."""
    values = column.values.to_numpy()
    rows = (values[start:end] for start, end in pairwise(column.offsets.to_pylist()))
    return np.fromiter(rows, object, len(column))


def goes_to_the_writer(batch: object, caller: FrameType | None) -> bool:
    """Whether `Dataset.map` itself called the function. A user's own function in between may rely on lists."""
    return caller is not None and caller.f_globals["__name__"] == "datasets.arrow_dataset" and not is_table(batch)


def add_columns(batch: object, columns: Mapping[str, pa.Array]) -> pa.Table | dict[str, list[object]]:
    """The result of a function that adds `columns`, in the form that the batch came in."""
    if is_table(batch):
        return set_columns(pa.table(batch), columns)
    return {name: _TypedList(column) for name, column in columns.items()}
