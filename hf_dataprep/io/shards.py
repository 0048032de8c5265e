"""Rows as the Parquet shards of a Hub dataset."""

from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dataprep.io.progress import progress_bar
from hf_dataprep.io.spool import Tables

SHARD_BYTES = 512 << 20  # before compression
_ROW_GROUP_BYTES = 16 << 20


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, size = [], 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def write_shards(folder: Path, rows: Tables, split: str = "train") -> None:
    """Write `data/{split}-00000-of-00001.parquet` and so on."""
    (folder / "data").mkdir(exist_ok=True)
    groups, paths = _row_groups(rows.tables()), []
    following = next(groups, None)
    with progress_bar("Writing", rows.num_rows, " rows") as bar:
        for number in count():
            paths.append(folder / "data" / f"{split}-{number:05}")
            size = 0
            with paths[-1].open("wb") as file, pq.ParquetWriter(file, rows.schema, compression="snappy") as writer:
                for group in chain([] if following is None else [following], groups):
                    writer.write_table(group)
                    bar.update(group.num_rows)
                    if (size := size + group.nbytes) >= SHARD_BYTES:
                        break
            if (following := next(groups, None)) is None:
                break
    for path in paths:
        path.rename(f"{path}-of-{len(paths):05}.parquet")
