"""Rows as the Parquet shards of a Hub dataset. Each shard is written by one worker."""

import shutil
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dataprep.io.places import NewFile, absolute, is_remote
from hf_dataprep.io.progress import progress_bar
from hf_dataprep.io.schemas import conform
from hf_dataprep.io.spool import Piece, Tables

SHARD_BYTES = 128 << 20  # before compression
ELSEWHERE = ".elsewhere"  # a file of this suffix holds the URL of a shard that a worker wrote to remote storage
_ROW_GROUP_BYTES = 16 << 20


def _runs(pieces: Sequence[Piece], least_bytes: int) -> list[list[Piece]]:
    runs: list[list[Piece]] = []
    size = least_bytes
    for piece in pieces:
        if size >= least_bytes:
            runs.append([])
            size = 0
        runs[-1].append(piece)
        size += piece.nbytes
    return runs


def _write(schema: pa.Schema, task: tuple[str, list[Piece]]) -> int:
    with (
        NewFile(task[0]) as file,
        pq.ParquetWriter(file, schema, compression="snappy", write_page_checksum=True) as writer,
    ):
        for group in _runs(task[1], _ROW_GROUP_BYTES):
            writer.write_table(pa.concat_tables(conform(piece.load(), schema) for piece in group))
    return sum(piece.num_rows for piece in task[1])


def write_shards(folder: Path, rows: Tables, split: str = "train") -> None:
    """Write `data/{split}-00000-of-00001.parquet` and so on."""
    (folder / "data").mkdir(exist_ok=True)
    runs, engine = _runs([piece for piece in rows.pieces if piece.num_rows], SHARD_BYTES) or [[]], rows.runner.engine
    paths = [folder / "data" / f"{split}-{number:05}-of-{len(runs):05}.parquet" for number in range(len(runs))]
    shared = f"{absolute(engine.work_dir)}/runs/{engine.run_name}/{uuid.uuid4().hex}" if engine.work_dir else None
    locations = [f"{shared}/{path.name}" if shared else str(path) for path in paths]
    with progress_bar("Writing", rows.num_rows, " rows") as bar:
        for written in rows.runner.map(partial(_write, rows.schema), list(zip(locations, runs, strict=True))):
            bar.update(written)
    for location, path in zip(locations, paths, strict=True) if shared else ():
        Path(f"{path}{ELSEWHERE}").write_text(location) if is_remote(location) else shutil.move(location, path)
