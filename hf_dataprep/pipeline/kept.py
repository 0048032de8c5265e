"""Writing some rows, and accounting for the rest. A job only has to say which go, and why.

The accounts are by text. A text is a row, or one passage of a row that was cut.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from hf_dataprep.core.wording import counted, size_in_words
from hf_dataprep.io.arrow import number_array, take_rows, text_array
from hf_dataprep.io.location import Location
from hf_dataprep.io.schemas import merge_schemas, with_feature
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.options import JobOptions
from hf_dataprep.pipeline.origins import trace
from hf_dataprep.pipeline.results import DatasetResult
from hf_dataprep.pipeline.scratch import StoredTable
from hf_dataprep.pipeline.tables import LazyTable, Tables, write_parquet
from hf_dataprep.publish.reports import Report, corpus_report, summarize_folders

if TYPE_CHECKING:
    from datasets import Dataset

PASSAGE_COLUMN = "passage"


@dataclass(frozen=True)
class Removal:
    """Some texts that go for one reason. Each array has an entry for each of them."""

    reason: str
    texts: np.ndarray  # a stage gives their indices in its batch, and the driver their numbers through the corpus
    figures: np.ndarray  # the measurement that failed
    matches: np.ndarray | None = None  # the text of the data, or the row of another set, that it repeats
    match_in: str | None = None  # the argument that has the match: "data", "against" or "exclude"


@dataclass(frozen=True)
class Judged:
    """What a stage decided about one batch's texts."""

    rows: np.ndarray  # each text's row in the batch, ascending
    text_bytes: np.ndarray
    removals: list[Removal]
    passed: StoredTable  # a row for each text that none of those has


@dataclass(frozen=True)
class _KeptPart:
    """A stored table, less the rows that were removed since."""

    stored: StoredTable
    is_kept: NDArray[np.bool_]

    @property
    def num_rows(self) -> int:
        return int(np.count_nonzero(self.is_kept))

    @property
    def nbytes(self) -> int:
        """An estimate. It is never 0, or no span of the next job's input would hold these rows."""
        return max(self.stored.nbytes * self.num_rows // max(self.stored.num_rows, 1), 1)

    def load(self) -> pa.Table:
        table = self.stored.load()
        return table if self.is_kept.all() else take_rows(table, np.flatnonzero(self.is_kept).tolist())


class Verdicts:
    """What became of each text that could be read. The texts are numbered from 0 through the corpus."""

    def __init__(self, batches: Sequence[Scanned[Judged]], has_passages: bool = False) -> None:
        self.has_passages = has_passages
        self.rows = joined((batch.row_numbers[batch.value.rows] for batch in batches), np.int64)
        self.text_bytes = joined((batch.value.text_bytes for batch in batches), np.int64)
        self.is_kept = np.ones(len(self.rows), bool)
        self._removals: list[Removal] = []
        self._tables = [batch.value.passed for batch in batches]

        first_text = 0
        for batch in batches:
            self.remove(replace(removal, texts=first_text + removal.texts) for removal in batch.value.removals)
            first_text += len(batch.value.rows)
        self._is_stored = self.is_kept.copy()
        if self._is_stored.sum() != sum(table.num_rows for table in self._tables):
            raise RuntimeError("A stage must store one row for each text that passed.")

    def remove(self, removals: Iterable[Removal]) -> None:
        """A job calls this for what only comparing the batches can show, such as duplicates."""
        for removal in removals:
            if not self.is_kept[removal.texts].all():
                raise RuntimeError(f"A text that is already gone was removed as {removal.reason!r}.")
            if len(removal.texts):
                self.is_kept[removal.texts] = False
                self._removals.append(removal)

    def totals(self, amounts: np.ndarray) -> dict[str, int]:
        """For each reason, the sum of its texts' amounts."""
        totals: Counter[str] = Counter()
        for removal in self._removals:
            totals[removal.reason] += int(amounts[removal.texts].sum())
        return dict(sorted(totals.items()))

    def rows_left_out(self) -> dict[str, int]:
        """A row that was cut is left out only if all its passages are, and then for the reason of its first."""
        is_first = np.diff(self.rows, prepend=-1) != 0
        return self.totals(is_first & ~np.isin(self.rows, self.rows[self.is_kept]))

    @cached_property
    def passages(self) -> NDArray[np.int64]:
        return passage_numbers(self.rows)

    def kept_tables(self, corpus: Corpus, added_columns: Iterable[str]) -> Tables:
        ends = np.cumsum([table.num_rows for table in self._tables], dtype=np.int64)
        masks = np.split(self.is_kept[self._is_stored], ends)[:-1]
        parts = [_KeptPart(table, mask) for table, mask in zip(self._tables, masks, strict=True) if mask.any()]

        one_of_each_schema = {part.stored.serialized_schema: part.stored for part in parts}.values()
        stored = reduce(merge_schemas, (table.schema for table in one_of_each_schema), pa.schema([]))
        added_columns = list(added_columns)
        names = dict.fromkeys([*corpus.ledger.columns, *added_columns, *stored.names])
        fields = [stored.field(name) if name in stored.names else pa.field(name, pa.null()) for name in names]
        rows = Tables(pa.schema(fields, metadata=stored.metadata), parts, corpus.runner)
        return without_others_columns(rows, corpus, self.rows[self.is_kept], added_columns)

    def removed_table(self) -> pa.Table:
        return self.table_of(self._removals)

    def table_of(self, removals: Sequence[Removal]) -> pa.Table:
        """A line for each of their texts, in order."""
        removals = removals or [Removal("", np.zeros(0, np.int64), np.zeros(0))]  # which still gives the columns
        order = np.argsort(joined((removal.texts for removal in removals), np.int64))
        return pa.concat_tables(map(self._lines_of, removals)).take(number_array(order))

    def _lines_of(self, removal: Removal) -> pa.Table:
        count = len(removal.texts)
        is_in_data = removal.match_in == "data"
        matches = self.rows[removal.matches] if is_in_data else removal.matches
        columns = {
            "row": number_array(self.rows[removal.texts]),
            "reason": _repeated(removal.reason, count),
            "figure": _numbers(removal.figures, np.float64, count),
            "match": _numbers(matches, np.int64, count),
            "match_in": _repeated(removal.match_in, count),
        }
        if self.has_passages:
            columns[PASSAGE_COLUMN] = number_array(self.passages[removal.texts])
            columns["match_passage"] = _numbers(self.passages[removal.matches] if is_in_data else None, np.int64, count)
        return pa.table(columns)


class KeptRows(DatasetResult):
    """`dataset` holds the kept rows in input order, `indices` their numbers, and `removed` says why each other went.

    Where rows are cut, each of the three has an entry for a passage, so a row's number can come several times.
    """

    indices: NDArray[np.int64]

    _template: ClassVar[str] = "pipeline/kept_rows.md.jinja"
    _tag: ClassVar[str] = "filtered"

    def __init__(
        self,
        command: str,
        options: JobOptions,
        corpus: Corpus,
        verdicts: Verdicts,
        *,
        added_columns: Iterable[str] = (),
        others: Mapping[str, Corpus] | None = None,
    ) -> None:
        """`others` are the other sets that the job scanned, by their role. The job may then add to `report`."""
        self.indices = verdicts.rows[verdicts.is_kept]
        self._verdicts = verdicts
        self._corpus = corpus  # to fetch examples from

        locations: list[Location] = [*corpus.locations, *options.named_locations()]
        other_inputs = []
        for role, other in (others or {}).items():
            locations += other.locations
            other_inputs += [{**entry, "role": role} for entry in other.describe()]
        report = corpus_report(
            command,
            corpus,
            options=options.settings(),
            also_left_out=verdicts.rows_left_out(),
            other_inputs=other_inputs,
            rows_out=int(np.count_nonzero(np.diff(self.indices, prepend=-1))),
            rows_held=self.indices,
            sections=_report_on_texts(verdicts),
        )
        rows = verdicts.kept_tables(corpus, added_columns)
        super().__init__(report, locations, rows, origins=trace(corpus, self.indices, rows))

    @cached_property
    def removed(self) -> "Dataset":
        """Each removed row's number and reason, the figure that failed, and the row that it matches.

        `row` counts from 0 through the data. `match` counts through the argument that `match_in` names.
        """
        return self._removed_tables().to_dataset()

    def _removed_tables(self) -> Tables:
        removed = Tables()
        removed.add(self._verdicts.removed_table())
        return removed

    @property
    def _unit(self) -> str:
        return "passages" if "passages" in self.report else "rows"

    def _by_text(self) -> Report:
        """The report, with passages in the place of rows if rows were cut."""
        if "passages" not in self.report:
            return self.report
        passages = self.report["passages"]
        counts = {"rows_in": passages["in"], "rows_out": passages["out"], "rows_left_out": passages["left_out"]}
        return self.report | counts

    def __str__(self) -> str:
        report = self.report
        lines = summarize_folders(report)
        if "passages" in report:
            lines.append(f"{counted(report['rows_in'], 'row')} in, {report['rows_out']:,} with a passage out")
            lines += [f"  {count:,} left out: {reason}" for reason, count in report["rows_left_out"].items()]
            lines.append(f"{counted(report['passages']['rows_cut'], 'row was', 'rows were')} cut.")
        return "\n".join([*lines, *_summarize_reasons(self._by_text(), self._unit)])

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card
        from hf_dataprep.publish.plots import plot_reasons

        super()._write(draft)
        write_parquet(draft, self._removed_tables(), "removed/rows")
        by_text = self._by_text()
        if by_text["bytes_left_out"]:
            plot_reasons(draft.path / "reasons.png", by_text, self._unit)
        write_dataset_card(
            draft, self._template, self.report, [self._tag], by_text=by_text, unit=self._unit, example=self._example
        )


def without_others_columns(rows: Tables, corpus: Corpus, numbers: NDArray[np.int64], added: Iterable[str]) -> Tables:
    """Without the columns that only other rows of the corpus have, since even a name may be private.

    `numbers` are the rows' own, ascending. A table that has given a row keeps all its columns, filled or not.
    """
    if not len(numbers):
        return rows
    ledger = corpus.ledger
    rows_held = np.diff(np.searchsorted(numbers, np.cumsum([0, *ledger.input_rows])))
    unfilled = set(rows.schema.names).difference(added)
    unfilled.difference_update(*(header for number, header in ledger.headers.items() if rows_held[number]))
    lots = (rows.lazy_tables[:1], rows.lazy_tables[1:]) if unfilled else ()
    for names in chain.from_iterable(rows.runner.map(_columns_had, tables) for tables in lots):
        unfilled.difference_update(names)
        if all(pa.types.is_null(rows.schema.field(name).type) for name in unfilled):
            break  # as a rule, after the first

    schema = pa.schema([field for field in rows.schema if field.name not in unfilled], rows.schema.metadata)
    for name in unfilled:
        schema = with_feature(schema, name, None)
    return Tables(schema, rows.lazy_tables, rows.runner)


def _columns_had(lazy_table: LazyTable) -> list[str]:
    table = lazy_table.load()
    return [name for name in table.column_names if _is_had(table[name])]


def _is_had(column: pa.ChunkedArray) -> bool:
    """One that has a type, but no value, got that type from rows that have since been removed."""
    return bool(pa.types.is_null(column.type) or column.null_count < len(column))


def passage_numbers(rows: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each text's place among those of its row, from 0. `rows` ascend."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)


def joined(arrays: Iterable[np.ndarray], kind: DTypeLike) -> np.ndarray:
    """The batches' arrays, end to end. A corpus may have no batch."""
    return np.concatenate([np.zeros(0, kind), *arrays])


def _numbers(values: np.ndarray | None, kind: type[np.number], count: int) -> pa.Array:
    return pa.nulls(count, pa.from_numpy_dtype(kind)) if values is None else number_array(values.astype(kind))


def _repeated(text: str | None, count: int) -> pa.Array:
    return pa.nulls(count, pa.string()) if text is None else pa.repeat(text_array([text]).cast(pa.string())[0], count)


def _report_on_texts(verdicts: Verdicts) -> Report:
    report: Report = {
        "bytes_in": int(verdicts.text_bytes.sum()),
        "bytes_out": int(verdicts.text_bytes[verdicts.is_kept].sum()),
        "bytes_left_out": verdicts.totals(verdicts.text_bytes),
    }
    if verdicts.has_passages:
        report["passages"] = {
            "rows_cut": int((verdicts.passages == 1).sum()),
            "in": len(verdicts.rows),
            "out": int(verdicts.is_kept.sum()),
            "left_out": verdicts.totals(~verdicts.is_kept),
        }
    return report


def _summarize_reasons(report: Report, unit: str) -> list[str]:
    """Texts and their bytes, by reason. A row that could not be read has no size."""
    sizes = report["bytes_left_out"]
    lines = [
        f"{counted(report['rows_in'], unit.removesuffix('s'))} in, {report['rows_out']:,} out "
        f"({size_in_words(report['bytes_in'])} of text in, {size_in_words(report['bytes_out'])} out)"
    ]
    for reason, count in report["rows_left_out"].items():
        size = f" ({size_in_words(sizes[reason])})" if reason in sizes else ""
        lines.append(f"  {count:,} left out: {reason}{size}")
    for note, count in report["rows_flagged"].items():
        if note not in report["rows_left_out"]:
            lines.append(f"  {count:,} flagged: {note}")
    return lines
