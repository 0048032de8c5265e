"""What `clean` returns, and examples of what it and `dedup` removed and kept. Examples are never saved."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.cleaning.editing import Editor
from hf_dataprep.cleaning.filters import Filter, UsersFilter
from hf_dataprep.errors import check_whole
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN, KeptRows, Verdicts, passage_numbers
from hf_dataprep.pipeline.options import JobOptions
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import NumberedBatch, Outcome, Stage
from hf_dataprep.publish.reports import Report

_EXCERPT_CHARACTERS = 200
_BINS = 40
_LEAST_LIMIT_TO_PLOT_BY = 0.001


class Cleaned(KeptRows):
    """`dataset` holds the kept rows in input order, `indices` their numbers, and `removed` says why each other went.

    Where rows are cut, each of the three has an entry for a passage, so a row's number can come several times.
    """

    _template = "cleaning/cleaned.md.jinja"
    _tag = "cleaned"

    def __init__(
        self,
        options: JobOptions,
        corpus: Corpus,
        verdicts: Verdicts,
        editor: Editor,
        scores: Mapping[str, np.ndarray],
        added_columns: Iterable[str],
        others: Mapping[str, Corpus],
    ) -> None:
        super().__init__("clean", options, corpus, verdicts, added_columns=added_columns, others=others)
        self._editor = editor
        self._scores = scores  # of every text, for each of the report's limits

    def examples(self, count: int = 3) -> str:
        """Some rows for each reason, and those that came closest to each limit. It reads them from the data again."""
        check_whole("count", count, 1)
        verdicts = self._verdicts
        examples = examples_of_reasons(verdicts.removed_table(), count)
        for reason, limit in self.report["limits"].items():
            scores = self._scores[reason].astype(np.float64)
            has_none_of_it = (scores == 0) & (limit["removed_if"] == "above")
            candidates = np.flatnonzero(verdicts.is_kept & ~np.isnan(scores) & ~has_none_of_it)
            distances = np.abs(scores[candidates] - limit["limit"])
            heading = f"Kept, closest to the limit for: {reason} ({limit['limit']:g})"
            for text in candidates[np.argsort(distances, kind="stable")[:count]]:
                place = Place(int(verdicts.rows[text]), int(verdicts.passages[text]) if verdicts.has_passages else None)
                examples.append(Example(heading, place, float(scores[text])))
        return format_examples(examples, self._corpus, self._editor)

    def __str__(self) -> str:
        report = self.report
        lines = [super().__str__()]
        if report["options"]["strip_boilerplate"]:
            lines.append(f"Stripped {report['bytes_stripped']:,} bytes from {report['rows_stripped']:,} rows.")
        lines.append(f"Limits, from {report['like']['texts']:,} sample texts:" if "like" in report else "Limits:")
        for reason, limit in report["limits"].items():
            lines.append(f"  {reason}: {limit['figure']} {limit['removed_if']} {limit['limit']:g}")
        return "\n".join(lines)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.plots import plot_limits

        plot_limits(draft.path / "limits.png", self.report["limits"], self._unit)
        super()._write(draft)


def describe_limit(one: Filter, scores: np.ndarray, sample_scores: np.ndarray | None) -> Report:
    """The report's entry for a filter, with histograms of its scores."""
    series = {"data": scores} if sample_scores is None else {"data": scores, "like": sample_scores}
    series = {name: values[~np.isnan(values)].astype(np.float64) for name, values in series.items()}
    low = min(0, one._limit, *(float(values.min(initial=0)) for values in series.values()))
    high = max(2 * one._limit, 0.01, *(float(values.max(initial=0)) for values in series.values()))
    if one.most is not None and one.most >= _LEAST_LIMIT_TO_PLOT_BY:
        high = 4 * one.most  # or a few texts far above it would leave the rest in one bar
    edges = np.linspace(low, high, _BINS + 1).round(6)
    entry = {
        "figure": one.figure,
        "removed_if": "below" if one.most is None else "above",
        "limit": one._limit,
        "edges": edges.tolist(),
        "counts": {
            name: np.histogram(values.clip(edges[0], edges[-1]), edges)[0].tolist() for name, values in series.items()
        },
    }
    return entry | {"class": one.name, "column": one.column} if isinstance(one, UsersFilter) else entry


@dataclass(frozen=True)
class Place:
    row: int
    passage: int | None = None

    def __str__(self) -> str:
        return f"row {self.row}" if self.passage is None else f"row {self.row}, passage {self.passage}"


@dataclass(frozen=True)
class Example:
    heading: str
    place: Place
    figure: float | None
    match: Place | None = None
    match_in: str | None = None


def examples_of_reasons(removed: pa.Table, count: int) -> list[Example]:
    """For each reason, evenly spread from its lowest figure to its highest."""
    examples = []
    for reason in sorted(removed["reason"].unique().to_pylist()):
        rows = removed.filter(pc.equal(removed["reason"], reason)).sort_by("figure")
        spread = np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(np.int64)
        for row in rows.take(spread).to_pylist():
            place = Place(row["row"], row.get(PASSAGE_COLUMN))
            match = None if row["match"] is None else Place(row["match"], row.get("match_passage"))
            examples.append(Example(f"Removed: {reason}", place, row["figure"], match, row["match_in"]))
    return examples


@dataclass(frozen=True)
class _ReadExcerpts(Stage[NumberedBatch, list[tuple[int, int, str]]]):
    """Gives the row, the passage and the start of each text."""

    label = "Fetching examples"
    editor: Editor

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[list[tuple[int, int, str]]]:
        edited = self.editor.edit(batch)
        rows = batch.row_numbers[edited.rows].tolist()
        excerpts = map(_excerpt, edited.texts.to_pylist())
        return Outcome(list(zip(rows, passage_numbers(edited.rows).tolist(), excerpts, strict=True)))


def _excerpt(text: str) -> str:
    """Quoted, so that a crawl's control characters do not reach the terminal."""
    return repr(text[:_EXCERPT_CHARACTERS]) + ("..." if len(text) > _EXCERPT_CHARACTERS else "")


def format_examples(examples: Sequence[Example], corpus: Corpus, editor: Editor | None = None) -> str:
    """A match is quoted only if it is in the data."""
    places = [example.place for example in examples]
    places += [example.match for example in examples if example.match and example.match_in == "data"]
    rows = np.unique(np.array([place.row for place in places], np.int64))
    batches = corpus.fetch(_ReadExcerpts(editor or Editor(None, None, None)), rows)
    excerpts = {(row, passage): excerpt for batch in batches for row, passage, excerpt in batch.value}

    lines = []
    heading = None
    for example in examples:
        if example.heading != heading:
            heading = example.heading
            lines.append(heading)
        figure = "" if example.figure is None else f" ({example.figure:.4g})"
        lines.append(f"  {example.place}{figure}: {excerpts[example.place.row, example.place.passage or 0]}")
        if example.match and example.match_in == "data":
            lines.append(f"    matches {example.match}: {excerpts[example.match.row, example.match.passage or 0]}")
        elif example.match:
            lines.append(f"    matches {example.match} of {example.match_in}")
    return "\n".join(lines)
