"""What `clean` returns, and examples of what was removed and kept, for a person to read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.editing import PASSAGE_COLUMN, Editor, passage_numbers
from hf_dataprep.cleaning.judging import Accounts
from hf_dataprep.cleaning.quality import Fitted, Standard
from hf_dataprep.errors import check_whole
from hf_dataprep.io.location import Location
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.filters import KeptRows, summarize_reasons
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import NumberedBatch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.publish.reports import Report

# ---
# Examples of what a job removed and kept, for a person to read. They are never saved.


_EXCERPT_CHARACTERS = 200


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
        edited = self.editor.edit(batch.texts)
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


# ---
# What `clean` returns: its summary, examples, card and plots.


_BINS = 40


class Cleaned(KeptRows):
    """`dataset` holds the kept rows in input order, `indices` their numbers, and `removed` says why each other went.

    Where rows are cut, each of the three has an entry for a passage, so a row's number can come several times.
    """

    def __init__(
        self,
        report: Report,
        inputs: Iterable[Location],
        rows: Tables,
        indices: NDArray[np.int64],
        removed: Tables,
        corpus: Corpus,
        editor: Editor,
        standard: Standard,
        accounts: Accounts,
    ) -> None:
        super().__init__(report, inputs, rows, indices, removed, corpus)
        self._editor = editor
        self._standard = standard
        self._accounts = accounts

    def examples(self, count: int = 3) -> str:
        """Some rows for each reason, and those that came closest to each limit. It reads them from the data again."""
        check_whole("count", count, 1)
        examples = examples_of_reasons(pa.concat_tables(self._removed.load_each()), count)
        rows = self._accounts.rows
        passages = passage_numbers(rows)
        for limit in self._standard.limits:
            figures = self._accounts.figures[limit.reason]
            candidates = np.flatnonzero(
                self._accounts.is_kept & (figures > 0 if limit.is_upper else ~np.isnan(figures))
            )
            margins = limit.margins(figures[candidates].astype(np.float64))
            for text in candidates[np.argsort(margins, kind="stable")[:count]]:
                place = Place(int(rows[text]), int(passages[text]) if self._editor.passage_length else None)
                heading = f"Kept, closest to the limit for: {limit.reason} ({limit.value:g})"
                examples.append(Example(heading, place, float(figures[text])))
        return format_examples(examples, self._corpus, self._editor)

    def __str__(self) -> str:
        report = self.report
        if "passages" in report:
            lines = [f"{report['rows_in']:,} rows in, {report['rows_out']:,} with a passage out"]
            lines += [f"  {count:,} left out: {reason}" for reason, count in report["rows_left_out"].items()]
            lines.append(f"{report['passages']['rows_cut']:,} rows were cut.")
            lines.append(summarize_reasons(self._by_text()).replace("rows in", "passages in", 1))
        else:
            lines = [summarize_reasons(report)]
        if report["options"]["strip_boilerplate"]:
            lines.append(f"Stripped {report['bytes_stripped']:,} bytes from {report['rows_stripped']:,} rows.")
        lines.append(f"Limits, from {report['like']['texts']:,} sample texts:" if "like" in report else "Limits:")
        for reason, limit in report["limits"].items():
            lines.append(f"  {reason}: {limit['figure']} {limit['removed_if']} {limit['limit']:g}")
        return "\n".join(lines)

    def _by_text(self) -> Report:
        """The report, with passages in the place of rows if rows were cut."""
        if "passages" not in self.report:
            return self.report
        passages = self.report["passages"]
        counts = {"rows_in": passages["in"], "rows_out": passages["out"], "rows_left_out": passages["left_out"]}
        return self.report | counts

    def _write_card(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_dataset_card
        from hf_dataprep.publish.plots import plot_limits, plot_reasons

        unit = "passages" if "passages" in self.report else "rows"
        by_text = self._by_text()
        if by_text["bytes_left_out"]:
            plot_reasons(draft.path / "reasons.png", by_text, unit)
        plot_limits(draft.path / "limits.png", self.report["limits"], unit)
        write_dataset_card(
            draft,
            "cleaning/cleaned.md.jinja",
            self.report,
            ["cleaned"],
            by_text=by_text,
            unit=unit,
            example=self._example,
        )


def describe_limits(standard: Standard, accounts: Accounts, fitted: Fitted | None) -> Report:
    """Each limit, with histograms of its figure."""
    described = {}
    for limit in standard.limits:
        series: dict[str, np.ndarray] = {"data": accounts.figures[limit.reason]}
        if fitted:
            series["like"] = fitted.figures[limit.reason]
        series = {name: figures[~np.isnan(figures)] for name, figures in series.items()}
        low = min(0, limit.value, *(float(figures.min(initial=0)) for figures in series.values()))
        high = max(2 * limit.value, 0.01, *(float(figures.max(initial=0)) for figures in series.values()))
        edges = np.linspace(low, 4 * limit.value if limit.is_upper else high, _BINS + 1).round(6)
        described[limit.reason] = {
            "figure": limit.figure,
            "removed_if": "above" if limit.is_upper else "below",
            "limit": limit.value,
            "edges": edges.tolist(),
            "counts": {
                name: np.histogram(figures.astype(np.float64).clip(edges[0], edges[-1]), edges)[0].tolist()
                for name, figures in series.items()
            },
        }
    return described
