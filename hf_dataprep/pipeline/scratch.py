"""Scratch storage, where a stage puts bulky values.

The stage returns only small references to them, so the bulk never passes through the driver's memory.
"""

import shutil
import tempfile
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TypeAlias

import pyarrow as pa

from hf_dataprep.io.arrow import table_from_bytes, table_to_bytes
from hf_dataprep.io.atomic import naming_failures
from hf_dataprep.io.location import Location

Bytes: TypeAlias = bytes | memoryview

_MEMORY_BYTES = 16 << 20


class Scratch(ABC):
    """Append-only bytes. A stage's value may hold its scratch: on the driver that becomes one which can be read."""

    @abstractmethod
    def append(self, data: Bytes) -> int:
        """Add bytes at the end, and return where they start. Threads may share it."""

    @abstractmethod
    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        """Several ranges at once, which object storage fetches side by side."""

    def store_bytes(self, data: Bytes) -> "StoredBytes":
        return StoredBytes(self, self.append(data), memoryview(data).nbytes)

    def store_table(self, table: pa.Table) -> "StoredTable":
        content = self.store_bytes(table_to_bytes(table))
        return StoredTable(content, table.num_rows, table.schema.serialize().to_pybytes())


@dataclass(frozen=True, slots=True)
class StoredBytes:
    scratch: Scratch
    start: int
    size: int

    def load(self) -> bytes:
        return self.scratch.read([self.start], [self.size])[0]


@dataclass(frozen=True, slots=True)
class StoredTable:
    content: StoredBytes
    num_rows: int
    serialized_schema: bytes

    @property
    def nbytes(self) -> int:
        return self.content.size

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.serialized_schema))

    def load(self) -> pa.Table:
        return table_from_bytes(self.content.load())


class TemporaryScratch(Scratch):
    """For this process alone: in memory while it is small, and then an unnamed temporary file."""

    def __init__(self) -> None:
        self._file = self._new_file()
        self._lock = threading.Lock()
        self._key = uuid.uuid4().hex

    def _new_file(self) -> IO[bytes]:
        return tempfile.SpooledTemporaryFile(_MEMORY_BYTES)

    def __del__(self) -> None:
        self._file.close()

    def append(self, data: Bytes) -> int:
        with self._lock, naming_failures(tempfile.gettempdir()):
            start = self._file.seek(0, 2)
            self._file.write(data)
        return start

    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        with self._lock:
            return _read_ranges(self._file, starts, sizes)

    def cache_key(self) -> str:
        return self._key


class SpareScratch(TemporaryScratch):
    """For what can be made again. It takes at most `most_bytes`, and an eighth of the disk's free room."""

    def __init__(self, most_bytes: int) -> None:
        super().__init__()
        self._room = min(most_bytes, shutil.disk_usage(tempfile.gettempdir()).free // 8)

    def _new_file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(buffering=0)  # so that a write which fails spoils no other

    def store_if_room(self, data: Bytes) -> StoredBytes | None:
        size = memoryview(data).nbytes
        with self._lock:
            start = self._file.seek(0, 2)
            if start + size > self._room:
                return None
            with suppress(OSError):
                if self._file.write(data) == size:
                    return StoredBytes(self, start, size)
            self._room = 0  # the disk is full after all
            return None


class SavedScratch(Scratch):
    """That of a finished checkpoint, which any machine can read."""

    def __init__(self, location: Location) -> None:
        self.location = location

    def append(self, data: Bytes) -> int:
        raise TypeError(f"{self.location} is finished, so nothing can be added to it.")

    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        filesystem = self.location.filesystem
        if filesystem is None:
            with open(self.location.path, "rb", buffering=0) as file:
                return _read_ranges(file, starts, sizes)
        # Asked for an empty range, S3 sends the whole file.
        ends = [start + max(size, 1) for start, size in zip(starts, sizes, strict=True)]
        ranges = filesystem.cat_ranges([self.location.path] * len(ends), list(starts), ends)
        for content in ranges:
            if isinstance(content, Exception):  # fsspec returns its failures
                raise content
        return [content[:size] for content, size in zip(ranges, sizes, strict=True)]

    def cache_key(self) -> str:
        return self.location.url


def _read_ranges(file: IO[bytes], starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
    ranges = []
    for start, size in zip(starts, sizes, strict=True):
        file.seek(start)
        ranges.append(file.read(size))
    return ranges
