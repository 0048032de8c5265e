"""The page: one file of plots and rows. The template escapes every value, and the page may run only its own script."""

import base64
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np

from hf_dataprep.cleaning.showing import SETTING_ROLES, TOOL_CALL, Part, ShownRow, stretches
from hf_dataprep.core.wording import counted, size_in_words
from hf_dataprep.errors import DataprepError, printable
from hf_dataprep.inspection import summary
from hf_dataprep.inspection.entries import LEARNED, Entry
from hf_dataprep.inspection.figures import SampledRows, group_sources
from hf_dataprep.io.guard import PRIVATE_PAGE, check_file, own_report
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.publish.reports import Report
from hf_dataprep.selection.scans import WEIGHT_COLUMN

_MOST_BARS = 8
_ROW_CHARACTERS = 2400
_TURN_CHARACTERS = 700
_TOKEN_CHARACTERS = 8000
_TURNS_IN_VIEW = 4
_TURNS_FOLDED = 20  # on each side of those
_FENCE = re.compile(r"^[ \t]*```.*?(^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)
_LENGTHS = {
    "characters": "Characters in a row",
    "tokens_in_a_row": "Tokens in a row",
    "tokens_in_a_sequence": "Tokens in a sequence",
}


def check_page(file: PathOrUrl, overwrite: bool, inputs: Sequence[Location]) -> None:
    location = Location.parse(file)
    check_file(location, overwrite, inputs)
    if location.is_local:
        folders = list(map(Location.parse, Path(os.path.realpath(location.path)).parents))
    else:
        folders = [location.parent]
    for folder in folders:
        if own_report(folder):
            raise DataprepError(
                f"{file} would be inside {folder.public_name}, a job's folder, which may be published. "
                "The page holds private rows, so choose a place outside it."
            )


class Bar(NamedTuple):
    label: str
    share: float  # of the longest
    value: str


class Bars(NamedTuple):
    title: str
    bars: list[Bar]
    filter: str = ""  # that a click on a bar sets


class Histogram(NamedTuple):
    title: str
    edges: Sequence[float]
    counts: Sequence[float]
    caption: str
    inner_counts: Sequence[float] = ()  # a part of each count, such as the picks
    limit: float | None = None
    is_compressed: bool = False  # where a few rows beside very many must be seen

    def height(self, count: float) -> float:
        tallest = max(*self.counts, 1)
        return float(np.log1p(count) / np.log1p(tallest)) if self.is_compressed else count / tallest

    @property
    def limit_share(self) -> float:
        return float(np.interp(self.limit or 0, self.edges, np.linspace(0, 1, len(self.edges))))


class Span(NamedTuple):
    text: str
    is_marked: bool
    is_gap: bool
    is_code: bool


def render_page(report: Report, entries: Sequence[Entry], notes: Sequence[str], sampled: SampledRows | None) -> str:
    script = _environment().get_template("page.js.jinja").render()
    sources = [entry.row.source if entry.row else "" for entry in entries]
    groups = dict(zip(sources, group_sources(sources), strict=True))
    if sampled is not None and not sampled.are_ids:  # so that a bar and its rows have one name
        groups |= sampled.source_groups
    page = _environment().get_template("page.html.jinja")
    return PRIVATE_PAGE + page.render(
        report=report,
        notes=[*filter(None, [summary.sampling_note(report)]), *notes],
        tiles=list(_tiles(report)),
        plots=[*_plots_of_job(report["job"] or {}), *_plots_of_picks(sampled), *_plots_of_rows(report)],
        entries=entries,
        tabs=Counter(entry.tab for entry in entries),
        groups=groups,
        job_json=json.dumps(report["job"], indent=2, ensure_ascii=False, default=str) if not entries else "",
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(spans=_spans, in_view=_in_view, number=_number, LEARNED=LEARNED, FOLDED=_TURNS_FOLDED)
    environment.tests["histogram"] = lambda plot: isinstance(plot, Histogram)
    return environment


def _visible(value: object) -> object:
    """A control character is shown as its escape, so that none hides or reorders the text around it."""
    return printable(value.replace("\r\n", "\n")) if type(value) is str else value


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _tiles(report: Report) -> Iterator[tuple[str, str]]:
    """Each is a figure and its caption."""
    job = report["job"] or {}
    if "rows" not in report:
        yield f"{job.get('rows_in', 0):,}", "rows read"
        return
    yield summary.with_noun(report, "rows", {"pack": "pack", "select": "pick"}.get(str(job.get("command")), "row"))
    if job.get("command") in ("clean", "dedup"):
        counts = job.get("passages") or {"in": job["rows_in"], "out": job["rows_out"]}
        given = counted(counts["in"], "passage" if "passages" in job else "row")
        yield summary.percent(1 - counts["out"] / max(counts["in"], 1)), f"of {given} removed"
    if "fit" in job:
        yield summary.percent(job["fit"]["picks"] / max(job["rows_out"], 1)), "are more like the target"
    if unreadable := sum(report["unreadable_rows"].values()):
        yield summary.with_noun(report, "unreadable_rows", "unreadable row", unreadable)
    if "text_bytes" in report:
        yield summary.about(report, "text_bytes") + size_in_words(report["text_bytes"]), "of text"
    if report.get("tokens") is not None:
        yield summary.with_noun(report, "tokens", "token")
    elif "text_bytes" in report:
        guess = summary.roughly(report["text_bytes"] / summary.ROUGH_BYTES_IN_A_TOKEN)
        yield f"~{guess}", f"tokens, at {summary.ROUGH_BYTES_IN_A_TOKEN} bytes each"
    if "learned_tokens" in report:
        share = summary.percent(report["learned_tokens"] / max(report["tokens"], 1))
        yield summary.about(report, "tokens") + share, "of the tokens are learned"
    if "duplicates" in report and job.get("command") not in ("clean", "dedup"):
        caption = "duplicates" if report["sample"]["is_whole"] else "duplicates in the sample; the corpus may have more"
        yield summary.percent(sum(report["duplicates"].values()) / report["rows"]), caption


def _bars(title: str, totals: Mapping[str, int], values: Mapping[str, str], filter: str = "") -> Iterator[Bars]:
    ranked = Counter(totals).most_common(_MOST_BARS)
    if largest := max(totals.values(), default=0):
        yield Bars(title, [Bar(label, count / largest, values[label]) for label, count in ranked], filter)


def _shares(title: str, totals: Mapping[str, int], total: int, mark: str, filter: str = "") -> Iterator[Bars]:
    return _bars(title, totals, {name: summary.percent(count / total, mark) for name, count in totals.items()}, filter)


def _lengths(title: str, figures: Report, mark: str) -> Histogram:
    caption = f"Median {mark}{figures['median']:,}. Nine in ten have {mark}{figures['p5']:,} to {figures['p95']:,}."
    return Histogram(title, [*figures["edges"][:-1], figures["max"]], figures["counts"], caption)


def _plots_of_job(job: Report) -> Iterator[Bars | Histogram]:
    left_out = job["passages"]["left_out"] if "passages" in job else job.get("rows_left_out", {})
    title = "Removed" if job.get("command") in ("clean", "dedup") else "Left out"
    yield from _bars(title, left_out, {reason: f"{count:,}" for reason, count in left_out.items()}, "reason")
    for reason, limit in job.get("limits", {}).items():
        caption = f"Removed {limit['removed_if']} {limit['limit']:g}: {limit['figure']}. Log scale."
        counts = limit["counts"]["data"]
        if any(counts):
            yield Histogram(f"Limit: {reason}", limit["edges"], counts, caption, (), limit["limit"], is_compressed=True)
    if job.get("command") == "select":
        weights = job["weights"]
        plot = weights.get("plot") or weights["histogram"]
        caption = f"The picks, among all rows. The lowest weighs {weights['cut_off']:.4g}. Log scale."
        yield Histogram("Weights", plot["edges"], plot["eligible"], caption, plot["selected"], weights["cut_off"], True)


def _plots_of_picks(sampled: SampledRows | None) -> Iterator[Bars]:
    column = sampled.column(WEIGHT_COLUMN) if sampled else None
    if sampled is None or column is None:
        return
    by_source: dict[str, list[float]] = {}
    for source, weight in zip(sampled.sources, column.to_pylist(), strict=True):
        by_source.setdefault(source, []).append(weight)
    counts = {source: len(weights) for source, weights in by_source.items()}
    values = {
        source: f"{summary.percent(len(weights) / len(column))} · {np.median(weights):.3g}"
        for source, weights in by_source.items()
    }
    yield from _bars("Picks by source · median weight", counts, values, "source")


def _plots_of_rows(report: Report) -> Iterator[Bars | Histogram]:
    total = report.get("rows", 0)
    is_selection = (report["job"] or {}).get("command") == "select"
    for key, filter in {"sources": "source", "languages": "language", "kinds": ""}.items():
        if key not in report or (key == "sources" and is_selection):
            continue
        mark = summary.about(report, key)
        if key == "sources" and report.get("text_by_source"):
            yield from _shares("Text by source", report["text_by_source"], report["text_bytes"], mark, filter)
        else:
            of_all = total if "text_bytes" in report else sum(report[key].values())
            yield from _shares(key.capitalize(), report[key], of_all, mark, filter)
    for key, title in _LENGTHS.items():
        if key in report:
            yield _lengths(title, report[key], summary.about(report, key))
    for key, title in {"personal_data": "Rows with personal data", "unreadable_rows": "Unreadable rows"}.items():
        totals = report.get(key, {})
        values = {name: summary.stated_count(report, key, count) for name, count in totals.items()}
        yield from _bars(title, totals, values, "reason")
    if chats := report.get("chats"):
        mark = summary.about(report, "chats")
        yield _lengths("Turns in a chat", chats["turns"], mark)
        yield from _shares("Roles", chats["roles"], sum(chats["roles"].values()), mark)
        yield from _shares("Tool calls", chats["calls"], sum(chats["calls"].values()), mark)


def _in_view(row: ShownRow) -> tuple[int, int]:
    """The parts that are shown unfolded: the one that matters, with what led to it and what follows."""
    start = row.focus
    if start and row.parts[start - 1].role not in SETTING_ROLES:
        start -= 1
    return start, min(start + _TURNS_IN_VIEW, len(row.parts))


def _spans(part: Part, row: ShownRow) -> Iterator[Span]:
    is_code = row.kind == "code" or part.role in (TOOL_CALL, "tool")
    fences = [(0, len(part.text))] if is_code else [found.span() for found in _FENCE.finditer(part.text)]
    most = _TOKEN_CHARACTERS if row.kind == "tokens" else _TURN_CHARACTERS if part.role else _ROW_CHARACTERS
    for text, start, is_marked, is_gap in stretches(part, most):
        inner = sorted({edge for fence in fences for edge in fence if start < edge < start + len(text)})
        for first, end in pairwise([start, *inner, start + len(text)]):
            is_fenced = any(opening <= first < closing for opening, closing in fences)
            yield Span(text[first - start : end - start], is_marked, is_gap, is_fenced)
