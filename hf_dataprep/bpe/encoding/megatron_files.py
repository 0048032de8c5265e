"""Megatron's indexed dataset: PREFIX.bin holds every document's ids end to end, and PREFIX.idx says where each lies.

The index is little-endian. For n documents, each of which is one of Megatron's "sequences", it holds:

    MMIDIDX\\0\\0    version 1    dtype code    n    n + 1
    n lengths              int32, in tokens
    n offsets              int64, in bytes of the .bin file
    n + 1 document bounds  int64: 0, 1, ..., n
"""

import struct
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.encoding.text_encoder import with_end_token
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.storage.guard import check_file
from hf_dataprep.io.storage.location import Location, PathOrUrl
from hf_dataprep.io.storage.locks import exclusive
from hf_dataprep.io.storage.writing import finished_file, remove_leftovers

IdType = Literal["uint16", "int32"]

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_VERSION = 1
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LENGTH = np.dtype("<i4")
_POSITION = np.dtype("<i8")


class Documents(NamedTuple):
    rows: Tables  # with `input_ids`
    id_type: IdType
    end_id: int  # Megatron runs documents together unless each ends with it


def id_type_for(vocab_size: int) -> IdType:
    """By the vocabulary, not by the ids that occur: Megatron may infer it so, and joins only files of one type."""
    return "uint16" if vocab_size <= 2**16 else "int32"


def save_pair(documents: Documents, prefix: PathOrUrl, overwrite: bool, inputs: list[Location]) -> None:
    """Both files appear, or neither. An index never lies beside ids that it does not describe."""
    ids_file, index_file = _locations(prefix)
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
                    write_pair(documents, ids_draft, index_draft)
                    _remove(index_file)
                    is_placing = True
        except BaseException:
            if is_placing:
                _remove(index_file)
                _remove(ids_file)
            raise


def write_pair(documents: Documents, ids_path: Path, index_path: Path) -> None:
    """One table at a time. The number of rows is known, so each table's place in the index is too."""
    count = documents.rows.num_rows
    id_type = np.dtype(documents.id_type).newbyteorder("<")
    lengths_start = _HEADER.size
    offsets_start = lengths_start + count * _LENGTH.itemsize
    bounds_start = offsets_start + count * _POSITION.itemsize

    with ids_path.open("wb") as ids_file, index_path.open("wb") as index_file:
        index_file.write(_HEADER.pack(_MAGIC, _VERSION, _TYPE_CODES[documents.id_type], count, count + 1))
        done = 0
        for table in documents.rows.lazy_tables:
            ids, bounds = with_end_token(table.load()["input_ids"].combine_chunks(), documents.end_id)
            lengths = np.diff(bounds)
            sizes = lengths.astype(np.int64) * id_type.itemsize
            offsets = ids_file.tell() + np.cumsum(sizes) - sizes
            _write_entries(index_file, lengths_start, done, lengths.astype(_LENGTH))
            _write_entries(index_file, offsets_start, done, offsets.astype(_POSITION))
            _write_entries(index_file, bounds_start, done, np.arange(done, done + len(lengths), dtype=_POSITION))
            done += len(lengths)

            narrowed = pa.array(ids).cast(pa.type_for_alias(documents.id_type))  # NumPy's cast would wrap around
            ids_file.write(narrowed.to_numpy().astype(id_type, copy=False).tobytes())
        _write_entries(index_file, bounds_start, count, np.array([count], _POSITION))


def _write_entries(file: BinaryIO, array_start: int, first_entry: int, entries: np.ndarray) -> None:
    file.seek(array_start + first_entry * entries.itemsize)
    file.write(entries.tobytes())


def _locations(prefix: PathOrUrl) -> tuple[Location, Location]:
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
