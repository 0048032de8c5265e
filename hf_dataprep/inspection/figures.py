"""The figures of a corpus, from a weighted sample of its rows."""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, takewhile
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.cleaning.comparing import store_compared
from hf_dataprep.cleaning.duplicates import EXACT, NEAR, find_duplicates
from hf_dataprep.cleaning.junk import DOUBTFUL, junk_scores
from hf_dataprep.cleaning.options import DedupOptions
from hf_dataprep.cleaning.personal import MAY_HOLD, Found, find_personal
from hf_dataprep.cleaning.redaction import redact_table
from hf_dataprep.cleaning.showing import TOOL_CALL, TOOLS, ShownRow, show_rows
from hf_dataprep.core.languages import languages_of
from hf_dataprep.core.workers import Runner
from hf_dataprep.inspection.sampling import IDS_COLUMN, LARGE_SHARE, Sample
from hf_dataprep.io.arrow import text_array, text_buffers
from hf_dataprep.io.formats.table import format_of
from hf_dataprep.io.rows import TURN_COLUMNS
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.publish.reports import Report

if TYPE_CHECKING:
    from hf_dataprep.tokenizer.text_encoder import TextEncoder

_QUANTILES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}
_BINS = 28
_MOST_LISTED = 100  # sources or tools
_FEW_SOURCES = 12
_SEARCHED_ALREADY = ("text", "tools", *TURN_COLUMNS)
_LEAST_SHARE_OF_A_FILE = 0.015


@dataclass
class SampledRows:
    """What is known of each row of a sample. The figures are its sums, and the page shows some of the rows."""

    sample: Sample

    @cached_property
    def rows(self) -> list[ShownRow]:
        batch = self.sample.batch
        return show_rows(batch, self.sample.places, batch.texts.to_pylist()) if len(batch) else []

    @cached_property
    def are_ids(self) -> bool:
        return IDS_COLUMN in self.sample.batch.columns and not self.sample.text_bytes

    @cached_property
    def languages(self) -> list[str | None]:
        return languages_of_rows(self.rows)

    @cached_property
    def source_groups(self) -> dict[str, str]:
        """What each source counts for. A large one may have no row in the sample."""
        text = self.sample.text_by_source
        least = LARGE_SHARE * text.total()
        large = [source for source, num_bytes in text.items() if num_bytes > least]
        sources = [*(row.source for row in self.rows), *large]
        return dict(zip(sources, group_sources(sources, large), strict=True))

    @cached_property
    def sources(self) -> list[str]:
        return [self.source_groups[row.source] for row in self.rows]

    @cached_property
    def personal_data(self) -> list[list[list[Found]]]:
        """By row, and then by part. Many chats share their system prompt, so each text is searched once."""
        texts = list({part.text for row in self.rows for part in row.parts})
        may_hold = pc.match_substring_regex(text_array(texts), MAY_HOLD).to_pylist()
        found = {text: find_personal(text) for text in compress(texts, may_hold)}
        return [[found.get(part.text, []) for part in row.parts] for row in self.rows]

    @cached_property
    def personal_kinds(self) -> list[set[str]]:
        """By row, with those in its other columns, such as an author's address, which a push would send too."""
        kinds = [{one.kind for part in parts for one in part} for parts in self.personal_data]
        for start, segment in self.sample.batch.numbered_segments():
            others = [name for name in segment.table.column_names if name.lower() not in _SEARCHED_ALREADY]
            _, counts = redact_table(segment.table.select(others)) if others else (None, {})
            for kind, by_row in counts.items():
                for index in np.flatnonzero(by_row).tolist():
                    kinds[start + index].add(kind)
        return kinds

    @cached_property
    def duplicates(self) -> dict[int, tuple[str, int, float]]:
        """For each row that `dedup` would remove from the sample: the reason, its match and their similarity."""
        workspace = Workspace(Runner.choose(None))
        stored = store_compared(self.sample.batch, workspace.scratch)
        removals = find_duplicates(workspace, [stored], np.ones(len(self.rows), bool), DedupOptions.threshold)
        return {
            row: (removal.reason, match, figure)
            for removal in removals
            if removal.matches is not None
            for row, match, figure in zip(
                removal.texts.tolist(), removal.matches.tolist(), removal.figures.tolist(), strict=True
            )
        }

    @cached_property
    def doubtful(self) -> dict[int, float]:
        """The junk score of each row of prose that has a high one."""
        prose = [index for index, row in enumerate(self.rows) if row.kind == "prose"]
        scores = junk_scores([self.rows[index].text for index in prose]).tolist() if prose else []
        return {index: score for index, score in zip(prose, scores, strict=True) if score > DOUBTFUL}

    def column(self, name: str) -> pa.Array | None:
        """None unless every row has it."""
        segments = self.sample.batch.segments
        if not segments or not all(name in segment.columns for segment in segments):
            return None
        return pa.chunked_array([segment.table[name].combine_chunks() for segment in segments]).combine_chunks()


def languages_of_rows(rows: Sequence[ShownRow]) -> list[str | None]:
    """Code has none. A chat's is that of its questions and answers."""
    spoken = {}
    for index, row in enumerate(rows):
        if row.kind != "code":
            turns = [part.text for part in row.parts if part.role in ("user", "assistant", "chosen")]
            spoken[index] = "\n".join(turns) or row.text
    found = dict(zip(spoken, languages_of(list(spoken.values())), strict=True))
    return [found.get(index) for index in range(len(rows))]


def group_sources(sources: Sequence[str], large: Collection[str] = ()) -> list[str]:
    """A page counts for its site. Among many files, one with few rows counts for its folder, unless it is `large`."""
    counts = Counter(sources)
    groups = {name: _site_of(name) or name for name in counts}
    if len(counts) > _FEW_SOURCES:
        few = max(_LEAST_SHARE_OF_A_FILE * len(sources), 2)
        small = [name for name, count in counts.items() if count <= few and name not in large]
        files = [name for name in small if groups[name] == name and format_of(name)]
        folders = [posixpath.dirname(name).split("/") for name in files]
        shared_levels = takewhile(lambda level: len(set(level)) == 1, zip(*folders, strict=False))
        depth = len(list(shared_levels)) + 1
        groups |= {name: ("/".join(parts[:depth]) or ".") + "/" for name, parts in zip(files, folders, strict=True)}
    return [groups[source] for source in sources]


def _site_of(source: str) -> str | None:
    try:
        return urlsplit(source).hostname if source.startswith(("http://", "https://")) else None
    except ValueError:
        return None


def measure(sampled: SampledRows, encoder: "TextEncoder | None", job: Report | None) -> Report:
    sample = sampled.sample
    report: Report = {
        "rows": sample.rows,
        "unreadable_rows": dict(sample.unreadable),
        "sample": {
            "rows": len(sample.places),
            "is_whole": sample.is_whole,
            "is_only_a_start": sample.is_only_a_start,
        },
    }
    if sample.places:
        report |= _figures_of_ids(sampled, job) if sampled.are_ids else _figures_of_texts(sampled, encoder)

    exact = {"sample"}
    if sample.are_rows_counted:
        exact.add("rows")
    if sample.is_all_read:
        exact |= {"text_bytes", "unreadable_rows"}
    report["estimated"] = [] if sample.is_whole else [key for key in report if key not in exact]
    return report


def _figures_of_texts(sampled: SampledRows, encoder: "TextEncoder | None") -> Report:
    sample, rows = sampled.sample, sampled.rows
    weights = sample.weights
    personal_data: Counter[str] = Counter()
    for kinds, weight in zip(sampled.personal_kinds, weights, strict=True):
        personal_data.update(dict.fromkeys(kinds, weight))
    reasons = [sampled.duplicates[index][0] if index in sampled.duplicates else None for index in range(len(rows))]
    duplicates = _totals(reasons, weights)
    text_by_source: Counter[str] = Counter()
    for source, num_bytes in sample.text_by_source.items():
        text_by_source[sampled.source_groups.get(source, source)] += num_bytes

    figures = {
        "text_bytes": sample.text_bytes,
        "tokens": None,
        "characters": _distribution([sum(len(part.text) for part in row.parts) for row in rows], weights),
        "languages": _totals(sampled.languages, weights),
        "kinds": _totals([row.kind for row in rows], weights),
        "sources": _totals(sampled.sources, weights),
        "text_by_source": _rounded(text_by_source),
        "duplicates": {reason: duplicates.get(reason, 0) for reason in (EXACT, NEAR)},
        "doubtful": round(weights[list(sampled.doubtful)].sum()),
        "personal_data": _rounded(personal_data),
    }
    if encoder is not None:
        texts = ["\n\n".join(part.text for part in row.parts) for row in rows]
        tokens = np.array(pc.list_value_length(encoder.encode(texts)).to_pylist())
        # The corpus's bytes are better known than the sample's share of them.
        bytes_sampled = float(weights @ np.diff(text_buffers(sample.batch.texts)[1]))
        figures["tokens"] = round(float(weights @ tokens) * (sample.text_bytes / bytes_sampled if bytes_sampled else 1))
        figures["tokens_in_a_row"] = _distribution(tokens, weights)
    if chats := [index for index, row in enumerate(rows) if any(part.turn for part in row.parts)]:
        figures["chats"] = _figures_of_chats([rows[index] for index in chats], weights[chats])
    return figures


def _figures_of_chats(chats: Sequence[ShownRow], weights: NDArray[np.float64]) -> Report:
    roles: Counter[str] = Counter()
    calls: Counter[str] = Counter()
    with_calls = with_tools = 0.0
    for chat, weight in zip(chats, weights, strict=True):
        parts = [part for part in chat.parts if part.role not in (TOOLS, "reasoning")]
        turns = {(part.turn, "assistant" if part.role == TOOL_CALL else part.role) for part in parts}
        for _, role in turns:
            roles[role] += weight
        names = [part.text.partition("(")[0] for part in parts if part.role == TOOL_CALL]
        for name in names:
            calls[name] += weight
        with_calls += weight * bool(names)
        with_tools += weight * (chat.parts[0].role == TOOLS)
    return {
        "rows": round(weights.sum()),
        "turns": _distribution([max(part.turn for part in chat.parts) for chat in chats], weights),
        "roles": _rounded(roles),
        "rows_with_tools": round(with_tools),
        "rows_with_calls": round(with_calls),
        "calls": _rounded(calls),
    }


def _figures_of_ids(sampled: SampledRows, job: Report | None) -> Report:
    """A pack's lengths and sources are those of the sequences in it."""
    weights = sampled.sample.weights
    lengths = np.array(pc.list_value_length(sampled.column(IDS_COLUMN)).to_pylist())
    figures: Report = {"tokens": round(weights @ lengths), "tokens_in_a_row": _distribution(lengths, weights)}
    if (labels := sampled.column("labels")) is not None and pa.types.is_list(labels.type):
        is_learned = np.from_dlpack(labels.flatten()) != NOT_LEARNED
        figures["learned_tokens"] = round(np.repeat(weights, lengths) @ is_learned)
    if (sequences := sampled.column("seq_lengths")) is not None:
        weights = weights[pc.list_parent_indices(sequences).to_pylist()]
        figures["tokens_in_a_sequence"] = _distribution(sequences.flatten().to_pylist(), weights)
        if job and (rows := sampled.column("source_rows")) is not None:
            names = [input_holding(job, row)["name"] for row in rows.flatten().to_pylist()]
            figures["sources"] = _totals(group_sources(names), weights)
    else:
        figures["sources"] = _totals(sampled.sources, weights)
    return figures


def input_holding(job: Report, row: int, role: str = "data") -> Report:
    """The report's entry for it."""
    entries = job["inputs"]
    for entry in entries:
        if entry.get("role", "data") == role and 0 <= row - entry["first_row"] < entry["rows"]:
            return Report(entry)
    return {"name": "<local>", "first_row": 0, "rows": 0}


def _totals(keys: Iterable[str | None], weights: NDArray[np.float64]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for key, weight in zip(keys, weights, strict=True):
        if key is not None:
            totals[key] += weight
    return _rounded(totals)


def _rounded(totals: Counter[str]) -> dict[str, int]:
    return {key: round(total) for key, total in totals.most_common(_MOST_LISTED)}


def _distribution(values: Sequence[int] | np.ndarray, weights: NDArray[np.float64]) -> Report:
    """Its bins widen in proportion, since lengths span several powers of ten."""
    quantiles = np.quantile(values, list(_QUANTILES.values()), weights=weights, method="inverted_cdf").tolist()
    lowest, highest = quantiles[0], quantiles[-1]
    edges = np.unique(np.append(np.geomspace(max(lowest, 1), highest + 1, _BINS + 1).round(), lowest)).astype(int)
    counts, _ = np.histogram(values, edges, weights=weights)
    figures = dict(zip(_QUANTILES, map(int, quantiles), strict=True))
    return figures | {"edges": edges.tolist(), "counts": counts.round().astype(int).tolist()}
