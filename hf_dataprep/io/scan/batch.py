"""What a stage is given: about 2 MB of rows. Unreadable rows are already counted and gone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain
from typing import cast

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.io.formats.blocks import Block, Parsed
from hf_dataprep.io.formats.texts import read_texts
from hf_dataprep.io.rows.arrow import Row, number_array
from hf_dataprep.io.rows.schemas import conform, merge_schemas


@dataclass(frozen=True, eq=False)
class Segment:
    """The rows of a batch that come from one input. A batch has several only where inputs are small."""

    input_number: int
    input_name: str  # as reports give it
    folder: str | None  # from which the paths in its rows start
    offset: int  # roughly how many bytes of the corpus come before it
    columns: Sequence[str]
    positions: NDArray[np.int64]  # of its rows in the block
    _block: Block
    _text_columns: Sequence[str] | None
    _parsed_texts: Parsed[pa.Array] | None = None
    _parsed_rows: Parsed[Sequence[Row | None]] | None = None

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def digest(self) -> bytes | None:
        if self._block.digest is None:
            return None
        reading = repr((type(self._text_columns), self._text_columns)).encode()
        return xxhash.xxh3_128_digest(self._block.digest + self.positions.tobytes() + reading)

    @cached_property
    def texts(self) -> pa.Array:
        parsed = self._parsed_texts or read_texts(self._block, self._text_columns)
        if len(parsed.values) == len(self) and not parsed.problems:
            return parsed.values
        if not parsed.problems.keys().isdisjoint(self.positions.tolist()):
            raise RuntimeError('A stage that uses texts must say so, with reads = "texts".')
        return parsed.values.take(number_array(self.positions))

    @cached_property
    def rows(self) -> Sequence[Row]:
        every_row = (self._parsed_rows or self._block.rows()).values
        return [cast(Row, every_row[position]) for position in self.positions.tolist()]

    @cached_property
    def table(self) -> pa.Table:
        return self.take(range(len(self)))

    def take(self, indices: Sequence[int]) -> pa.Table:
        return self._block.take(self.positions[np.asarray(indices, np.int64)].tolist())

    def has_padded_objects(self, column: str) -> bool:
        """Whether a column's objects may hold nulls for keys that only other rows had, as Arrow's structs do."""
        return self._block.has_padded_objects(column)


@dataclass(frozen=True, eq=False)
class Batch:
    """`texts`, `rows` and `table` are three views of the same rows, each built when it is first used.

    A batch does not know its rows' numbers, since earlier batches may not have been read yet. The driver does: see
    `Scanned.row_numbers`.
    """

    segments: Sequence[Segment]

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    @property
    def digest(self) -> bytes | None:
        """Batches with the same one have the same texts. It takes no parsing, and not every format has one."""
        digests = [segment.digest for segment in self.segments]
        return None if None in digests else b"".join(filter(None, digests))

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(segment.columns for segment in self.segments)))

    @cached_property
    def texts(self) -> pa.Array:
        """As `large_string`, with no nulls."""
        if len(self.segments) == 1:
            return self.segments[0].texts
        return pa.concat_arrays([segment.texts for segment in self.segments])

    @cached_property
    def rows(self) -> Sequence[Row]:
        return [row for segment in self.segments for row in segment.rows]

    @cached_property
    def table(self) -> pa.Table:
        """With every column."""
        return self.take(range(len(self)))

    def take(self, indices: Sequence[int] | NDArray[np.int64]) -> pa.Table:
        """The rows at these ascending indices, which is cheaper than taking them from `table`."""
        wanted = np.asarray(indices, np.int64)
        tables = []
        for start, segment in self.numbered_segments():
            first, last = np.searchsorted(wanted, [start, start + len(segment)])
            if first < last:
                tables.append(segment.take((wanted[first:last] - start).tolist()))
        return _joined(tables or [self.segments[0].take([])])

    def numbered_segments(self) -> list[tuple[int, Segment]]:
        """Each segment, after the index in this batch of its first row."""
        numbered = []
        start = 0
        for segment in self.segments:
            numbered.append((start, segment))
            start += len(segment)
        return numbered


@dataclass(frozen=True, eq=False)
class NumberedBatch(Batch):
    """Rows that were asked for by number, in `Corpus.scan_rows` or `Corpus.fetch`."""

    row_numbers: NDArray[np.int64]

    def is_among(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """For each of its rows, whether these ascending numbers have it. `np.isin` would sort them for every batch."""
        return np.asarray(np.searchsorted(rows, self.row_numbers, "right") > np.searchsorted(rows, self.row_numbers))


def _joined(tables: list[pa.Table]) -> pa.Table:
    if len(tables) == 1:
        return tables[0]
    schemas = [table.schema for table in tables]
    if all(schema.equals(schemas[0], check_metadata=True) for schema in schemas):
        return pa.concat_tables(tables).combine_chunks()
    schema = reduce(merge_schemas, schemas, pa.schema([]))
    return pa.concat_tables([conform(table, schema) for table in tables]).combine_chunks()
