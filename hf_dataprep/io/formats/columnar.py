"""Parquet and Arrow files."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dataprep.io.formats import blocks
from hf_dataprep.io.formats.blocks import Block, refuse_repeated_columns, table_blocks
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile

_MOST_ROWS_AT_ONCE = 8192


def _row_groups(file: BinaryIO, start: int, end: int) -> Iterator[Block]:
    parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    refuse_repeated_columns(parquet.schema_arrow.names)
    offset = 0
    rows_before = 0
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        if not group.num_columns:
            continue
        # A running maximum keeps the groups in order even if a writer laid them out otherwise.
        offset = max(offset, group.column(0).data_page_offset)
        if start <= offset < end:
            rows_per_block = group.num_rows * blocks.BLOCK_BYTES // max(group.total_byte_size, 1)
            batch_size = min(max(rows_per_block, 1), _MOST_ROWS_AT_ONCE)
            batches = parquet.iter_batches(batch_size, row_groups=[number], use_threads=False)
            yield from table_blocks(batches, first_row=rows_before)
        rows_before += group.num_rows


def _arrow_batches(file: BinaryIO) -> Iterator[pa.RecordBatch]:
    has_footer = file.read(6) == b"ARROW1"
    file.seek(0)
    if has_footer:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from pa.ipc.open_stream(file)


def _naming_damage(found: Iterator[Block]) -> Iterator[Block]:
    try:
        yield from found
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):  # the storage failed, not the file
            raise
        raise DamagedFile(str(error)) from None


def parquet_blocks(file: OpenFile) -> Iterator[Block]:
    """Of the row groups that begin in the file's span."""
    return file.out_of_order(lambda stored: _naming_damage(_row_groups(stored, file.start, file.end)), magic=b"PAR1")


def arrow_blocks(file: OpenFile) -> Iterator[Block]:
    return file.out_of_order(lambda stored: _naming_damage(table_blocks(_arrow_batches(stored))), magic=b"ARROW1")
