"""What `clean` returns, and what it shares with the result of `dedup`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hf_dataprep.cleaning.editing import Editor, summarize_edits
from hf_dataprep.cleaning.examples import Example, Place, examples_of_reasons, fetch_rows, format_cases, read_cases
from hf_dataprep.cleaning.filters import Filter
from hf_dataprep.cleaning.junk import describe_doubts
from hf_dataprep.cleaning.redacted_names import DistinctNames, RedactedName
from hf_dataprep.cleaning.showing import ShownRow
from hf_dataprep.cleaning.users_filters import UsersFilter
from hf_dataprep.cleaning.whereabouts import note_sources
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import check_whole
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.kept import KeptRows, Verdicts
from hf_dataprep.pipeline.options import JobOptions
from hf_dataprep.pipeline.origins import trace
from hf_dataprep.publish.reports import Report

CLOSEST_KEPT = 5  # rows for each limit, whose numbers a saved report has

_BINS = 40
_LEAST_LIMIT_TO_PLOT_BY = 0.001


class WithExamples(KeptRows):
    """Kept rows whose result can show what went, and what only just stayed."""

    _editor: Editor | None = None
    _others: Mapping[str, Corpus] = {}  # by their role

    def examples(self, count: int = 3) -> str:
        """Some rows for each reason, and those that came closest to each limit. It reads them from the data again.

        ⟦Brackets⟧ mark what is at fault, or what differs from the match.
        """
        check_whole("count", count, 1)
        examples = [*examples_of_reasons(self._verdicts.removed_table(), count), *self._closest_kept(count)]
        return format_cases(read_cases(examples, self._read_rows))

    def _closest_kept(self, count: int) -> list[Example]:
        raise NotImplementedError

    def _read_rows(self, role: str, places: Collection[Place]) -> dict[Place, ShownRow]:
        if role == "data":
            return fetch_rows(self._corpus, places, self._editor)
        other = self._others.get(role)
        if other is None or not all(one.can_be_read_again for one in other.inputs):
            return {}
        return fetch_rows(other, places, has_texts=role != "exclude")

    def _write(self, draft: Draft) -> None:
        super()._write(draft)
        corpora = [self._corpus, *self._others.values()]
        note_sources(self.report, [one for corpus in corpora for one in corpus.inputs])


class Cleaned(WithExamples):
    """`dataset` holds the kept rows in input order, `indices` their numbers, and `removed` says why each other went.

    Where rows are cut, each of the three has an entry for a passage, so a row's number can come several times.
    `removed` then also has `passage` and `match_passage`. For a chat's fault, its `figure` is the number of the turn.

    | In `report` | Is |
    |---|---|
    | `bytes_in`, `bytes_out`, `bytes_left_out` | The size of the text, after repair and before redaction |
    | `rows_stripped`, `bytes_stripped` | What `strip_boilerplate` took |
    | `repaired`, `redacted` | The rows that were repaired, and the values that were replaced, by kind |
    | `passages` | The counts of passages. A row counts as out if any of its passages is kept |
    | `limits` | Each filter's limit, with a histogram of its scores |
    | `doubtful` | About how many kept texts have a junk score above 0.3 |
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
        self._others = others
        self._scores = scores  # of every text, for each of the report's limits

    def _redact_names(self, in_rows: Sequence[RedactedName]) -> None:
        """A file may be named after an address or a number, and its name is saved with its rows."""
        names = DistinctNames()
        if in_rows:
            self._rows = names.in_rows(self._rows, in_rows, self._verdicts.is_kept)
            self._origins = trace(self._corpus, self.indices, self._rows)  # which reads a `document` column
        entries = self.report["inputs"]
        for entry, name in zip(entries, names.redact([entry["name"] for entry in entries]), strict=True):
            entry["name"] = name
            if folder := entry.get("folder"):
                unread = {reason: names.redact(files) for reason, files in folder["passed_over_files"].items()}
                entry["folder"] = {**folder, "name": names.redact([folder["name"]])[0], "passed_over_files": unread}
        if self._origins is not None:
            self._origins = replace(self._origins, names=names.redact(self._origins.names))

    def _closest_kept(self, count: int) -> list[Example]:
        verdicts = self._verdicts
        examples = []
        for reason, limit in self.report["limits"].items():
            scores = self._scores[reason].astype(np.float64)
            has_none_of_it = (scores == 0) & (limit["removed_if"] == "above")
            candidates = np.flatnonzero(verdicts.is_kept & ~np.isnan(scores) & ~has_none_of_it)
            distances = np.abs(scores[candidates] - limit["limit"])
            for text in candidates[np.argsort(distances, kind="stable")[:count]]:
                place = Place(int(verdicts.rows[text]), int(verdicts.passages[text]) if verdicts.has_passages else None)
                examples.append(Example(reason, place, float(scores[text]), kept_at=limit["limit"]))
        return examples

    def __str__(self) -> str:
        report = self.report
        lines = [super().__str__()]
        if report["options"]["strip_boilerplate"]:
            lines.append(f"Stripped {report['bytes_stripped']:,} bytes from {counted(report['rows_stripped'], 'row')}.")
        lines += summarize_edits(report)
        lines.append(f"Limits, from {report['like']['texts']:,} sample texts:" if "like" in report else "Limits:")
        for reason, limit in report["limits"].items():
            lines.append(f"  {reason}: {limit['figure']} {limit['removed_if']} {limit['limit']:g}")
        return "\n".join([*lines, *describe_doubts(report, self._unit)])

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.plots import plot_limits

        plot_limits(draft.path / "limits.png", self.report["limits"], self._unit)
        self.report["closest_kept"] = [
            {"reason": example.reason, **example.place._asdict(), "figure": example.figure}
            for example in self._closest_kept(CLOSEST_KEPT)
        ]
        super()._write(draft)


def describe_limit(one: Filter, scores: np.ndarray, sample_scores: np.ndarray | None) -> Report:
    """The report's entry for a filter, with histograms of its scores."""
    series = {"data": scores} if sample_scores is None else {"data": scores, "like": sample_scores}
    series = {name: values[~np.isnan(values)].astype(np.float64) for name, values in series.items()}
    low = min(0, one._limit, *(float(values.min(initial=0)) for values in series.values()))
    high = max(2 * one._limit, 0.01, *(float(values.max(initial=0)) for values in series.values()))
    if one.most is not None and one.most >= _LEAST_LIMIT_TO_PLOT_BY:
        high = 4 * one.most  # or a few texts far above it would leave the rest in one bar
        if one.most < 1 and all(values.max(initial=0) <= 1 for values in series.values()):  # a share
            high = min(high, 1)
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
