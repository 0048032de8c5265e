"""Reading a saved folder's removed rows from its inputs. A file is used only if its digest is the report's."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from hf_dataprep.cleaning.boilerplate import find_repeated_lines
from hf_dataprep.cleaning.editing import Editor
from hf_dataprep.cleaning.examples import Place, fetch_rows
from hf_dataprep.cleaning.showing import ShownRow
from hf_dataprep.cleaning.whereabouts import noted_sources
from hf_dataprep.core.workers import Runner
from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.inspection.figures import input_holding
from hf_dataprep.io.inputs import Input
from hf_dataprep.io.location import Location
from hf_dataprep.io.resolve import every_split, list_sources, resolve
from hf_dataprep.io.rows import Preferred
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.publish.reports import Report

_MOST_CANDIDATES = 20  # files of one size, for an input whose name the report withholds


def read_removed(folder: Location, job: Report) -> pa.Table:
    tables = []
    for name in job["files"]:
        if name.startswith("removed/") and ".." not in name:
            try:
                with (folder / name).open() as file:
                    tables.append(pq.ParquetFile(file).read())
            except (OSError, pa.ArrowException) as error:
                raise DataprepError(f"{folder / name} cannot be read: {first_line(error)}. Write it again.") from None
    return pa.concat_tables(tables)


class SavedInputs:
    def __init__(self, folder: Location, job: Report, made_from: Data | None) -> None:
        self._folder = folder
        self._job = job
        self._made_from = made_from
        self._text_columns = job["options"].get("text_columns")
        self.shows_whole_rows = False  # in place of the passages, or the stripped texts, that were judged

    def read(self, role: str, places: Collection[Place]) -> dict[Place, ShownRow]:
        entries = {place: input_holding(self._job, place.row, role) for place in places}
        wanted = {entry["first_row"]: entry for entry in entries.values()}
        is_stripped = role == "data" and self._job["options"].get("strip_boilerplate")
        if is_stripped:  # what counts as boilerplate depends on every page
            wanted = {entry["first_row"]: entry for entry in self._job["inputs"] if "role" not in entry}

        try:
            corpus, first_rows = self._find(wanted.values(), role)
            moved = {
                place: place._replace(row=place.row - entry["first_row"] + first_rows[entry["first_row"]])
                for place, entry in entries.items()
                if entry["first_row"] in first_rows
            }
            unreadable = set(corpus.ledger.left_out_rows)
            moved = {place: there for place, there in moved.items() if there.row not in unreadable}
            editor = (
                self._editor(corpus, len(first_rows) == len(corpus.inputs) == len(wanted)) if role == "data" else None
            )
            if editor is None:
                moved = {place: Place(there.row) for place, there in moved.items()}
            rows = fetch_rows(corpus, set(moved.values()), editor, has_texts=role != "exclude")
        except DataprepError:  # the files are there, but were read with options that the report does not record
            return {}
        return {place: rows[there] for place, there in moved.items() if there in rows}

    def _find(self, entries: Iterable[Report], role: str) -> tuple[Corpus, dict[int, int]]:
        """A corpus of the files that may be these inputs, and for the first row of each that is, its number there."""
        candidates = {entry["first_row"]: (entry, self._candidates_for(entry)) for entry in entries}
        inputs = list(dict.fromkeys(one for _, some in candidates.values() for one in some))
        columns = Preferred(self._text_columns) if self._text_columns and role != "data" else self._text_columns
        corpus = Corpus(inputs, runner=Runner.choose(None), on_error="skip", text_columns=columns)
        corpus.count_rows()

        unclaimed = dict(zip(inputs, corpus.describe(), strict=True))
        first_rows = {}
        for first_row, (entry, some) in candidates.items():
            for one in some:
                found = unclaimed.get(one)
                if found and found["digest"] and (found["digest"], found["rows"]) == (entry["digest"], entry["rows"]):
                    first_rows[first_row] = unclaimed.pop(one)["first_row"]
                    break
        return corpus, first_rows

    def _candidates_for(self, entry: Report) -> list[Input]:
        """Of two identical documents, the report names only the one that was kept."""
        of_its_size = self._files_by_size.get(entry.get("bytes") or -1, [])
        if namesakes := [one for one in of_its_size if _has_name(one, entry["name"])]:
            return namesakes[:_MOST_CANDIDATES]
        taken = [other["name"] for other in self._job["inputs"] if other["bytes"] == entry.get("bytes")]
        return [one for one in of_its_size if not any(_has_name(one, name) for name in taken)][:_MOST_CANDIDATES]

    @cached_property
    def _files_by_size(self) -> dict[int | None, list[Input]]:
        files: dict[object, Input] = {}
        for one in self._files():
            files.setdefault(getattr(one, "location", one), one)
        by_size: dict[int | None, list[Input]] = {}
        for one in files.values():
            by_size.setdefault(one.size, []).append(one)
        return by_size

    def _files(self) -> Iterator[Input]:
        columns = self._text_columns or ()
        if self._made_from is not None:
            for source in list_sources(self._made_from):
                yield from resolve(every_split(source), columns)
        for source in noted_sources(self._job) or self._named_in_the_report():
            with suppress(DataprepError):  # it is gone
                yield from resolve(every_split(source), columns)

    def _named_in_the_report(self) -> list[str]:
        """Of addresses, only the Hub's are followed, since the folder may be a stranger's."""
        names = [entry["name"] for entry in self._job["inputs"]]
        starts = [".", self._folder.parent.path] if self._folder.is_local else ["."]
        paths = [os.path.join(start, name) for start in starts for name in names]
        return [*filter(os.path.isfile, paths), *(name for name in names if name.startswith("hf://"))]

    def _editor(self, corpus: Corpus, has_every_input: bool) -> Editor | None:
        """None where the texts that were judged cannot be made again. A folder with no origins was cut another way."""
        options = self._job["options"]
        is_stripped, passage_length = options.get("strip_boilerplate"), options.get("passage_length")
        has_origins = any(name.startswith("origins/") for name in self._job["files"])
        if (is_stripped and not has_every_input) or ((is_stripped or passage_length) and not has_origins):
            self.shows_whole_rows = True
            return None
        repair = options.get("repair", False)
        repeated_lines = find_repeated_lines(corpus, repair) if is_stripped else None
        return Editor(repeated_lines, passage_length, self._text_columns, repair)


def _has_name(one: Input, name: str) -> bool:
    """A report's names start at the folder in which the job was run."""
    path = getattr(one, "location", None)
    return one.name == name or (path is not None and path.path.replace(os.sep, "/").endswith(f"/{name}"))
