"""`keep_rows`: the one job that writes some rows and accounts for the rest. A filter only has to decide."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.io.output.parquet import write_parquet
from hf_dataprep.io.output.reports import Report, corpus_report
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.rows.arrow import text_buffers
from hf_dataprep.io.rows.columns import take_rows
from hf_dataprep.io.scan.batch import Batch, NumberedBatch
from hf_dataprep.io.scan.corpus import Corpus, Scanned
from hf_dataprep.io.scan.scratch import Scratch, StoredTable
from hf_dataprep.io.scan.stage import Outcome, Stage, Work
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.options import JobOptions
from hf_dataprep.jobs.removals import REMOVED_SCHEMA as REMOVED_SCHEMA
from hf_dataprep.jobs.removals import Removal as Removal
from hf_dataprep.jobs.removals import as_numpy, summarize_reasons
from hf_dataprep.jobs.removals import bytes_report as bytes_report
from hf_dataprep.jobs.results import DatasetResult

if TYPE_CHECKING:
    from datasets import Dataset

Kept = TypeVar("Kept", bound="KeptRows")


@dataclass(frozen=True)
class RowFilter(Work):
    """Judges each row by itself. Its fields are its cache key, as a stage's are."""

    label = "Filtering"

    @abstractmethod
    def decide(self, batch: Batch) -> Mapping[int, Removal]:
        """The rows to remove, by their index in the batch."""


class KeptRows(DatasetResult):
    """`dataset` holds the kept rows in input order, `indices` their numbers, and `removed` says why each other went."""

    indices: NDArray[np.int64]

    def __init__(
        self,
        report: Report,
        inputs: Iterable[Location],
        rows: Tables,
        indices: NDArray[np.int64],
        removed: Tables,
        corpus: Corpus,
    ) -> None:
        super().__init__(report, inputs, rows)
        self.indices = indices
        self._removed = removed
        self._corpus = corpus  # to fetch examples from

    @cached_property
    def removed(self) -> "Dataset":
        """Each removed row's number and reason, the figure that failed, and the row that it matches.

        `row` counts from 0 through the data. `match` counts through the argument that `match_in` names.
        """
        return self._removed.to_dataset()

    def __str__(self) -> str:
        return summarize_reasons(self.report) if "bytes_in" in self.report else super().__str__()

    def _write(self, draft: Draft) -> None:
        super()._write(draft)
        write_parquet(draft, self._removed, "removed/rows")
        self._write_card(draft)

    def _write_card(self, draft: Draft) -> None:
        from hf_dataprep.cards.render import write_dataset_card

        self._plot_reasons(draft.path)
        write_dataset_card(draft, "jobs/kept_rows.md.jinja", self.report, ["filtered"], example=self._example)

    def _plot_reasons(self, folder: Path) -> None:
        """The plot that `jobs/reasons.md.jinja` shows."""
        report = self.report
        sizes = report.get("bytes_left_out")
        if not sizes:
            return
        from hf_dataprep.cards.plots import plot_shares

        shares = {
            "of the rows": [report["rows_left_out"][reason] / report["rows_in"] for reason in sizes],
            "of the bytes": [size / max(report["bytes_in"], 1) for size in sizes.values()],
        }
        plot_shares(folder / "reasons.png", list(sizes), shares, "removed")


def keep_rows(
    corpus: Corpus,
    decide: RowFilter | pa.Table,
    command: str,
    options: JobOptions,
    *,
    stored_rows: Sequence[Scanned[StoredTable]] | None = None,
    text_bytes: NDArray[np.int64] | None = None,
    others: Mapping[str, Corpus] | None = None,
    other_inputs: Sequence[Mapping[str, object]] = (),
    sections: Mapping[str, object] | None = None,
    result_class: type[Kept] = KeptRows,  # type: ignore[assignment]
) -> Kept:
    """Keep the readable rows that `decide` does not remove.

    Args:
        decide: A filter. A job that has already scanned the corpus to compare rows gives its removals instead, as a
            table with `REMOVED_SCHEMA`.
        command, options: The job's, for its report.
        stored_rows: With a table, every batch, if the scan stored them. The inputs are then not read again.
        text_bytes: With a table, the size of each row's text, by row number. The report then counts bytes too.
        others: The other sets that the job scanned, by their role.
        other_inputs, sections: More for the report.
    """
    kept = Tables(runner=corpus.runner)
    removed = Tables(REMOVED_SCHEMA)
    if isinstance(decide, RowFilter):
        indices, text_bytes = _run_filter(corpus, decide, kept, removed)
    else:
        indices = _take_the_rest(corpus, decide, stored_rows, kept)
        removed.add(decide.sort_by("row"))

    # Every column of the input is one of the output, even if no kept row has it.
    kept.schema = in_input_order(kept.schema, corpus.ledger.columns)
    reasons: Counter[str] = Counter()
    for table in removed.load_each():
        reasons.update({entry["values"]: entry["counts"] for entry in table["reason"].value_counts().to_pylist()})
    sizes = {} if text_bytes is None else bytes_report(removed.load_each(), text_bytes)

    locations = [*corpus.locations, *options.named_locations()]
    for role, other in (others or {}).items():
        locations += other.locations
        other_inputs = [*other_inputs, *({**entry, "role": role} for entry in other.describe())]
    report = corpus_report(
        command,
        corpus,
        options=options.settings(),
        also_left_out=reasons,
        other_inputs=other_inputs,
        rows_out=kept.num_rows,
        rows_held=indices,
        sections={**sizes, **(sections or {})},
    )
    return result_class(report, locations, kept, indices, removed, corpus)


@dataclass(frozen=True)
class _Filtered:
    kept: StoredTable
    removals: dict[int, Removal]
    text_bytes: np.ndarray


@dataclass(frozen=True)
class _ApplyFilter(Stage[Batch, _Filtered]):
    label = RowFilter.label
    row_filter: RowFilter

    def prepare(self) -> None:
        self.row_filter.prepare()

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Filtered]:
        removals = {int(index): removal for index, removal in sorted(self.row_filter.decide(batch).items())}
        kept = np.delete(np.arange(len(batch)), list(removals))
        _, offsets = text_buffers(batch.texts)
        return Outcome(_Filtered(scratch.store_table(batch.take(kept)), removals, np.diff(offsets)))


@dataclass(frozen=True)
class _StoreRows(Stage[NumberedBatch, StoredTable]):
    label = "Fetching"

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[StoredTable]:
        return Outcome(scratch.store_table(batch.table))


def _run_filter(
    corpus: Corpus, row_filter: RowFilter, kept: Tables, removed: Tables
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the numbers of the kept rows, and the size of every row's text."""
    indices = [np.zeros(0, np.int64)]
    sizes = []
    for scanned in corpus.scan(_ApplyFilter(row_filter)):
        removals = scanned.value.removals
        kept.add(scanned.value.kept)
        indices.append(np.delete(scanned.row_numbers, list(removals)))
        rows = [{"row": scanned.row_numbers[index], **vars(removal)} for index, removal in removals.items()]
        removed.add(pa.Table.from_pylist(rows, REMOVED_SCHEMA))
        sizes.append((scanned.row_numbers, scanned.value.text_bytes))

    text_bytes = np.zeros(corpus.ledger.num_rows, np.int64)
    for row_numbers, batch_sizes in sizes:
        text_bytes[row_numbers] = batch_sizes
    return np.concatenate(indices), text_bytes


def _take_the_rest(
    corpus: Corpus, removals: pa.Table, stored_rows: Sequence[Scanned[StoredTable]] | None, kept: Tables
) -> NDArray[np.int64]:
    is_kept = np.ones(corpus.ledger.num_rows, bool)
    is_kept[np.asarray(corpus.ledger.left_out_rows, np.int64)] = False
    is_kept[as_numpy(removals["row"])] = False
    indices = np.flatnonzero(is_kept)
    if stored_rows is None:
        for scanned in corpus.fetch(_StoreRows(), indices):
            kept.add(scanned.value)
    else:
        for scanned in stored_rows:
            kept.add(scanned.value)  # for its schema
            kept.lazy_tables[-1] = SomeRows(scanned.value, is_kept[scanned.row_numbers])
    return indices


@dataclass(frozen=True)
class SomeRows:
    """A stored table, less the rows that were removed since."""

    stored: StoredTable
    is_kept: NDArray[np.bool_]

    @property
    def num_rows(self) -> int:
        return int(np.count_nonzero(self.is_kept))

    @property
    def nbytes(self) -> int:
        """An estimate."""
        return self.stored.nbytes * self.num_rows // max(self.stored.num_rows, 1)

    def load(self) -> pa.Table:
        table = self.stored.load()
        return table if self.is_kept.all() else take_rows(table, np.flatnonzero(self.is_kept).tolist())


def in_input_order(schema: pa.Schema, columns: Iterable[str]) -> pa.Schema:
    fields = [schema.field(name) if name in schema.names else pa.field(name, pa.null()) for name in columns]
    return pa.schema(fields, metadata=schema.metadata)
