"""Writing ids as Megatron's indexed dataset, byte for byte as its `IndexedDatasetBuilder` does.

PREFIX.bin holds every document's ids end to end, and PREFIX.idx says where each lies.
The index is little-endian. For n documents, each of which is one of Megatron's "sequences", it holds:

    9 magic bytes    version 1    dtype code    n    n + 1
    n lengths              int32, in tokens
    n offsets              int64, in bytes of the .bin file
    n + 1 document bounds  int64: 0, 1, ..., n
"""

import struct
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np

from hf_dataprep.core.workers import map_ordered
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.atomic import exclusive
from hf_dataprep.io.formats.blocks import as_one_array
from hf_dataprep.io.guard import check_file
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.writing import finished_file, remove_leftovers
from hf_dataprep.pipeline.tables import LazyTable, Tables
from hf_dataprep.tokenizer.arrays import Int64s
from hf_dataprep.tokenizer.text_encoder import with_end_token

IdType = Literal["uint16", "int32"]

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LENGTH = np.dtype("<i4")
_POSITION = np.dtype("<i8")


class Documents(NamedTuple):
    rows: Tables  # with `input_ids`, stored as `id_type`
    id_type: IdType
    end_id: int  # Megatron runs documents together unless each ends with it

    def lay_out(self, table: LazyTable) -> tuple[np.ndarray, Int64s]:
        """A table's ids as the .bin file holds them, and each document's length."""
        ids, bounds = with_end_token(as_one_array(table.load()["input_ids"]), self.end_id)
        return ids.astype(np.dtype(self.id_type).newbyteorder("<"), copy=False), np.diff(bounds)


def id_type_for(vocab_size: int) -> IdType:
    """By the vocabulary, not by the ids that occur: Megatron may infer it so, and joins only files of one type."""
    return "uint16" if vocab_size <= 2**16 else "int32"


def save_megatron_files(documents: Documents, prefix: PathOrUrl, overwrite: bool, inputs: list[Location]) -> None:
    """Both files appear, or neither. An index never lies beside ids that it does not describe."""
    ids_file, index_file = _megatron_locations(prefix)
    for file in (ids_file, index_file):
        check_file(file, overwrite, inputs)  # even taking the lock writes
    with exclusive(index_file):
        remove_leftovers(ids_file)
        remove_leftovers(index_file)
        is_placing = False
        try:
            # The inner block ends first, so the index is the last to appear.
            with finished_file(index_file, overwrite, inputs) as index_draft:  # noqa: SIM117
                with finished_file(ids_file, overwrite, inputs) as ids_draft:
                    write_megatron_files(documents, ids_draft, index_draft)
                    _remove(index_file)
                    is_placing = True
        except BaseException:
            if is_placing:
                _remove(index_file)
                _remove(ids_file)
            raise


def write_megatron_files(documents: Documents, ids_path: Path, index_path: Path) -> None:
    """The workers lay out each table's ids. The number of rows is known, so each table's place in the index is too."""
    rows = documents.rows
    count = rows.num_rows
    lengths_start = _HEADER.size
    offsets_start = lengths_start + count * _LENGTH.itemsize
    bounds_start = offsets_start + count * _POSITION.itemsize

    laid_out = map_ordered(documents.lay_out, rows.lazy_tables, rows.runner.threads)
    with closing(laid_out), ids_path.open("wb") as ids_file, index_path.open("wb") as index_file:
        index_file.write(_HEADER.pack(_MAGIC, _VERSION, _TYPE_CODES[documents.id_type], count, count + 1))
        done = 0
        for ids, lengths in laid_out:
            sizes = lengths * ids.itemsize
            offsets = ids_file.tell() + np.cumsum(sizes) - sizes
            _write_entries(index_file, lengths_start, done, lengths.astype(_LENGTH))
            _write_entries(index_file, offsets_start, done, offsets.astype(_POSITION))
            _write_entries(index_file, bounds_start, done, np.arange(done, done + len(lengths), dtype=_POSITION))
            done += len(lengths)
            ids_file.write(ids.data)
        _write_entries(index_file, bounds_start, count, np.array([count], _POSITION))


def _write_entries(file: BinaryIO, array_start: int, first_entry: int, entries: np.ndarray) -> None:
    file.seek(array_start + first_entry * entries.itemsize)
    file.write(entries.tobytes())


def _megatron_locations(prefix: PathOrUrl) -> tuple[Location, Location]:
    text = str(prefix)
    if text.rpartition("/")[2] in ("", ".", "..", "~") or text.endswith((".bin", ".idx")):
        raise DataprepError(
            f"{Location.parse(prefix)} is no prefix. Give the files' name without .bin or .idx, such as data/corpus."
        )
    return Location.parse(f"{text}.bin"), Location.parse(f"{text}.idx")


def _remove(file: Location) -> None:
    """Through a link, as the writer goes, so that a link stays a link."""
    if file.is_local:
        file.local_path.resolve().unlink(missing_ok=True)
    else:
        file.remove_file()
