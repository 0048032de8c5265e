"""Blocks whose rows are already parsed: as an Arrow table, or as Python rows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, Parsed
from hf_dataprep.io.rows.arrow import Row, holds_json, is_text, rows_to_table, table_to_rows
from hf_dataprep.io.rows.columns import take_rows
from hf_dataprep.io.rows.problems import INVALID_UTF8, Problem
from hf_dataprep.io.rows.schemas import without_categories

_ROW_OVERHEAD_BYTES = 64  # so that a block of empty rows also ends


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
    ) -> None:
        self.size = table.nbytes
        self.has_header = has_header
        self._table = table
        self._lines = lines
        self._problems = problems or {}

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


def as_one_array(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would copy even a single array."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def refuse_repeated_columns(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataprepError(f"it has the column {name!r} twice. Rename one.")


def table_blocks(tables: Iterable[pa.Table | pa.RecordBatch], has_header: bool = True) -> Iterator[Block]:
    for table in tables:
        refuse_repeated_columns(table.schema.names)
        if isinstance(table, pa.RecordBatch):
            table = pa.Table.from_batches([table])
        rows_per_block = max(1, table.num_rows * blocks.BLOCK_BYTES // max(table.nbytes, 1))
        for start in range(0, table.num_rows, rows_per_block):
            yield TableBlock(table.slice(start, rows_per_block), has_header=has_header)


def row_blocks(entries: Iterable[tuple[Row | Problem, int, int | None]], has_header: bool = False) -> Iterator[Block]:
    """Group entries, each as in `Entry`. If reading them fails, the rows before the failure still come out."""
    rows: list[Row | Problem] = []
    lines: list[int] = []
    size = 0
    try:
        for row, row_size, line in entries:
            rows.append(row)
            if line:
                lines.append(line)
            size += row_size + _ROW_OVERHEAD_BYTES
            if size >= blocks.BLOCK_BYTES:
                yield RowsBlock(rows, size, lines or None, has_header)
                rows = []
                lines = []
                size = 0
    except Exception:
        if rows:
            yield RowsBlock(rows, size, lines or None, has_header)
        raise
    if rows:
        yield RowsBlock(rows, size, lines or None, has_header)
