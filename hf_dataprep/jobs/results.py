"""What a job returns."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, overload

from hf_dataprep.cards.about import detect_languages
from hf_dataprep.errors import printable
from hf_dataprep.io.output.as_input import TablesInput
from hf_dataprep.io.output.parquet import write_parquet
from hf_dataprep.io.output.privacy import as_published
from hf_dataprep.io.output.reports import Report, summarize_rows
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.rows.arrow import is_text
from hf_dataprep.io.rows.columns import find_column
from hf_dataprep.io.sources.inputs import HasRows, Input
from hf_dataprep.io.storage.json_files import write_json
from hf_dataprep.io.storage.location import Location, PathOrUrl
from hf_dataprep.io.storage.ownership import REPORT_FILE
from hf_dataprep.io.storage.writing import Draft, finished_folder

if TYPE_CHECKING:
    from datasets import Dataset

_SAMPLED_TABLES = 4
_SAMPLED_ROWS = 25  # of each
_SAMPLED_CHARACTERS = 240


class Result(ABC):
    """Printing a result gives its summary.

    `save` writes `report` to `report.json`, without the words and names of any input whose rows the folder lacks.
    """

    report: Report

    def __init__(self, report: Report, inputs: Iterable[Location], other_files: Collection[str] = ()) -> None:
        self.report = report
        self._other_files = other_files  # those that the rows named, such as pictures
        self._inputs = list(inputs)  # what a saved folder or file must not replace

    @overload
    def save(self, folder: Path, overwrite: bool = False) -> Path: ...

    @overload
    def save(self, folder: PathOrUrl, overwrite: bool = False) -> Path | str: ...

    def save(self, folder: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write a finished Hub repository: the files, a card and the report. It never replaces an input.

        Returns the folder as a `Path`, or the URL that it was given.

        Example:
            hd.tokenize("picked", "my-tokenizer").save("tokens", overwrite=True)
        """
        with finished_folder(folder, overwrite, self._inputs) as draft:
            self._write(draft)
            self.report["files"] = sorted([*draft.files(), REPORT_FILE])  # all that a push sends, or we ever delete
            write_json(draft.path / REPORT_FILE, as_published(self.report))
        return str(folder) if "://" in str(folder) else Path(folder)

    @abstractmethod
    def _write(self, draft: Draft) -> None:
        """Everything but the report."""

    def _languages(self) -> list[str]:
        """Those that its own content shows."""
        return []

    def __str__(self) -> str:
        return summarize_rows(self.report)

    def __repr__(self) -> str:
        """A notebook shows this."""
        return printable(f"{type(self).__name__}: {self}")


class DatasetResult(Result, HasRows):
    """A result that is rows. It can be the source of another job."""

    def __init__(
        self, report: Report, inputs: Iterable[Location], rows: Tables, other_files: Collection[str] = ()
    ) -> None:
        super().__init__(report, inputs, other_files)
        self._rows = rows

    @cached_property
    def dataset(self) -> "Dataset":
        return self._rows.to_dataset()

    @cached_property
    def _sample_texts(self) -> list[str]:
        """The starts of some rows' texts, from a few places in the result."""
        tables = [table for table in self._rows.lazy_tables if table.num_rows]
        columns = self.report["options"].get("text_columns") or ["text"]
        name = find_column(columns[0], self._rows.schema.names)
        if name is None or not is_text(self._rows.schema.field(name).type):
            return []
        texts = []
        for lazy_table in tables[:: len(tables) // _SAMPLED_TABLES + 1]:
            table = lazy_table.load()
            if name in table.column_names:
                step = table.num_rows // _SAMPLED_ROWS + 1
                texts += [table[name][row].as_py() for row in range(0, table.num_rows, step)]
        return [" ".join(text[:_SAMPLED_CHARACTERS].split()) for text in texts if text and not text.isspace()]

    @property
    def _example(self) -> str:
        """For the card."""
        return next(iter(self._sample_texts), "")

    def _languages(self) -> list[str]:
        return self.report["options"].get("languages") or detect_languages(" ".join(self._sample_texts))

    def _as_input(self) -> Input:
        return TablesInput(self._rows, f"<result of {self.report['command']}>", self._inputs)

    def _write(self, draft: Draft) -> None:
        """A subclass adds its card."""
        write_parquet(draft, self._rows)
