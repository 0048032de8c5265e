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

from hf_dataprep.io.folders import Location, check_remote_destination, finished_folder
from hf_dataprep.io.places import exclusive, is_remote
from hf_dataprep.io.remote_folders import fetch_shards, staged_files, upload_folder
from hf_dataprep.io.reports import REPORT_FILE, Report, summarize_rows, write_json
from hf_dataprep.io.spool import Tables

_IN_MEMORY_BYTES = 256 << 20


class Result(ABC):
    """`report` is the dict that `save` writes to `report.json`."""

    report: Report

    def __init__(self, report: Report, input_paths: Iterable[Path]) -> None:
        self.report = report
        self._input_paths = [path.absolute() for path in input_paths]

    def save(self, folder: Location, overwrite: bool = False) -> Any:
        """Write a finished Hub repository: the files, a card and the report. It never replaces an input.

        Returns the folder as a `Path`, or the URL that it was given.

        Example:
            hd.tokenize("picked", "my-tokenizer").save("tokens", overwrite=True)
        """
        if not is_remote(folder):
            with finished_folder(folder, overwrite, self._input_paths) as staging:
                self._fill(staging)
                fetch_shards(staging)
            return Path(folder)
        with exclusive(folder), tempfile.TemporaryDirectory(prefix="hf-dataprep-") as scratch:
            check_remote_destination(str(folder), overwrite, [entry["name"] for entry in self.report["inputs"]])
            self._fill(Path(scratch))
            upload_folder(Path(scratch), str(folder))
        return folder

    def _fill(self, staging: Path) -> None:
        self._write(staging)
        self.report["files"] = sorted([*staged_files(staging), REPORT_FILE])  # a push sends these and nothing else
        write_json(staging / REPORT_FILE, self.report)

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


def temporary_folder() -> str:
    """One that lasts until this process ends."""
    folder, owner = tempfile.mkdtemp(prefix="hf-dataprep-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
    return folder


def to_dataset(rows: Tables) -> Any:
    """A large one is mapped from a temporary file, which lasts until the process ends."""
    from datasets import Dataset

    if rows.nbytes <= _IN_MEMORY_BYTES:
        table = pa.concat_tables(rows.tables()) if rows.num_rows else rows.schema.empty_table()
        return Dataset(table, fingerprint=uuid.uuid4().hex[:16])
    with pa.ipc.new_stream(path := os.path.join(temporary_folder(), "rows.arrow"), rows.schema) as writer:
        for table in rows.tables():
            writer.write_table(table)
    return Dataset.from_file(path)
