"""A block is a few megabytes of one input: cut by the reading thread, parsed by a worker.

A row that cannot be read keeps its place, so row numbers never depend on what was skipped.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from hf_dataprep.io.arrow_types import Row, holds_json, is_text, rows_to_table, table_to_rows
from hf_dataprep.io.rows.problems import Problem

BLOCK_BYTES = 2 << 20
MAX_ROW_BYTES = 256 << 20


INVALID_UTF8 = Problem("invalid UTF-8", "Save the file as UTF-8, or name its encoding (--encoding cp1252, say).")
LONE_SURROGATE = Problem("lone surrogate", "Half of a UTF-16 pair is not text. Remove it, or add the other half.")
ROW_TOO_LARGE = Problem("row too large", f"A row may have {MAX_ROW_BYTES >> 20} MB. Split it, or check --format.")


class Block(ABC):
    """`num_rows`, `columns` and `problems` are known once `rows` or `text_column` has given a result."""

    def __init__(self, size: int, lines: Sequence[int] | None = None) -> None:
        self.size = size
        self.lines = lines  # each row's line in its file, where the format has lines
        self.origin = ""  # its input's name
        self.folder: str | None = None  # where its file is, for the paths in its rows
        self.stash: Any = None  # for a stage's bulky results
        self.files_read_in: list[str] = []  # folders of further inputs that its rows named
        self.offset = 0  # roughly how many bytes of the corpus come before it
        self.first_row = self.known_rows = 0  # from the second pass on, without parsing
        self.num_rows = 0
        self.columns: list[str] = []
        self.problems: dict[int, Problem] = {}

    @abstractmethod
    def rows(self) -> list[Row | None]:
        """Every row, with None for those in `problems`."""

    @abstractmethod
    def take(self, positions: Sequence[int]) -> pa.Table:
        """These readable rows, with all their columns."""

    def has_padded_objects(self, name: str) -> bool:
        """Whether a column's objects may hold nulls for keys that only other rows had, as Arrow's structs do."""
        return False

    def text_column(self, name: str) -> pa.Array | None:
        """A column of strings, where it can be had without building Python rows."""
        return None


class RowsBlock(Block):
    def __init__(self, entries: Sequence[Row | Problem], size: int, lines: Sequence[int] | None = None) -> None:
        super().__init__(size, lines)
        self._rows = [None if isinstance(entry, Problem) else entry for entry in entries]
        self.problems = {position: entry for position, entry in enumerate(entries) if isinstance(entry, Problem)}
        self.num_rows = len(entries)
        self.columns = column_names(self._rows)

    def rows(self) -> list[Row | None]:
        return self._rows

    def take(self, positions: Sequence[int]) -> pa.Table:
        return rows_to_table([self._rows[position] or {} for position in positions])


class TableBlock(Block):
    def __init__(self, table: pa.Table, lines: Sequence[int] | None = None) -> None:
        super().__init__(table.nbytes, lines)
        self._table = table
        self.num_rows = table.num_rows
        self.columns = table.column_names

    def rows(self) -> list[Row | None]:
        try:
            rows: list[Row | None] = list(table_to_rows(self._table))
        except UnicodeDecodeError:
            rows = [self._row(position) for position in range(self.num_rows)]
        return [None if position in self.problems else row for position, row in enumerate(rows)]

    def _row(self, position: int) -> Row | None:
        try:
            return table_to_rows(self._table.slice(position, 1))[0]
        except UnicodeDecodeError:
            self.problems[position] = INVALID_UTF8
            return None

    def take(self, positions: Sequence[int]) -> pa.Table:
        try:
            return self._table.take(pa.array(positions, pa.int64()))
        except pa.ArrowException:  # Arrow has no `take` for view types
            return pa.concat_tables([self._table.slice(position, 1) for position in [*positions, self.num_rows]])

    def has_padded_objects(self, name: str) -> bool:
        return name in self.columns and not holds_json(self._table.schema.field(name).type)

    def text_column(self, name: str) -> pa.Array | None:
        if self.problems or name not in self.columns or not is_text(self._table.schema.field(name).type):
            return None
        column = self._table[name].cast(pa.large_string())
        texts = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        try:
            texts.validate(full=True)
        except pa.ArrowInvalid:
            return None
        return texts


def column_names(rows: Iterable[Row | None]) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(filter(None, rows))))


def table_blocks(tables: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[Block]:
    for table in map(pa.table, tables):
        step = max(1, table.num_rows * BLOCK_BYTES // max(table.nbytes, 1))
        for start in range(0, table.num_rows, step):
            yield TableBlock(table.slice(start, step))


def row_blocks(entries: Iterable[tuple[Row | Problem, int, int]]) -> Iterator[Block]:
    """Group (row, size in bytes, line or 0) entries. If reading them fails, the rows before that still come out."""
    rows: list[Row | Problem] = []
    lines: list[int] = []
    total = 0
    try:
        for row, size, line in entries:
            rows.append(row)
            lines.append(line)
            total += size + 64
            if total >= BLOCK_BYTES:
                yield RowsBlock(rows, total, lines)
                rows, lines, total = [], [], 0
    except Exception:
        yield RowsBlock(rows, total, lines)
        raise
    if rows:
        yield RowsBlock(rows, total, lines)


def has_lone_surrogate(value: object) -> bool:
    if isinstance(value, str):
        try:
            return not value.isascii() and not value.encode()
        except UnicodeEncodeError:
            return True
    if isinstance(value, dict):
        return any(map(has_lone_surrogate, chain(value, value.values())))
    return isinstance(value, list | tuple) and any(map(has_lone_surrogate, value))
