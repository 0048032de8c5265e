"""A result's rows, loaded only when needed: as a dataset, as the next job's input, or as Parquet files."""

import os
import uuid
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from hf_dataprep.core.cache import fingerprint
from hf_dataprep.core.workers import Progress, Runner, in_groups_of, progress_bar
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.atomic import NewFile
from hf_dataprep.io.formats.blocks import Block, table_blocks
from hf_dataprep.io.inputs import EndOfSpan, Input, Span
from hf_dataprep.io.location import Location
from hf_dataprep.io.schemas import conform, for_older_readers, merge_schemas
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.checkpoints import Workspace, temporary_folder
from hf_dataprep.pipeline.scratch import SavedScratch, StoredTable, TemporaryScratch

if TYPE_CHECKING:
    from datasets import Dataset


OUTPUT_FILE_BYTES = 128 << 20  # before compression
_LEAST_FILE_BYTES = 16 << 20
_FILES_WANTED = 64  # so that as many workers can write at once, and read the result later
_ROW_GROUP_BYTES = 16 << 20
_IN_MEMORY_BYTES = 256 << 20
_TAIL_BYTES = 1 << 20
_TOKEN_COLUMNS = ("input_ids", "labels", "position_ids")
_TOKEN_LIST = pa.list_(pa.int32())


class LazyTable(Protocol):
    """Some rows, which a worker can load without the rest."""

    @property
    def num_rows(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def load(self) -> pa.Table: ...


@dataclass(frozen=True)
class ChangedOnLoading:
    """The base of a lazy table whose `load` changes another's columns or values, and keeps all its rows."""

    rows: LazyTable

    @property
    def num_rows(self) -> int:
        return self.rows.num_rows

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes


class Tables:
    """Rows in order. The tables may differ in their columns and types: `schema` holds them all.

    `runner` is one whose workers can load them, so for tables that a stage stored, it is the corpus's.
    """

    def __init__(
        self, schema: pa.Schema | None = None, tables: Iterable[LazyTable] = (), runner: Runner | None = None
    ) -> None:
        self.schema = pa.schema([]) if schema is None else schema
        self.lazy_tables = list(tables)
        self.runner = runner or Runner()
        self._last_schema_added = b""

    @property
    def num_rows(self) -> int:
        return sum(table.num_rows for table in self.lazy_tables)

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.lazy_tables)

    @cached_property
    def _own_scratch(self) -> TemporaryScratch:
        return TemporaryScratch()

    def add(self, table: StoredTable | pa.Table) -> None:
        """A table that is in memory goes to this process's scratch, so Ray's workers cannot load it."""
        if isinstance(table, pa.Table):
            table = self._own_scratch.store_table(table)
            self.runner = self.runner.in_process()
        if table.serialized_schema != self._last_schema_added:
            self.schema = merge_schemas(self.schema, table.schema)
            self._last_schema_added = table.serialized_schema
        self.lazy_tables.append(table)

    def load_each(self) -> Iterator[pa.Table]:
        """One at a time, each with `schema`."""
        for table in self.lazy_tables:
            yield conform(table.load(), self.schema)

    def to_dataset(self) -> "Dataset":
        """A large one is mapped from a temporary file, which lasts until the process ends."""
        from datasets import Dataset

        if self.nbytes <= _IN_MEMORY_BYTES:
            table = pa.concat_tables(self.load_each()) if self.num_rows else self.schema.empty_table()
            return Dataset(table, fingerprint=uuid.uuid4().hex[:16])
        path = os.path.join(temporary_folder(), "rows.arrow")
        with pa.ipc.new_stream(path, self.schema) as writer:
            for table in self.load_each():
                writer.write_table(table)
        return Dataset.from_file(path)


class TablesInput(Input):
    """One job's rows as the next job's input, with no folder in between.

    Tables that lie in checkpoints can be read by Ray's workers, in spans, as a file can.
    """

    def __init__(self, tables: Tables, name: str, locations: Sequence[Location] = ()) -> None:
        self.label = name
        self.name = name
        self.size = tables.nbytes
        self.locations = tuple(locations)
        self.can_travel = tables.runner.is_ray or all(
            isinstance(table, StoredTable) and isinstance(table.content.scratch, SavedScratch)
            for table in tables.lazy_tables
        )
        self._schema = tables.schema
        self._tables = tables.lazy_tables
        self._offsets = list(accumulate((table.nbytes for table in self._tables), initial=0))
        self._first_rows = list(accumulate((table.num_rows for table in self._tables), initial=0))

    def spans(self, shard_bytes: int) -> list[Span] | None:
        """The same on every engine, since batches follow from them."""
        spans = []
        start = 0
        for group in in_groups_of(self._tables, shard_bytes, lambda table: table.nbytes):
            spans.append(Span(start, start + sum(table.nbytes for table in group)))
            start = spans[-1].end
        return spans if len(spans) > 1 else None

    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        numbers = range(len(self._tables))
        if span is not None:
            numbers = numbers[bisect_left(self._offsets, span.start) : bisect_left(self._offsets, span.end)]
        for number in numbers:
            table = self._tables[number]
            yield from table_blocks([conform(table.load(), self._schema)], first_row=self._first_rows[number])
            progress.update(table.nbytes)
        yield EndOfSpan()

    def version(self) -> str | None:
        try:
            return fingerprint(self._tables, self._schema.serialize().to_pybytes()) if self.can_travel else None
        except TypeError:  # tables of packs have no fingerprint
            return None


class WrittenFile(NamedTuple):
    name: str
    num_rows: int
    tail_digest: str


@dataclass(frozen=True)
class _OutputFile:
    name: str
    location: Location
    schema: pa.Schema
    tables: Sequence[LazyTable]

    def write(self) -> WrittenFile:
        with NewFile(self.location) as file, _open_writer(file, self.schema) as writer:
            for group in in_groups_of(self.tables, _ROW_GROUP_BYTES, _size):
                writer.write_table(pa.concat_tables(conform(table.load(), self.schema) for table in group))
        num_rows = sum(table.num_rows for table in self.tables)
        self._check_it_reads_back(num_rows)
        return WrittenFile(self.name, num_rows, tail_digest(self.location))

    def _check_it_reads_back(self, num_rows: int) -> None:
        """Arrow writes some tables that it cannot read."""
        try:
            with self.location.open() as file:
                parquet = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
                numbers = range(parquet.num_row_groups)
                rows_read = sum(parquet.read_row_group(number, use_threads=False).num_rows for number in numbers)
        except (pa.ArrowException, OSError) as error:
            raise DataprepError(
                f"{self.name} does not read back, so nothing was saved: {error}. Give its columns plainer types."
            ) from None
        if rows_read != num_rows:
            raise RuntimeError(f"{self.name} reads back with {rows_read} rows, not {num_rows}.")


def write_parquet(draft: Draft, rows: Tables, prefix: str = "data/train") -> list[WrittenFile]:
    """Write `{prefix}-00000-of-00001.parquet` and so on. Each file is written, and read back, by one worker."""
    file_bytes = min(max(rows.nbytes // _FILES_WANTED, _LEAST_FILE_BYTES), OUTPUT_FILE_BYTES)  # whatever the workers
    groups = list(in_groups_of((table for table in rows.lazy_tables if table.num_rows), file_bytes, _size))
    groups = groups or [[]]  # with no rows there is still a schema to store

    # The draft is on the driver's disk, which Ray's workers may not reach, and which may be smaller than a bucket.
    elsewhere = None
    if rows.runner.is_ray or not draft.destination.is_local:
        elsewhere = Workspace(rows.runner).run_folder(uuid.uuid4().hex)
    folder = elsewhere or Location.parse(draft.path)

    files = []
    for number, group in enumerate(groups):
        name = f"{prefix}-{number:05}-of-{len(groups):05}.parquet"
        files.append(_OutputFile(name, folder / name, rows.schema, group))
    written = []
    with progress_bar("Writing", rows.num_rows, " rows") as bar:
        for fields in rows.runner.map(_OutputFile.write, files):
            written.append(WrittenFile(*fields))  # from Ray, it comes as a list
            bar.update(written[-1].num_rows)
    if elsewhere:
        for file in files:
            draft.adopt(file.name, file.location)
    return written


def tail_digest(parquet: Location) -> str:
    """Tells whether a file was rewritten, without reading it all: its end has the size and place of every page."""
    with parquet.open() as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _TAIL_BYTES, 0))
        return xxhash.xxh3_128_hexdigest(file.read(), seed=size)


def _open_writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    """Token columns are stored as differences, which is as small as a dictionary and much quicker to write."""
    token_lists = [field.name for field in schema if field.name in _TOKEN_COLUMNS and field.type == _TOKEN_LIST]
    return pq.ParquetWriter(
        file,
        for_older_readers(schema),
        # Text is smaller with Zstandard, and quicker to read back. Ids hardly compress, and Snappy soon gives up.
        compression="snappy" if token_lists else "zstd",
        write_page_checksum=True,
        write_page_index=True,  # with which the Hub's viewer shows rows without reading a whole row group
        use_dictionary=not token_lists,
        write_statistics=[name for name in schema.names if name not in token_lists] if token_lists else True,
        column_encoding={f"{name}.list.element": "DELTA_BINARY_PACKED" for name in token_lists} or None,
    )


def _size(table: LazyTable) -> int:
    return table.nbytes
