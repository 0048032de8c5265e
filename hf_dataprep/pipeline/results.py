"""What a job returns, and what it inherits from the jobs that made its inputs."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, TypeVar, overload

from hf_dataprep.core.options import Options
from hf_dataprep.errors import DataprepError, printable
from hf_dataprep.io.arrow import find_column, is_text
from hf_dataprep.io.guard import REPORT_FILE, write_json
from hf_dataprep.io.inputs import HasRows, Input
from hf_dataprep.io.location import Location, PathOrUrl, as_path_or_url
from hf_dataprep.io.source import Source, as_source
from hf_dataprep.io.writing import Draft, finished_folder
from hf_dataprep.pipeline.records import ORIGINS_SCHEMA, Origins, ResultInput
from hf_dataprep.pipeline.tables import Tables, write_parquet
from hf_dataprep.publish.cards import detect_languages
from hf_dataprep.publish.privacy import as_published, hub_name, is_hub_id
from hf_dataprep.publish.reports import Report, read_report, summarize_rows

if TYPE_CHECKING:
    from datasets import Dataset


Given = TypeVar("Given", bound=Options)
Made = TypeVar("Made", bound="Result")

_SAMPLED_TABLES = 4
_SAMPLED_ROWS = 25  # of each
_SAMPLED_CHARACTERS = 240
_MOST_SOURCES = 100  # that are looked into for one option. A longer list is one of rows or of plain files
_MOST_NAMES = 5


class Result(ABC):
    """Printing a result gives its summary.

    `save` writes `report` to `report.json`, without the words and names of any input whose rows the folder lacks.
    Each job adds keys of its own to these:

    | Key | Holds |
    |---|---|
    | `format_version`, `package_version`, `command`, `options` | What ran |
    | `inputs` | Each input's `name`, `bytes`, `digest`, `first_row` and `rows`. `rows_held` of them are in the result |
    | `inputs[].folder` | `read_as`, the counts `files_read` and `passed_over`, and until saved, `passed_over_files` |
    | `rows_in`, `rows_out`, `rows_left_out` | Rows in = rows out + rows left out, which are counted by reason |
    | `rows_flagged` | Kept rows with `no text`, `text partly unread`, `some pages unread`, `cut short by the crawler` |
    | `skipped_rows` | The number, place and cause of the first 1,000 unreadable rows of each reason |
    | `files` | The folder's own files, which are all that a push sends and all that `overwrite` deletes |
    | `history`, `languages`, `base_model` | The earlier jobs, and what the result inherits from them |

    A digest is what `xxhsum -H2` gives, or for a file that was read in shards, a digest of theirs.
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
        return as_path_or_url(folder)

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
        self,
        report: Report,
        inputs: Iterable[Location],
        rows: Tables,
        other_files: Collection[str] = (),
        origins: Origins | None = None,
    ) -> None:
        super().__init__(report, inputs, other_files)
        self._rows = rows
        self._origins = origins

    @cached_property
    def dataset(self) -> "Dataset":
        """The rows. A job that is given these, and not the result, does not get their `origins`."""
        return self._rows.to_dataset()

    @cached_property
    def origins(self) -> "Dataset | None":
        """The `kind`, `source` and `document` of each row of `dataset`. Packs and generated rows have None.

        `kind` is "prose", "code", "chat" or "pair". `source` is the row's own `source`, `url` or `path`, or else the
        file that the first job read. `document` is a number that is shared by the passages of one document, and by
        rows of one file or sharded dataset that have the same value in a `document` column. A folder passes
        them on, also from a bucket or the Hub. If its `origins/` is gone or a data file was edited, each row counts
        as a document.
        """
        if self._origins is None:
            return None
        described = Tables(ORIGINS_SCHEMA)
        for table in self._origins.describe(self._rows.load_each()):
            described.add(table)
        return described.to_dataset()

    @cached_property
    def _sample_texts(self) -> list[str]:
        """The starts of some rows' texts, from a few places in the result."""
        tables = [table for table in self._rows.lazy_tables if table.num_rows]
        columns = self.report["options"].get("text_columns") or ["text"]
        name = find_column(columns[0], self._rows.schema.names) or find_column("text", self._rows.schema.names)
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
        return ResultInput(self._rows, f"<result of {self.report['command']}>", self._inputs, self._origins)

    def _write(self, draft: Draft) -> None:
        """A subclass adds its card."""
        files = write_parquet(draft, self._rows)
        if self._origins is not None:
            self._origins.save(draft.path, files)


class Step(TypedDict):
    """An earlier job that made a job's inputs. The report and the card list them."""

    command: str
    inputs: list[str]  # those on the Hub
    rows_in: int
    rows_out: int


def records_history(
    *, text_from: Sequence[str] = (), model_from: Sequence[str] = ()
) -> Callable[[Callable[[Given], Made]], Callable[[Given], Made]]:
    """Add `history`, `languages` and `base_model` to a job's report.

    `text_from` names the options whose languages the result has. `model_from` names those that may give its base model.
    """

    def decorate(job: Callable[[Given], Made]) -> Callable[[Given], Made]:
        @functools.wraps(job)
        def run(options: Given) -> Made:
            result = job(options)
            add_history(result, options, text_from, model_from)
            return result

        return run

    return decorate


def add_history(result: Result, options: Options, text_from: Sequence[str], model_from: Sequence[str] = ()) -> None:
    steps: list[Step] = []
    for earlier in _earlier_jobs(options.inputs()):
        steps += [step for step in [*_list_in(earlier, "history"), _as_step(earlier)] if step not in steps]
    texts = _earlier_jobs([getattr(options, name) for name in text_from])
    inherited = [code for earlier in texts for code in _list_in(earlier, "languages")]
    base_models = (_base_model(getattr(options, name)) for name in model_from)

    result.report["history"] = steps
    result.report["languages"] = result._languages() or list(dict.fromkeys(inherited))
    if model_from:
        result.report["base_model"] = next(filter(None, base_models), None)


def _earlier_jobs(values: Sequence[object]) -> Iterator[Report]:
    for value in values:
        if isinstance(value, Mapping):
            value = list(islice(value.values(), _MOST_SOURCES))
        several = value if isinstance(value, list | tuple) else [value]
        for item in islice(several, _MOST_SOURCES):
            if earlier := _earlier_job(item):
                yield earlier


def _earlier_job(given: object) -> Report | None:
    if isinstance(given, Result):
        return given.report
    location = as_source(given).location if isinstance(given, Source | str | os.PathLike) else given
    if not isinstance(location, str | os.PathLike) or not os.path.isdir(os.path.expanduser(location)):
        return None
    try:
        return read_report(Path(location).expanduser())
    except DataprepError:  # it is no folder of ours
        return None


def _list_in(report: Report, key: str) -> list:
    """A stored report may be older than the key."""
    value = report.get(key)
    return value if isinstance(value, list) else []


def _as_step(report: Report) -> Step:
    names = [str(entry.get("name")) for entry in report["inputs"] if isinstance(entry, dict)]
    for key in ("base", "model"):
        if isinstance(report.get(key), dict):
            names.insert(0, str(report[key].get("name")))
    return Step(
        command=report["command"],
        inputs=list(dict.fromkeys(filter(None, map(hub_name, names))))[:_MOST_NAMES],
        rows_in=report.get("rows_in", 0),
        rows_out=report.get("rows_out", 0),
    )


def _base_model(given: object) -> str | None:
    """Its Hub id, or that of the model that it was made from. The Hub refuses any other name."""
    if isinstance(given, tuple) and given:
        return _base_model(given[0])
    name = getattr(given, "name_or_path", given)
    if earlier := _earlier_job(name):
        return earlier.get("base_model")
    return str(name) if is_hub_id(name) else None
