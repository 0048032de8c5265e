"""Tables set aside in order: in memory while they are small, then in a temporary file."""

import tempfile
import threading
from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa

from hf_dataprep.io.arrow_types import conform, merge_schemas

_MEMORY_BYTES = 16 << 20


class Tables(Protocol):
    """Rows that can be read in order more than once, as a result's are."""

    schema: pa.Schema
    num_rows: int
    nbytes: int

    def tables(self) -> Iterator[pa.Table]: ...


class Spool:
    """Tables may differ in their columns and types; `schema` is one that holds them all."""

    def __init__(self, schema: pa.Schema | None = None) -> None:
        self.schema = pa.schema([]) if schema is None else schema
        self.num_rows = self.nbytes = 0
        self._entries: list[pa.Table | tuple[int, int]] = []
        self._file = tempfile.SpooledTemporaryFile(1)  # noqa: SIM115 (unnamed, so it goes with the spool)
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, table: pa.Table) -> None:
        if not table.schema.equals(self.schema):
            self.schema = merge_schemas(self.schema, table.schema)
        self.num_rows += table.num_rows
        self.nbytes += table.nbytes
        if self.nbytes <= _MEMORY_BYTES:
            self._entries.append(table)
            return
        with self._lock:
            start = self._file.seek(0, 2)
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table)
            self._entries.append((start, self._file.tell() - start))

    def __getitem__(self, number: int) -> pa.Table:
        """A table as it was appended."""
        entry = self._entries[number]
        if not isinstance(entry, tuple):
            return entry
        with self._lock:
            self._file.seek(entry[0])
            data = self._file.read(entry[1])
        return pa.ipc.open_stream(data).read_all()

    def tables(self) -> Iterator[pa.Table]:
        """Every table, under the common schema."""
        return (conform(self[number], self.schema) for number in range(len(self)))
