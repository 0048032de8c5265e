"""`keep_rows`: the one job that writes some rows and accounts for the rest. A filter only has to decide."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.io.output.parquet import write_parquet
from hf_dataprep.io.output.reports import Report, corpus_report
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.scan.batch import Batch, NumberedBatch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch, StoredTable
from hf_dataprep.io.scan.stage import Outcome, Stage, Work
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.options import JobOptions
from hf_dataprep.jobs.results import DatasetResult

if TYPE_CHECKING:
    from datasets import Dataset

REMOVED_SCHEMA = pa.schema({"row": pa.int64(), "reason": pa.string(), "figure": pa.float64(), "match": pa.int64()})


@dataclass(frozen=True)
class Removal:
    """Why a row is not kept."""

    reason: str
    figure: float | None = None  # the measurement that failed
    match: int | None = None  # the number of the row that it duplicates or overlaps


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
        self, report: Report, inputs: Iterable[Location], rows: Tables, indices: NDArray[np.int64], removed: Tables
    ) -> None:
        super().__init__(report, inputs, rows)
        self.indices = indices
        self._removed = removed

    @cached_property
    def removed(self) -> "Dataset":
        """Each removed row's number and reason, the figure that failed, and the row that it matches."""
        return self._removed.to_dataset()

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.cards.render import write_dataset_card

        super()._write(draft)
        write_parquet(draft, self._removed, "removed/rows")
        write_dataset_card(draft.path, "jobs/kept_rows.md.jinja", self.report, ["filtered"])


def keep_rows(corpus: Corpus, decide: RowFilter | pa.Table, command: str, options: JobOptions) -> KeptRows:
    """Keep the readable rows that `decide` does not remove.

    Args:
        decide: A filter. A job that has already scanned the corpus to compare rows gives its removals instead, as a
            table with `REMOVED_SCHEMA`.
        command, options: The job's, for its report.
    """
    kept = Tables(runner=corpus.runner)
    removed = Tables(REMOVED_SCHEMA)
    if isinstance(decide, RowFilter):
        indices = _run_filter(corpus, decide, kept, removed)
    else:
        indices = _fetch_the_rest(corpus, decide, kept, removed)

    # Every column of the input is one of the output, even if no kept row has it.
    kept.schema = _in_input_order(kept.schema, corpus.ledger.columns)
    reasons: Counter[str] = Counter()
    for table in removed.load_each():
        reasons.update({entry["values"]: entry["counts"] for entry in table["reason"].value_counts().to_pylist()})
    report = corpus_report(command, corpus, options=options.settings(), also_left_out=reasons, rows_out=kept.num_rows)
    return KeptRows(report, [*corpus.locations, *options.named_locations()], kept, indices, removed)


@dataclass(frozen=True)
class _Filtered:
    kept: StoredTable
    removals: dict[int, Removal]


@dataclass(frozen=True)
class _ApplyFilter(Stage[Batch, _Filtered]):
    label = RowFilter.label
    row_filter: RowFilter

    def prepare(self) -> None:
        self.row_filter.prepare()

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Filtered]:
        removals = {int(index): removal for index, removal in sorted(self.row_filter.decide(batch).items())}
        kept = np.delete(np.arange(len(batch)), list(removals))
        return Outcome(_Filtered(scratch.store_table(batch.take(kept)), removals))


@dataclass(frozen=True)
class _StoreRows(Stage[NumberedBatch, StoredTable]):
    label = "Fetching"

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[StoredTable]:
        return Outcome(scratch.store_table(batch.table))


def _run_filter(corpus: Corpus, row_filter: RowFilter, kept: Tables, removed: Tables) -> NDArray[np.int64]:
    indices = [np.zeros(0, np.int64)]
    for scanned in corpus.scan(_ApplyFilter(row_filter)):
        removals = scanned.value.removals
        kept.add(scanned.value.kept)
        indices.append(np.delete(scanned.row_numbers, list(removals)))
        rows = [{"row": scanned.row_numbers[index], **vars(removal)} for index, removal in removals.items()]
        removed.add(pa.Table.from_pylist(rows, REMOVED_SCHEMA))
    return np.concatenate(indices)


def _fetch_the_rest(corpus: Corpus, removals: pa.Table, kept: Tables, removed: Tables) -> NDArray[np.int64]:
    is_kept = np.ones(corpus.ledger.num_rows, bool)
    is_kept[np.asarray(corpus.ledger.left_out_rows, np.int64)] = False
    is_kept[removals["row"].to_numpy()] = False
    indices = np.flatnonzero(is_kept)
    for scanned in corpus.fetch(_StoreRows(), indices):
        kept.add(scanned.value)
    removed.add(removals.sort_by("row"))
    return indices


def _in_input_order(schema: pa.Schema, columns: Iterable[str]) -> pa.Schema:
    fields = [schema.field(name) if name in schema.names else pa.field(name, pa.null()) for name in columns]
    return pa.schema(fields, metadata=schema.metadata)
