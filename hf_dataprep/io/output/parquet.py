"""Rows as the Parquet files of a Hub dataset. Each file is written, and read back, by one worker."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dataprep.engine.progress import progress_bar
from hf_dataprep.engine.splitting import in_groups_of
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.older_readers import for_older_readers
from hf_dataprep.io.output.tables import LazyTable, Tables
from hf_dataprep.io.rows.schemas import conform
from hf_dataprep.io.scan.workspace import Workspace
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.new_file import NewFile
from hf_dataprep.io.storage.writing import Draft

OUTPUT_FILE_BYTES = 128 << 20  # before compression
_ROW_GROUP_BYTES = 16 << 20
_TOKEN_COLUMNS = ("input_ids", "labels", "position_ids")
_TOKEN_LIST = pa.list_(pa.int32())


@dataclass(frozen=True)
class _OutputFile:
    name: str
    location: Location
    schema: pa.Schema
    tables: Sequence[LazyTable]

    def write(self) -> int:
        """Returns its number of rows."""
        with NewFile(self.location) as file, _open_writer(file, self.schema) as writer:
            for group in in_groups_of(self.tables, _ROW_GROUP_BYTES, _size):
                writer.write_table(pa.concat_tables(conform(table.load(), self.schema) for table in group))
        num_rows = sum(table.num_rows for table in self.tables)
        self._check_it_reads_back(num_rows)
        return num_rows

    def _check_it_reads_back(self, num_rows: int) -> None:
        """Arrow writes some tables that it cannot read."""
        try:
            with self.location.open() as file:
                parquet = pq.ParquetFile(file, page_checksum_verification=True)
                rows_read = sum(parquet.read_row_group(number).num_rows for number in range(parquet.num_row_groups))
        except (pa.ArrowException, OSError) as error:
            raise DataprepError(
                f"{self.name} does not read back, so nothing was saved: {error}. Give its columns plainer types."
            ) from None
        if rows_read != num_rows:
            raise RuntimeError(f"{self.name} reads back with {rows_read} rows, not {num_rows}.")


def write_parquet(draft: Draft, rows: Tables, prefix: str = "data/train") -> None:
    """Write `{prefix}-00000-of-00001.parquet` and so on."""
    groups = list(in_groups_of((table for table in rows.lazy_tables if table.num_rows), OUTPUT_FILE_BYTES, _size))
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
    with progress_bar("Writing", rows.num_rows, " rows") as bar:
        for num_rows in rows.runner.map(_OutputFile.write, files):
            bar.update(num_rows)
    if elsewhere:
        for file in files:
            draft.adopt(file.name, file.location)


def _open_writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    """Token columns are stored as differences, which is as small as a dictionary and much quicker to write."""
    token_lists = [field.name for field in schema if field.name in _TOKEN_COLUMNS and field.type == _TOKEN_LIST]
    return pq.ParquetWriter(
        file,
        for_older_readers(schema),
        compression="snappy",
        write_page_checksum=True,
        write_page_index=True,  # with which the Hub's viewer shows rows without reading a whole row group
        use_dictionary=not token_lists,
        write_statistics=[name for name in schema.names if name not in token_lists] if token_lists else True,
        column_encoding={f"{name}.list.element": "DELTA_BINARY_PACKED" for name in token_lists} or None,
    )


def _size(table: LazyTable) -> int:
    return table.nbytes
