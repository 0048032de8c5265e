"""What a job returns."""

import atexit
import os
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_dataprep.io.folders import Location, finished_folder
from hf_dataprep.io.reports import REPORT_FILE, Report, summarize_rows, write_json
from hf_dataprep.io.spool import Tables

_IN_MEMORY_BYTES = 256 << 20


class Result(ABC):
    """`report` is the dict that `save` writes to `report.json`."""

    def __init__(self, report: Report, input_paths: Iterable[Path]) -> None:
        self.report = report
        self._input_paths = [path.absolute() for path in input_paths]

    def save(self, folder: Location, overwrite: bool = False) -> Path:
        """Write a finished Hub repository: the files, a card and the report. It never replaces an input."""
        with finished_folder(folder, overwrite, self._input_paths) as staging:
            self._write(staging)
            written = [path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()]
            self.report["files"] = sorted([*written, REPORT_FILE])  # a push sends these and nothing else
            write_json(staging / REPORT_FILE, self.report)
        return Path(folder)

    @abstractmethod
    def _write(self, folder: Path) -> None:
        """Everything but the report."""

    def __str__(self) -> str:
        return summarize_rows(self.report)


class DatasetResult(Result):
    def __init__(self, report: Report, input_paths: Iterable[Path], rows: Tables) -> None:
        super().__init__(report, input_paths)
        self._rows = rows

    @cached_property
    def dataset(self) -> Any:
        """The rows as a `datasets.Dataset`."""
        return to_dataset(self._rows)


def to_dataset(rows: Tables) -> Any:
    """A large one is mapped from a temporary file, which lasts until the process ends."""
    from datasets import Dataset

    if rows.nbytes <= _IN_MEMORY_BYTES:
        table = pa.concat_tables(rows.tables()) if rows.num_rows else rows.schema.empty_table()
        return Dataset(table, fingerprint=uuid.uuid4().hex[:16])
    folder, owner = tempfile.mkdtemp(prefix="hf-dataprep-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    with pa.ipc.new_stream(path := os.path.join(folder, "rows.arrow"), rows.schema) as writer:
        for table in rows.tables():
            writer.write_table(table)
    return Dataset.from_file(path)
