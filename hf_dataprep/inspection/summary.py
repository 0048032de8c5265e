"""An inspection's report in words, for the terminal and for the top of the page."""

from collections.abc import Iterator, Mapping

from hf_dataprep.core.wording import counted, size_in_words
from hf_dataprep.publish.reports import Report

ROUGH_BYTES_IN_A_TOKEN = 4
_MOST_LISTED = 6
_MOST_FILES_NAMED = 3
_MOST_UNKNOWN_FILES_NAMED = 25  # any of these may be a document
_LABEL_WIDTH = 15


def percent(share: float, mark: str = "") -> str:
    """Neither a few nor nearly all are rounded to none or all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return mark + (f"{min(share, 0.999):.1%}" if 0 < share < 0.095 or 0.995 <= share < 1 else f"{share:.0%}")


def roughly(count: float) -> str:
    """To three figures, since more would claim what a sample cannot know."""
    return f"{float(f'{count:.3g}'):,.0f}"


def stated_count(report: Report, key: str, count: int | None = None) -> str:
    """The report's count under `key`, or another that is as certain as that one."""
    count = report[key] if count is None else count
    return f"~{roughly(count)}" if key in report["estimated"] else f"{count:,}"


def with_noun(report: Report, key: str, noun: str, count: int | None = None) -> tuple[str, str]:
    """A `stated_count`, and the noun that follows it."""
    count = report[key] if count is None else count
    return stated_count(report, key, count), noun if count == 1 else f"{noun}s"


def about(report: Report, key: str) -> str:
    return "~" if key in report["estimated"] else ""


def sampling_note(report: Report) -> str | None:
    sample = report.get("sample")
    if sample is None or sample["is_whole"]:
        return None
    where = "its start alone, which is all that the totals count" if sample["is_only_a_start"] else "all of its length"
    return f"Sampled {counted(sample['rows'], 'row')} from {where}. ~ marks an estimate."


def summarize(report: Report, job_summary: str | None) -> str:
    lines = [report["name"], *filter(None, [sampling_note(report)])]
    figures = [*_figures(report)] if "rows" in report else []
    if report["passed_over"]:
        figures.append(("Passed over", "\n".join(_passed_over(report["passed_over"]))))
    if job_summary:
        first, *others = job_summary.splitlines()
        figures.insert(0, ("Made by", "\n".join([f"{report['job']['command']}: {first}", *others])))
    for label, text in figures:
        lines.append(f"  {label:<{_LABEL_WIDTH}}" + text.replace("\n", "\n  " + " " * _LABEL_WIDTH))
    return "\n".join(lines)


def _figures(report: Report) -> Iterator[tuple[str, str]]:
    yield "Rows", stated_count(report, "rows")
    if report["unreadable_rows"]:
        yield "Unreadable", _counts(report, "unreadable_rows")
    if "text_bytes" in report:
        yield "Text", about(report, "text_bytes") + size_in_words(report["text_bytes"])
    if "tokens" in report:
        yield "Tokens", _tokens(report)
    for key in ("characters", "tokens_in_a_row", "tokens_in_a_sequence"):
        if key in report:
            unit = "characters in a row" if key == "characters" else key.replace("_", " ")
            yield "Lengths", _spread(report[key], about(report, key), unit)
    for key in ("languages", "kinds", "sources"):
        if key == "sources" and report.get("text_by_source"):
            shares = _shares(report["text_by_source"], report["text_bytes"], about(report, key), " of the text")
            yield "Sources", shares
        elif report.get(key):
            total = report["rows"] if "text_bytes" in report else sum(report[key].values())
            yield key.capitalize(), _shares(report[key], total, about(report, key))
    if "duplicates" in report:
        yield "Duplicates", _duplicates(report)
        if report["doubtful"]:
            share = percent(report["doubtful"] / report["rows"], about(report, "doubtful"))
            yield "Doubtful", f"{share} of the rows have a high junk score"
        none = "none found" if report["sample"]["is_whole"] else "none found in the sample"
        yield "Personal data", _counts(report, "personal_data") or none
    if chats := report.get("chats"):
        yield "Turns", _spread(chats["turns"], about(report, "chats"), "in a chat")
        yield "Roles", _shares(chats["roles"], sum(chats["roles"].values()), about(report, "chats"))
        yield "Tools", _tools(report)


def _passed_over(by_reason: Mapping[str, list[str]]) -> Iterator[str]:
    for reason, names in by_reason.items():
        most = _MOST_UNKNOWN_FILES_NAMED if reason == "unknown format" else _MOST_FILES_NAMED
        yield f"{reason}:"
        yield from (f"  {' '.join(name.splitlines())}" for name in names[:most])
        if len(names) > most:
            yield f"  and {len(names) - most:,} more, which the HTML page lists"


def _tokens(report: Report) -> str:
    if report["tokens"] is None:
        guess = roughly(report["text_bytes"] / ROUGH_BYTES_IN_A_TOKEN)
        return f"~{guess}, at {ROUGH_BYTES_IN_A_TOKEN} bytes each. `tokenizer` counts them"
    if "learned_tokens" not in report:
        return stated_count(report, "tokens")
    share = percent(report["learned_tokens"] / max(report["tokens"], 1))
    return f"{stated_count(report, 'tokens')}, of which {about(report, 'tokens')}{share} are learned"


def _spread(figures: Report, mark: str, unit: str) -> str:
    longest = "the sample's most" if mark else "at most"
    return (
        f"median {mark}{figures['median']:,} {unit}; nine in ten have {mark}{figures['p5']:,} to {figures['p95']:,}; "
        f"{longest} {figures['max']:,}"
    )


def _shares(totals: Mapping[str, int], total: int, mark: str, of_what: str = "") -> str:
    listed = [f"{_one_line(name)} {percent(count / total, mark)}" for name, count in totals.items()]
    listed[:1] = [first + of_what for first in listed[:1]]
    return ", ".join(listed[:_MOST_LISTED]) + (", …" if len(listed) > _MOST_LISTED else "")


def _one_line(name: str) -> str:
    words = " ".join(name.split())
    return words if len(words) <= 60 else f"{words[:20]}…{words[-39:]}"


def _counts(report: Report, key: str) -> str:
    totals = report[key].items()
    return ", ".join(f"{name} ({' '.join(with_noun(report, key, 'row', rows))})" for name, rows in totals)


def _duplicates(report: Report) -> str:
    exact, near = (percent(count / report["rows"]) for count in report["duplicates"].values())
    text = f"{exact} exact, {near} near" if any(report["duplicates"].values()) else "none"
    if report["sample"]["is_whole"]:
        return text
    return f"{text} in the sample. The corpus may have far more: a copy shows only if its original was drawn too"


def _tools(report: Report) -> str:
    chats, mark = report["chats"], about(report, "chats")
    if not chats["rows_with_tools"] and not chats["calls"]:
        return "none"
    listing, calling = (percent(chats[key] / chats["rows"]) for key in ("rows_with_tools", "rows_with_calls"))
    text = f"{mark}{listing} of chats list some, and {mark}{calling} call one"
    return f"{text}\n{_shares(chats['calls'], sum(chats['calls'].values()), mark)}" if chats["calls"] else text
