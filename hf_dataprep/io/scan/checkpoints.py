"""A checkpoint is one file that holds what a worker made of one shard. It appears only when it is finished.

    | scratch bytes and MessagePack values, as they came | index | the index's size | checksum |

The index says where the values are. The checksum covers all that is before it, and is verified before any reuse.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, TypeVar, get_origin

import msgspec
import numpy as np
import xxhash

from hf_dataprep.io.scan.scratch import Bytes, SavedScratch, Scratch
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.new_file import NewFile, naming_failures

Value = TypeVar("Value")

_SIZE_BYTES = 8
_CHECKSUM_BYTES = 16


class _Index(msgspec.Struct):
    values: list[tuple[int, int]]  # the start and size of each
    other_files: dict[str, str | None]  # what else was read, with each file's stamp
    is_complete: bool


class CheckpointWriter(Scratch):
    """It is also the scratch of the work that it stores. Call `commit` or `discard` at the end."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._file: NewFile | None = None
        self._size = 0
        self._checksum = xxhash.xxh3_128()
        self._lock = threading.Lock()
        self._index = _Index([], {}, is_complete=False)

    def append(self, data: Bytes) -> int:
        with self._lock, naming_failures(self._location):
            if self._file is None:
                self._file = NewFile(self._location)
            start = self._size
            self._file.file.write(data)
            self._checksum.update(data)
            self._size += memoryview(data).nbytes
        return start

    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        raise TypeError("A stage cannot read its own scratch. Only its value's receiver can.")

    def add(self, value: object, other_files: Iterable[str] = ()) -> None:
        content = msgspec.msgpack.encode(value, enc_hook=self._encode)
        self._index.values.append((self.append(content), len(content)))
        for name in other_files:
            self._index.other_files[name] = Location.parse(name).stamp()

    def commit(self, is_complete: bool = True) -> None:
        """One that is not complete ends at a bad row. The driver reports that row, and no later run reuses it."""
        self._index.is_complete = is_complete
        index = msgspec.msgpack.encode(self._index)
        self.append(index + len(index).to_bytes(_SIZE_BYTES, "little"))
        self.append(self._checksum.digest())
        if self._file is not None:
            self._file.commit()
            self._file = None

    def discard(self) -> None:
        if self._file is not None:
            self._file.discard()

    def _encode(self, value: object) -> object:
        if value is self:
            return "scratch"
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return [value.dtype.str, value.shape, value.tobytes()]
        raise TypeError(f"A stage's value cannot hold this {type(value).__name__}. See `Work`.")


def read_values(location: Location, kind: type[Value]) -> Iterator[Value]:
    scratch = SavedScratch(location)

    def decode(wanted: type, stored: list) -> object:
        if wanted is Scratch:
            return scratch
        if (get_origin(wanted) or wanted) is np.ndarray:
            dtype, shape, content = stored
            return np.frombuffer(content, dtype).reshape(shape).copy()
        return stored

    decoder = msgspec.msgpack.Decoder(kind, dec_hook=decode)
    with location.open() as file:
        for start, size in _read_index(file).values:
            file.seek(start)
            yield decoder.decode(file.read(size))


def is_reusable(location: Location) -> bool:
    """Whether it is undamaged and complete, and the other files that went into it are as they were."""
    with location.open() as file:
        if not _has_right_checksum(file):
            return False
        index = _read_index(file)
    return index.is_complete and all(
        stamp is not None and Location.parse(name).stamp() == stamp for name, stamp in index.other_files.items()
    )


def _has_right_checksum(file: BinaryIO) -> bool:
    left = file.seek(0, 2) - _CHECKSUM_BYTES
    file.seek(0)
    checksum = xxhash.xxh3_128()
    while left > 0 and (content := file.read(min(left, 4 << 20))):
        checksum.update(content)
        left -= len(content)
    return file.read() == checksum.digest()


def _read_index(file: BinaryIO) -> _Index:
    index_end = file.seek(-_CHECKSUM_BYTES - _SIZE_BYTES, 2)
    size = int.from_bytes(file.read(_SIZE_BYTES), "little")
    file.seek(index_end - size)
    return msgspec.msgpack.decode(file.read(size), type=_Index)
