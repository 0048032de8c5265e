"""Examples of what a job removed and kept, for a person to read. They are never saved."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.cleaning.editing import PASSAGE_COLUMN, Editor, passage_numbers
from hf_dataprep.io.scan.batch import NumberedBatch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.stage import Outcome, Stage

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
