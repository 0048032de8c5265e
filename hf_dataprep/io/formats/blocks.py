"""A block is about 2 MB of one input. A reader cuts it, and a worker parses it, as far as its stage needs.

A row that cannot be read keeps its position, so row numbers never depend on what was skipped.
"""

from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.arrow import (
    INVALID_UTF8,
    Problem,
    Row,
    holds_json,
    is_text,
    rows_to_table,
    table_from_bytes,
    table_to_bytes,
    table_to_rows,
    take_rows,
    text_array,
    text_buffers,
)
from hf_dataprep.io.rows import CHAT_MARKS, HOW_TO_MAKE_CHATS, NO_TEXT, NotText, is_question_and_answer, read_row_text
from hf_dataprep.io.rows import Preferred as Preferred
from hf_dataprep.io.schemas import without_categories

BLOCK_BYTES = 2 << 20
MAX_ROW_BYTES = 256 << 20
TINY_BLOCK_BYTES = 16 << 10  # below this, a call into Arrow costs more than parsing in Python
_ROW_OVERHEAD_BYTES = 64  # so that a block of empty rows also ends
_MOST_COLUMNS_SHOWN = 30

Values = TypeVar("Values", covariant=True)


@dataclass(frozen=True)
class Parsed(Generic[Values]):
    """What parsing a block gave. `values` has an entry for every row, readable or not."""

    values: Values
    columns: Sequence[str]  # of all its rows, in order of first appearance
    problems: Mapping[int, Problem]  # by position
    lines: Sequence[int] | None = None  # each row's line, counted from 1 at the start of its span
    notes: Mapping[int, str] = field(default_factory=dict)  # by position: what to count about a row that is still used


class Packed(NamedTuple):
    """A block as bytes to set aside, and what makes a block of them again. That must not hold on to the block."""

    content: bytes | memoryview
    unpack: Callable[[bytes], "Block"]


class Block(ABC):
    """`rows` and `text_column` agree on the number of rows, and on the position of each."""

    size: int  # in bytes, roughly
    has_header: bool = False  # whether its columns are those of the whole input, as in CSV and Parquet
    first_row: int | None = None  # its first row's number in its input, where the format knows that

    @property
    def digest(self) -> bytes | None:
        """Of its content, where that is far cheaper than parsing it."""
        return None

    @abstractmethod
    def rows(self) -> Parsed[Sequence[Row | None]]:
        """Every row, with None for those that have a problem."""

    @abstractmethod
    def take(self, positions: Sequence[int]) -> pa.Table:
        """These readable rows, with all their columns. Where it can, it parses no others."""

    def flags(self) -> Mapping[int, str]:
        """By position, what the report must say of rows whose documents were read only in part."""
        return {}

    def text_column(self, name: str) -> Parsed[pa.Array] | None:
        """A column as `large_string`, where it can be had without building Python rows."""
        return None

    def has_padded_objects(self, name: str) -> bool:
        """Whether a column's objects may hold nulls for keys that only other rows had, as Arrow's structs do."""
        return False

    def pack(self) -> Packed:
        """For a later scan, which is then spared the decoding."""
        return self._as_table().pack()

    def pack_for_saving(self) -> bytes:
        """`pack`, as bytes alone, which `unpack_saved` reads in any process."""
        block = self._as_table()
        lines = None if block._lines is None else list(map(int, block._lines))
        content = table_to_bytes(block._table)
        known = [lines, block._problems, block.has_header, block._flags]
        return msgspec.msgpack.encode([content, block._table.num_rows, *known])

    def _as_table(self) -> "TableBlock":
        parsed = self.rows()
        is_good = np.ones(len(parsed.values), bool)
        is_good[list(parsed.problems)] = False
        table = self.take(np.flatnonzero(is_good).tolist())
        if parsed.problems:  # each unreadable row gets its position back, as a row of nulls
            buffers = [np.packbits(is_good, bitorder="little"), np.cumsum(is_good, dtype=np.int64) - 1]
            indices = pa.Array.from_buffers(pa.int64(), len(is_good), list(map(pa.py_buffer, buffers)))
            table = table.take(indices) if table.num_columns else _without_columns(len(is_good))
        return TableBlock(table, parsed.lines, parsed.problems, self.has_header, self.flags())


def _without_columns(num_rows: int) -> pa.Table:
    return pa.table({"": pa.nulls(num_rows)}).select([])


def _stored_table(content: bytes, num_rows: int) -> pa.Table:
    """With no column, a stored table has lost its number of rows."""
    table = table_from_bytes(content)
    return table if table.num_columns else _without_columns(num_rows)


def unpack_saved(saved: bytes) -> Block:
    kind = tuple[bytes, int, list[int] | None, dict[int, Problem], bool, dict[int, str]]
    content, num_rows, lines, problems, has_header, flags = msgspec.msgpack.decode(saved, type=kind)
    return TableBlock(_stored_table(content, num_rows), lines, problems, has_header, flags)


class Entry(NamedTuple):
    """One row as a reader found it."""

    row: Row | Problem
    size: int  # in bytes, roughly
    line: int | None = None


def parsed_rows(entries: Sequence[Row | Problem], lines: Sequence[int] | None) -> Parsed[Sequence[Row | None]]:
    rows = [None if isinstance(entry, Problem) else entry for entry in entries]
    problems = {position: entry for position, entry in enumerate(entries) if isinstance(entry, Problem)}
    columns = dict.fromkeys(chain.from_iterable(row for row in rows if row))
    return Parsed(rows, list(columns), problems, lines)


class RowsBlock(Block):
    def __init__(
        self, entries: Sequence[Row | Problem], size: int, lines: Sequence[int] | None = None, has_header: bool = False
    ) -> None:
        self.size = size
        self.has_header = has_header
        self._parsed = parsed_rows(entries, lines)

    def rows(self) -> Parsed[Sequence[Row | None]]:
        return self._parsed

    def take(self, positions: Sequence[int]) -> pa.Table:
        return rows_to_table([self._parsed.values[position] or {} for position in positions])


class TableBlock(Block):
    """`problems` are those that are already known, by position."""

    def __init__(
        self,
        table: pa.Table,
        lines: Sequence[int] | None = None,
        problems: Mapping[int, Problem] | None = None,
        has_header: bool = False,
        flags: Mapping[int, str] | None = None,
    ) -> None:
        self.size = table.nbytes
        self.has_header = has_header
        self._table = table
        self._lines = lines
        self._problems = problems or {}
        self._flags = flags or {}

    def flags(self) -> Mapping[int, str]:
        return self._flags

    def rows(self) -> Parsed[Sequence[Row | None]]:
        problems = dict(self._problems)
        rows: list[Row | None]
        try:
            rows = list(table_to_rows(self._table))
        except UnicodeDecodeError:
            rows = [self._row_if_valid(position) for position in range(self._table.num_rows)]
            problems |= {position: INVALID_UTF8 for position, row in enumerate(rows) if row is None}
        for position in problems:
            rows[position] = None
        return Parsed(rows, self._table.column_names, problems, self._lines)

    def _row_if_valid(self, position: int) -> Row | None:
        try:
            return table_to_rows(self._table.slice(position, 1))[0]
        except UnicodeDecodeError:
            return None

    def take(self, positions: Sequence[int]) -> pa.Table:
        return without_categories(take_rows(self._table, positions))

    def has_padded_objects(self, name: str) -> bool:
        return name in self._table.column_names and not holds_json(self._table[name].type)

    def text_column(self, name: str) -> Parsed[pa.Array] | None:
        if self._problems or name not in self._table.column_names or not is_text(self._table[name].type):
            return None
        texts = as_one_array(self._table[name].cast(pa.large_string()))
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            return None
        return Parsed(texts, self._table.column_names, {}, self._lines)

    def pack(self) -> Packed:
        lines = None if self._lines is None else array("q", self._lines)
        known = (lines, self._problems, self.has_header, self._flags)
        rows = self._table.num_rows
        return Packed(table_to_bytes(self._table), lambda content: TableBlock(_stored_table(content, rows), *known))


def as_one_array(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would copy even a single array."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def refuse_repeated_columns(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataprepError(f"it has the column {name!r} twice. Rename one.")


def table_blocks(
    tables: Iterable[pa.Table | pa.RecordBatch], has_header: bool = True, first_row: int | None = None
) -> Iterator[Block]:
    for table in tables:
        refuse_repeated_columns(table.schema.names)
        if isinstance(table, pa.RecordBatch):
            table = pa.Table.from_batches([table])
        rows_per_block = max(1, table.num_rows * BLOCK_BYTES // max(table.nbytes, 1))
        for start in range(0, table.num_rows, rows_per_block):
            block = TableBlock(table.slice(start, rows_per_block), has_header=has_header)
            block.first_row = None if first_row is None else first_row + start
            yield block
        if first_row is not None:
            first_row += table.num_rows


def row_blocks(
    entries: Iterable[Entry], has_header: bool = False, kind: type[RowsBlock] = RowsBlock
) -> Iterator[Block]:
    """If reading the entries fails, the rows before the failure still come out."""
    rows: list[Row | Problem] = []
    lines: list[int] = []
    size = 0
    try:
        for row, row_size, line in entries:
            rows.append(row)
            if line:
                lines.append(line)
            size += row_size + _ROW_OVERHEAD_BYTES
            if size >= BLOCK_BYTES:
                yield kind(rows, size, lines or None, has_header)
                rows = []
                lines = []
                size = 0
    except Exception:
        if rows:
            yield kind(rows, size, lines or None, has_header)
        raise
    if rows:
        yield kind(rows, size, lines or None, has_header)


def read_texts(block: Block, text_columns: Sequence[str] | None) -> Parsed[pa.Array]:
    """Every row's text, as `large_string`. A row with a problem has the empty text."""
    texts = _texts_of_one_column(block, text_columns)
    return _texts_of_rows(block, text_columns) if texts is None else texts


def _texts_of_one_column(block: Block, text_columns: Sequence[str] | None) -> Parsed[pa.Array] | None:
    """The quick way, where a column of strings is all that there is to read."""
    if text_columns and len(text_columns) > 1:
        return None
    name = text_columns[0] if text_columns else "text"
    column = block.text_column(name)
    if column is None:
        return None
    texts = column.values.fill_null("") if column.values.null_count else column.values
    _, offsets = text_buffers(texts)
    empty_rows = np.flatnonzero(np.diff(offsets) == 0).tolist()
    if empty_rows and len(column.columns) > 1 and _has_text_elsewhere(block, empty_rows, text_columns):
        return None
    return replace(column, values=texts, notes=dict.fromkeys(empty_rows, NO_TEXT))


def _has_text_elsewhere(block: Block, positions: Sequence[int], text_columns: Sequence[str] | None) -> bool:
    """Whether any of these rows has text in some other column. No other rows are parsed."""
    texts = _texts_of_rows(TableBlock(block.take(positions)), text_columns)
    return list(texts.notes.values()) != [NO_TEXT] * len(positions)


def _may_read_usual_columns(text_columns: Sequence[str] | None) -> bool:
    return not text_columns or isinstance(text_columns, Preferred)


def _texts_of_rows(block: Block, text_columns: Sequence[str] | None) -> Parsed[pa.Array]:
    rows = block.rows()
    texts = [""] * len(rows.values)
    problems = dict(rows.problems)
    notes = {}
    for position, row in enumerate(rows.values):
        if row is None:
            continue
        try:
            texts[position], note = read_row_text(row, text_columns)
        except NotText as error:
            problems[position] = Problem(error.reason, str(error))
            continue
        if note:
            notes[position] = note
    return Parsed(text_array(texts), rows.columns, problems, rows.lines, notes)


def check_text_columns(
    label: str, columns: Iterable[str], text_columns: Sequence[str] | None, fix: str | None = None
) -> None:
    """Refuse an input whose `columns`, of all its rows together, cannot give a text."""
    names = [str(column) for column in columns]
    present = {name.lower() for name in names}
    has_usual_columns = not present.isdisjoint(["text", *CHAT_MARKS]) or is_question_and_answer(present)
    if _may_read_usual_columns(text_columns) and has_usual_columns:
        return
    for wanted in text_columns or ["text"]:
        outermost = wanted.partition(".")[0]
        if wanted.lower() not in present and outermost.lower() not in present:
            if fix is None:
                for_chats = "" if text_columns or len(names) == 1 else f" {HOW_TO_MAKE_CHATS}"
                fix = f"Name the text with `text_columns`.{for_chats}"
            raise DataprepError(
                f"{label} has no column {wanted!r}. Its columns are: {', '.join(names[:_MOST_COLUMNS_SHOWN])}."
                f"{suggest(wanted, names)} {fix} "
                "If those are not its columns, check `Source(delimiter=...)` and `Source(header_line=...)`."
            )
