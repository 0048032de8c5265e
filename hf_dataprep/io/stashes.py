"""Where a stage puts bulky results. It returns only their places, so the bulk never passes through the driver."""

import tempfile
import threading
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

import pyarrow as pa

from hf_dataprep.io.places import filesystem_of, is_remote

_MEMORY_BYTES = 16 << 20


def _read_ranges(file: IO[bytes], starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
    return [file.read(size) for start, size in zip(starts, sizes, strict=True) if file.seek(start) >= 0]


class Stash:
    """Append-only, and shared by threads: in memory while it is small, then an unnamed temporary file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115 (it goes with this object)
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._file.close()

    def append(self, data: Any) -> int:
        with self._lock:
            start = self._file.seek(0, 2)
            self._file.write(data)
        return start

    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        with self._lock:
            return _read_ranges(self._file, starts, sizes)


class StoredStash(NamedTuple):
    """That of a finished shard, which any machine can read."""

    location: str

    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        if not is_remote(self.location):
            with open(self.location, "rb", buffering=0) as file:
                return _read_ranges(file, starts, sizes)
        filesystem, path = filesystem_of(self.location)
        ends = [start + size for start, size in zip(starts, sizes, strict=True)]
        pieces = filesystem.cat_ranges([path] * len(ends), list(starts), ends)
        for failure in (piece for piece in pieces if isinstance(piece, Exception)):
            raise failure
        return list(pieces)


def stash_table(stash: Any, table: pa.Table) -> list[Any]:
    """What `StashedTable.at` needs to find the table again."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    data = sink.getvalue()
    return [stash.append(memoryview(data)), data.size, table.num_rows, table.schema.serialize().to_pybytes()]


class StashedTable(NamedTuple):
    stash: Any
    start: int
    nbytes: int
    num_rows: int

    def load(self) -> pa.Table:
        return pa.ipc.open_stream(self.stash.read([self.start], [self.nbytes])[0]).read_all()
