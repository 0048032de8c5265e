"""Which rows the page shows, and what it says of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, zip_longest
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.cleaning.duplicates import EXACT, NEAR
from hf_dataprep.cleaning.examples import Case, Example, Place, ReadRows, as_examples, examples_of_reasons, read_cases
from hf_dataprep.cleaning.redaction import redact_texts
from hf_dataprep.cleaning.result import CLOSEST_KEPT, WithExamples
from hf_dataprep.cleaning.showing import Part, ShownRow, mark_differences
from hf_dataprep.core.wording import counted
from hf_dataprep.inspection.figures import SampledRows, input_holding, languages_of_rows
from hf_dataprep.inspection.sampling import IDS_COLUMN
from hf_dataprep.inspection.saved_inputs import SavedInputs, read_removed
from hf_dataprep.inspection.subject import Subject
from hf_dataprep.io.arrow import number_array
from hf_dataprep.io.source import Data
from hf_dataprep.publish.reports import Report
from hf_dataprep.selection.scans import WEIGHT_COLUMN

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

DUPLICATES = "Duplicates"
LEARNED = "Learned tokens"
_TABS = ("Removed", DUPLICATES, "Near a limit")

_ROWS = 200
_OF_EACH_GROUP = 4  # so that a filter finds rows of a rare language or source
_GROUPS = 25
_OF_EACH_REASON = 30
_SEQUENCES = 60


@dataclass(frozen=True)
class Entry:
    tab: str
    name: str
    row: ShownRow | None  # None if its text could not be read again
    reason: str = ""
    note: str = ""
    is_removed: bool = False
    language: str | None = None
    match_name: str = ""
    match: ShownRow | None = None


def _evenly(indices: Sequence[int], count: int) -> list[int]:
    return [indices[place] for place in np.linspace(0, len(indices) - 1, min(count, len(indices))).round().astype(int)]


def sampled_entries(sampled: SampledRows, subject: Subject) -> Iterator[Entry]:
    rows = sampled.rows
    has_personal_data = [any(parts) for parts in sampled.personal_data]
    chosen = set(_evenly(range(len(rows)), _ROWS))
    for labels in (sampled.languages, sampled.sources, [row.kind for row in rows]):
        groups: dict[object, list[int]] = {}
        for index, label in enumerate(labels):
            groups.setdefault(label, []).append(index)
        for group in sorted(groups.values(), key=len, reverse=True)[:_GROUPS]:
            chosen.update(_evenly(group, _OF_EACH_GROUP))

    def entry(tab: str, index: int, note: str = "") -> Entry:
        return Entry(tab, rows[index].name, rows[index], note=note, language=sampled.languages[index])

    if subject.command == "select" and (column := sampled.column(WEIGHT_COLUMN)) is not None:
        weights = column.to_pylist()
        ranked = sorted(range(len(rows)), key=weights.__getitem__)
        yield from (entry("Picks", row, f"weight {weights[row]:.4g}") for row in reversed(ranked) if row in chosen)
        yield from (entry("Lowest weights", row, f"weight {weights[row]:.4g}") for row in ranked[:_OF_EACH_REASON])
    else:
        yield from (entry("Kept" if subject.command in ("clean", "dedup") else "Rows", row) for row in sorted(chosen))

    for index in _evenly(sorted(sampled.doubtful, key=sampled.doubtful.__getitem__, reverse=True), _OF_EACH_REASON):
        yield entry("Doubtful", index, f"junk score {sampled.doubtful[index]:.2f}")

    for index in _evenly(np.flatnonzero(has_personal_data).tolist(), 2 * _OF_EACH_REASON):
        found = sampled.personal_data[index]
        parts = zip(rows[index].parts, found, strict=True)
        marked = [replace(part, marks=[(one.start, one.end) for one in some]) for part, some in parts]
        kinds = list(dict.fromkeys(one.kind for some in found for one in some))
        row = replace(rows[index], parts=marked)
        yield replace(entry("Personal data", index, ", ".join(kinds[1:])), row=row, reason=kinds[0])

    if subject.command not in ("clean", "dedup"):
        by_similarity = sorted(sampled.duplicates, key=lambda index: sampled.duplicates[index][2])
        for index in _evenly(by_similarity, _OF_EACH_REASON):
            reason, original, similarity = sampled.duplicates[index]
            row, match = mark_differences(rows[index], rows[original])
            plain = entry(DUPLICATES, index, f"similarity {similarity:.3g}")
            yield replace(plain, row=row, reason=reason, match=match, match_name=match.name)


def judged_entries(subject: Subject, job: Report, made_from: Data | None) -> tuple[list[Entry], list[str]]:
    """What `clean` or `dedup` removed, and what lies nearest each limit. And notes on what could not be shown."""
    limits = {reason: limit["limit"] for reason, limit in job.get("limits", {}).items()}
    limits[NEAR] = job["options"]["threshold"]
    saved = None
    read: ReadRows
    if isinstance(subject.result, WithExamples):
        removed = subject.result._verdicts.removed_table()
        kept = subject.result._closest_kept(CLOSEST_KEPT)
        read = subject.result._read_rows
    elif subject.folder is not None:
        removed = read_removed(subject.folder, job)
        kept = [
            Example(one["reason"], Place(one["row"], one["passage"]), one["figure"], kept_at=limits[one["reason"]])
            for one in job.get("closest_kept", ())
        ]
        saved = SavedInputs(subject.folder, job, made_from)
        read = saved.read
    else:
        return [], []

    spread = _taking_turns(examples_of_reasons(removed, _OF_EACH_REASON))
    nearest = []
    for reason, limit in limits.items():
        nearest += _nearest(removed, reason, limit) + [example for example in kept if example.reason == reason]
    cases = read_cases([*spread, *nearest], _redacting(read) if job["options"].get("redact") else read)
    tabs = [DUPLICATES if "duplicate" in one.reason else "Removed" for one in spread] + ["Near a limit"] * len(nearest)

    languages = iter(languages_of_rows([case.row for case in cases if case.row]))
    entries = [
        _entry_of(case, tab, job, limits.get(case.example.reason), next(languages) if case.row else None)
        for case, tab in zip(cases, tabs, strict=True)
    ]
    notes = []
    if not all(case.row for case in cases):
        notes.append(
            "A saved folder does not hold the text of removed rows, and some of its inputs were not found, or have "
            "changed. If they have only moved, name them with --made-from, with the flags that they were read with."
        )
    if saved and saved.shows_whole_rows:
        notes.append("Rows are shown whole, as the inputs have them. The job judged them after cutting or stripping.")
    # Exact copies have no differences to look at, so they come after the near ones.
    return sorted(entries, key=lambda entry: (_TABS.index(entry.tab), entry.reason == EXACT)), notes


def _taking_turns(examples: Sequence[Example]) -> list[Example]:
    """The first of each reason, then the second of each, so that one screen shows them all."""
    by_reason = [list(some) for _, some in groupby(examples, lambda example: example.reason)]
    return [example for turn in zip_longest(*reversed(by_reason)) for example in turn if example]


def _redacting(read: ReadRows) -> ReadRows:
    """Whoever had the kept rows redacted would not expect the same data on a page about them."""

    def redacted(row: ShownRow) -> ShownRow:
        name, source, *texts = redact_texts([row.name, row.source, *(part.text for part in row.parts)])
        parts = [replace(part, text=text) for part, text in zip(row.parts, texts, strict=True)]
        return ShownRow(name, source, row.kind, parts)

    return lambda role, places: {place: redacted(row) for place, row in read(role, places).items()}


def _nearest(removed: pa.Table, reason: str, limit: float) -> list[Example]:
    lines = removed.filter(pc.equal(removed["reason"], reason))
    distances = np.abs(np.asarray(lines["figure"].to_pylist(), np.float64) - limit)
    return as_examples(lines.take(number_array(np.argsort(distances, kind="stable")[:CLOSEST_KEPT])))


def _entry_of(case: Case, tab: str, job: Report, limit: float | None, language: str | None) -> Entry:
    example, row, match = case
    note = ""
    if example.measurement is not None:
        figure = "similarity" if example.reason == NEAR else job.get("limits", {}).get(example.reason, {}).get("figure")
        note = f"{figure or 'figure'} {example.measurement:.3g}" + ("" if limit is None else f", limit {limit:g}")
    match_name = ""
    if example.match:
        match_name = match.name if match else name_in_report(job, example.match.row, str(example.match_in))
    name = row.name if row else name_in_report(job, example.place.row)
    return Entry(tab, name, row, example.reason, note, example.kept_at is None, language, match_name, match)


def name_in_report(job: Report, row: int, role: str = "data") -> str:
    entry = input_holding(job, row, role)
    if entry["name"] == "<local>":
        return f"row {row + 1} of the {'inputs' if role == 'data' else f'{role} set'}"
    return str(entry["name"]) if entry["rows"] == 1 else f"{entry['name']}, row {row - entry['first_row'] + 1}"


def token_entries(sampled: SampledRows, job: Report | None, tokenizer: "PreTrainedTokenizerBase | None") -> list[Entry]:
    """Some sequences of some packs, with their learned tokens marked. With no tokenizer, the ids stand for them."""
    batch = sampled.sample.batch
    chosen = _evenly(range(len(batch)), _SEQUENCES)
    columns = [name for name in (IDS_COLUMN, "labels", "seq_lengths", "source_rows") if name in batch.columns]
    sequences = []
    for index, pack in zip(chosen, batch.take(chosen).select(columns).to_pylist(), strict=True):
        bounds = pairwise(np.cumsum([0, *pack.get("seq_lengths", [len(pack[IDS_COLUMN])])]).tolist())
        sequences += [(index, pack, number, slice(*span)) for number, span in enumerate(bounds)]

    entries = []
    for index, pack, number, span in map(sequences.__getitem__, _evenly(range(len(sequences)), _SEQUENCES)):
        ids = pack[IDS_COLUMN][span]
        is_learned = np.not_equal(pack["labels"][span], NOT_LEARNED) if "labels" in pack else np.zeros(len(ids), bool)
        name, source = sampled.rows[index].name, sampled.rows[index].source
        if job and "source_rows" in pack:
            source_row = pack["source_rows"][number]
            name, source = name_in_report(job, source_row), input_holding(job, source_row)["name"]
        row = ShownRow(name, source, "tokens", [_spelled_out(ids, is_learned, tokenizer)])
        note = counted(len(ids), "token") + (f", {is_learned.sum():,} learned" if "labels" in pack else "")
        entries.append(Entry(LEARNED if "labels" in pack else "Rows", name, row, note=note))
    if tokenizer is None:
        return entries
    languages = languages_of_rows([entry.row for entry in entries if entry.row])
    return [replace(entry, language=language) for entry, language in zip(entries, languages, strict=True)]


def _spelled_out(ids: list[int], is_learned: np.ndarray, tokenizer: "PreTrainedTokenizerBase | None") -> Part:
    changes = (np.flatnonzero(np.diff(is_learned)) + 1).tolist()
    text = ""
    marks = []
    for start, end in pairwise([0, *changes, len(ids)] if ids else []):
        run = ids[start:end]
        if tokenizer is None:
            spelled = "".join(f"{token} " for token in run)
        else:
            spelled = tokenizer.decode(run, clean_up_tokenization_spaces=False)
        if is_learned[start]:
            marks.append((len(text), len(text) + len(spelled)))
        text += spelled
    return Part(text, marks=marks)
