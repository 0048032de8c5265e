"""Examples of what `clean` and `dedup` removed and kept. Their text is read from the data again, and never saved."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.cleaning import showing
from hf_dataprep.cleaning.editing import Editor
from hf_dataprep.cleaning.showing import Part, ShownRow
from hf_dataprep.io.arrow import number_array
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN, passage_numbers
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import NumberedBatch, Outcome, Stage

_EXCERPT_CHARACTERS = 200
_ABOUT_CALLS = ("invalid arguments", "undeclared tool")
# The figure of each of these reasons is the number of the turn at fault.
_ABOUT_A_TURN = (
    *_ABOUT_CALLS,
    *("no answer", "empty answer", "repetitive answer", "chosen equals rejected", "refusal", "names another assistant"),
)
_UNMEASURED = ("exact duplicate", "no text", "does not match keep", "matches drop")


class Place(NamedTuple):
    row: int  # from 0, through all the inputs
    passage: int | None = None


@dataclass(frozen=True)
class Example:
    reason: str  # that removed it, or whose limit it came close to
    place: Place
    figure: float | None
    match: Place | None = None
    match_in: str | None = None
    kept_at: float | None = None  # the limit, if it was kept

    @property
    def measurement(self) -> float | None:
        return None if self.reason in (*_ABOUT_A_TURN, *_UNMEASURED) else self.figure


class Case(NamedTuple):
    """An example with its rows, where they could be read."""

    example: Example
    row: ShownRow | None
    match: ShownRow | None


# Given the argument that has them, such as "data" or "exclude", and some places: the rows that it could read.
ReadRows = Callable[[str, Collection[Place]], Mapping[Place, ShownRow]]


def as_examples(lines: pa.Table, kept_at: float | None = None) -> list[Example]:
    """Of a table such as `removed`."""
    examples = []
    for line in lines.to_pylist():
        place = Place(line["row"], line.get(PASSAGE_COLUMN))
        match = None if line["match"] is None else Place(line["match"], line.get("match_passage"))
        examples.append(Example(line["reason"], place, line["figure"], match, line["match_in"], kept_at))
    return examples


def examples_of_reasons(removed: pa.Table, count: int) -> list[Example]:
    """For each reason, evenly spread from its lowest figure to its highest."""
    examples = []
    for reason in sorted(removed["reason"].unique().to_pylist()):
        lines = removed.filter(pc.equal(removed["reason"], reason)).sort_by("figure")
        spread = np.linspace(0, len(lines) - 1, min(count, len(lines))).round().astype(np.int64)
        examples += as_examples(lines.take(number_array(spread)))
    return examples


def read_cases(examples: Sequence[Example], read: ReadRows) -> list[Case]:
    wanted = {"data": {example.place for example in examples}}
    for example in examples:
        if example.match and example.match_in:
            wanted.setdefault(example.match_in, set()).add(example.match)
    rows = {role: read(role, places) for role, places in wanted.items()}

    cases = []
    for example in examples:
        match = rows[example.match_in].get(example.match) if example.match and example.match_in else None
        cases.append(_marked(Case(example, rows["data"].get(example.place), match)))
    return cases


def _marked(case: Case) -> Case:
    example, row, match = case
    if row is None:
        return case
    if match is not None:
        mark = showing.mark_differences if "duplicate" in example.reason else showing.mark_shared
        return Case(example, *mark(row, match))
    if "repetitive" in example.reason:
        row = showing.mark_repeats(row)
    elif example.reason == "garbled":
        row = showing.mark_garbling(row)
    if example.reason in _ABOUT_A_TURN and example.figure:
        turn = int(example.figure)
        if not any(part.marks for part in row.parts if part.turn == turn):
            row = showing.mark_turn(row, turn, only_calls=example.reason in _ABOUT_CALLS)
    return Case(example, row, None)


@dataclass(frozen=True)
class _ShowRows(Stage[NumberedBatch, list[tuple[Place, ShownRow]]]):
    label = "Fetching examples"
    reads = "rows"
    editor: Editor | None
    has_texts: bool
    first_rows: Sequence[int]  # of each input
    places: Sequence[tuple[int, int | None]]

    def process(self, batch: NumberedBatch, scratch: Scratch) -> Outcome[list[tuple[Place, ShownRow]]]:
        numbers = batch.row_numbers.tolist()
        starts = [self.first_rows[segment.input_number] for segment in batch.segments for _ in range(len(segment))]
        in_inputs = [f"row {number - start + 1}" for number, start in zip(numbers, starts, strict=True)]
        if self.editor is None:
            rows = showing.show_rows(batch, in_inputs, batch.texts.to_pylist() if self.has_texts else None)
            return Outcome([(Place(number), row) for number, row in zip(numbers, rows, strict=True)])

        edited = self.editor.edit(batch)
        rows = showing.show_rows(edited.batch, in_inputs, batch.texts.to_pylist())
        wanted = set(self.places)
        are_cut = np.bincount(edited.rows) > 1
        shown = []
        for text, (index, passage) in enumerate(zip(edited.rows, passage_numbers(edited.rows).tolist(), strict=True)):
            place = Place(numbers[index], passage if self.editor.passage_length else None)
            if place not in wanted:
                continue
            row = rows[index]
            if are_cut[index]:
                row = replace(row, name=f"{row.name}, passage {passage}")
            if are_cut[index] or not row.parts[0].role:
                row = replace(row, parts=[Part(edited.texts[text].as_py())])
            shown.append((place, row))
        return Outcome(shown)


def fetch_rows(
    corpus: Corpus, places: Collection[Place], editor: Editor | None = None, has_texts: bool = True
) -> dict[Place, ShownRow]:
    """Of a corpus that has been scanned. A benchmark's rows need not have one text: it shows all their columns."""
    numbers = np.unique(np.array([place.row for place in places], np.int64))
    first_rows = np.cumsum([0, *corpus.ledger.input_rows]).tolist()
    stage = _ShowRows(editor, has_texts, first_rows, sorted(map(tuple, places)))  # type: ignore[arg-type]
    return {place: row for batch in corpus.fetch(stage, numbers) for place, row in batch.value}


def format_cases(cases: Sequence[Case]) -> str:
    lines = []
    heading = None
    for example, row, match in cases:
        if heading != (heading := _heading(example)):
            lines.append(heading)
        figure = "" if example.measurement is None else f" ({example.measurement:.4g})"
        lines.append(f"  {row.name}{figure}: {excerpt(row)}" if row else f"  row {example.place.row + 1}{figure}")
        if match:
            is_the_same = row is not None and row.parts == match.parts
            lines.append(f"    matches {match.name}" + ("" if is_the_same else f": {excerpt(match)}"))
        elif example.match:
            lines.append(f"    matches row {example.match.row + 1} of {example.match_in}")
    return "\n".join(lines)


def _heading(example: Example) -> str:
    if example.kept_at is None:
        return f"Removed: {example.reason}"
    return f"Kept, closest to the limit for: {example.reason} ({example.kept_at:g})"


def excerpt(row: ShownRow) -> str:
    """One line of the part that matters. It is quoted, so that control characters do not reach the terminal."""
    part = row.parts[row.focus]
    stretches = showing.stretches(part, _EXCERPT_CHARACTERS)
    text = "".join(f"⟦{one.text}⟧" if one.is_marked else one.text for one in stretches)
    label = f"turn {part.turn}, {part.role}" if part.turn else part.role
    return f"{label}: {text!r}" if label else repr(text)
