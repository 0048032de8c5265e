"""Writing some rows, and accounting for the rest. A filter only has to decide."""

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

from hf_dataprep.io.arrow import take_rows, text_array, text_buffers
from hf_dataprep.io.location import Location
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.options import JobOptions
from hf_dataprep.pipeline.results import DatasetResult
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, NumberedBatch, Outcome, Stage, Work
from hf_dataprep.pipeline.tables import Tables, write_parquet
from hf_dataprep.publish.reports import Report, corpus_report

if TYPE_CHECKING:
    from datasets import Dataset


# ---
# Why rows were removed: one line for each, and the totals by reason.


REMOVED_SCHEMA = pa.schema(
    {"row": pa.int64(), "reason": pa.string(), "figure": pa.float64(), "match": pa.int64(), "match_in": pa.string()}
)


@dataclass(frozen=True)
class Removal:
    """Why a row is not kept."""

    reason: str
    figure: float | None = None  # the measurement that failed
    match: int | None = None  # the number of the row that it duplicates or overlaps
    match_in: str | None = None  # the argument whose rows that number counts: "data", "against" or "exclude"


def removal_table(
    rows: NDArray[np.int64],
    reason: str,
    *,
    figures: NDArray[np.float64] | None = None,
    matches: NDArray[np.int64] | None = None,
    match_in: str | None = None,
) -> pa.Table:
    """Many removals for one reason."""
    columns = [
        _numbers(rows, np.int64),
        _repeated(reason, len(rows)),
        pa.nulls(len(rows), pa.float64()) if figures is None else _numbers(figures, np.float64),
        pa.nulls(len(rows), pa.int64()) if matches is None else _numbers(matches, np.int64),
        pa.nulls(len(rows), pa.string()) if match_in is None else _repeated(match_in, len(rows)),
    ]
    return pa.Table.from_arrays(columns, schema=REMOVED_SCHEMA)


def _numbers(values: np.ndarray, kind: type[np.number]) -> pa.Array:
    """`pa.array` would import pandas, which takes longer than many a whole job."""
    buffer = pa.py_buffer(np.ascontiguousarray(values, kind))
    return pa.Array.from_buffers(pa.from_numpy_dtype(kind), len(values), [None, buffer])


def _repeated(text: str, count: int) -> pa.Array:
    return pa.repeat(text_array([text]).cast(pa.string())[0], count)


def as_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of numbers without nulls. `to_numpy` would import pandas too."""
    return np.from_dlpack(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def bytes_report(removals: pa.Table | Iterable[pa.Table], text_bytes: NDArray[np.int64]) -> Report:
    """The report's keys for the bytes of text that came in and went out. `text_bytes` is by row number."""
    left_out: dict[str, int] = {}
    for table in [removals] if isinstance(removals, pa.Table) else removals:
        for batch in table.to_batches():
            reasons = batch["reason"].dictionary_encode()
            sums = np.bincount(as_numpy(reasons.indices), weights=text_bytes[as_numpy(batch["row"])])
            for reason, size in zip(reasons.dictionary.to_pylist(), sums, strict=True):
                left_out[reason] = left_out.get(reason, 0) + int(size)
    bytes_in = int(text_bytes.sum())
    return {
        "bytes_in": bytes_in,
        "bytes_out": bytes_in - sum(left_out.values()),
        "bytes_left_out": dict(sorted(left_out.items())),
    }


def summarize_reasons(report: Report) -> str:
    """Rows and bytes of text, by reason. A row that could not be read has no size."""
    sizes = report["bytes_left_out"]
    lines = [
        f"{report['rows_in']:,} rows in, {report['rows_out']:,} out "
        f"({_size(report['bytes_in'])} of text in, {_size(report['bytes_out'])} out)"
    ]
    for reason, count in report["rows_left_out"].items():
        size = f" ({_size(sizes[reason])})" if reason in sizes else ""
        lines.append(f"  {count:,} left out: {reason}{size}")
    for note, count in report["rows_flagged"].items():
        if note not in report["rows_left_out"]:
            lines.append(f"  {count:,} flagged: {note}")
    return "\n".join(lines)


def _size(num_bytes: int) -> str:
    for unit, size in [("GB", 10**9), ("MB", 10**6), ("kB", 10**3)]:
        if num_bytes >= size:
            return f"{num_bytes / size:,.1f} {unit}"
    return f"{num_bytes} bytes"


# ---
# `keep_rows`: the one job that writes some rows and accounts for the rest. A filter only has to decide.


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
        from hf_dataprep.publish.cards import write_dataset_card

        self._plot_reasons(draft.path)
        write_dataset_card(draft, "pipeline/kept_rows.md.jinja", self.report, ["filtered"], example=self._example)

    def _plot_reasons(self, folder: Path) -> None:
        """The plot that `jobs/reasons.md.jinja` shows."""
        report = self.report
        sizes = report.get("bytes_left_out")
        if not sizes:
            return
        from hf_dataprep.publish.plots import plot_shares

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
