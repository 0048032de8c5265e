"""A result's rows, in order, as tables that are loaded only when they are needed."""

import os
import uuid
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import pyarrow as pa

from hf_dataprep.engine.choice import Runner
from hf_dataprep.io.rows.schemas import conform, merge_schemas
from hf_dataprep.io.scan.scratch import StoredTable, TemporaryScratch
from hf_dataprep.io.scan.workspace import temporary_folder

if TYPE_CHECKING:
    from datasets import Dataset

_IN_MEMORY_BYTES = 256 << 20


class LazyTable(Protocol):
    """Some rows, which a worker can load without the rest."""

    @property
    def num_rows(self) -> int: ...

    @property
    def nbytes(self) -> int: ...

    def load(self) -> pa.Table: ...


class Tables:
    """The tables may differ in their columns and types: `schema` holds them all.

    `runner` is one whose workers can load them, so for tables that a stage stored, it is the corpus's.
    """

    def __init__(
        self, schema: pa.Schema | None = None, tables: Iterable[LazyTable] = (), runner: Runner | None = None
    ) -> None:
        self.schema = pa.schema([]) if schema is None else schema
        self.lazy_tables = list(tables)
        self.runner = runner or Runner()
        self._last_schema_added = b""

    @property
    def num_rows(self) -> int:
        return sum(table.num_rows for table in self.lazy_tables)

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.lazy_tables)

    @cached_property
    def _own_scratch(self) -> TemporaryScratch:
        return TemporaryScratch()

    def add(self, table: StoredTable | pa.Table) -> None:
        """A table that is in memory goes to this process's scratch, so Ray's workers cannot load it."""
        if isinstance(table, pa.Table):
            table = self._own_scratch.store_table(table)
            self.runner = self.runner.in_process()
        if table.serialized_schema != self._last_schema_added:
            self.schema = merge_schemas(self.schema, table.schema)
            self._last_schema_added = table.serialized_schema
        self.lazy_tables.append(table)

    def load_each(self) -> Iterator[pa.Table]:
        """One at a time, each with `schema`."""
        for table in self.lazy_tables:
            yield conform(table.load(), self.schema)

    def to_dataset(self) -> "Dataset":
        """A large one is mapped from a temporary file, which lasts until the process ends."""
        from datasets import Dataset

        if self.nbytes <= _IN_MEMORY_BYTES:
            table = pa.concat_tables(self.load_each()) if self.num_rows else self.schema.empty_table()
            return Dataset(table, fingerprint=uuid.uuid4().hex[:16])
        path = os.path.join(temporary_folder(), "rows.arrow")
        with pa.ipc.new_stream(path, self.schema) as writer:
            for table in self.load_each():
                writer.write_table(table)
        return Dataset.from_file(path)
