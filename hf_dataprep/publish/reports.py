"""`report.json`: what a job read, what it wrote, and what it left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.names import extension_of
from hf_dataprep.io.guard import REPORT_FILE, REPORT_FORMAT_VERSION, check_report, read_json
from hf_dataprep.io.location import without_secrets
from hf_dataprep.version import __version__

if TYPE_CHECKING:
    import numpy as np

# Parsed JSON. The keys that every report has are below, and each job adds its own.
Report: TypeAlias = dict[str, Any]

_MOST_FOLDERS_IN_A_SUMMARY = 5
_MOST_EXTENSIONS_IN_A_SUMMARY = 6


class _Ledger(Protocol):
    num_rows: int
    left_out: Counter[str]
    flagged: Counter[str]
    skipped: list[Any]


class _Scanned(Protocol):
    """A corpus after a scan. It lies in a higher layer."""

    @property
    def ledger(self) -> _Ledger: ...

    def describe(self) -> Sequence[Mapping[str, Any]]: ...


def make_report(
    command: str,
    *,
    options: Mapping[str, object],
    inputs: Sequence[Mapping[str, object]],
    rows_in: int,
    rows_out: int,
    left_out: Mapping[str, int],
    skipped: Sequence[Mapping[str, object]],
    flagged: Mapping[str, int] | None = None,
    sections: Mapping[str, object] | None = None,
) -> Report:
    """It holds no times and no worker counts, so that the same job always writes the same bytes."""
    if rows_in != rows_out + sum(left_out.values()):
        raise RuntimeError(f"Rows are unaccounted for: {rows_in} in, {rows_out} out, left out {dict(left_out)}.")
    return {
        "format_version": REPORT_FORMAT_VERSION,
        "package_version": __version__,
        "command": command,
        "options": dict(options),
        "inputs": list(inputs),
        "rows_in": rows_in,
        "rows_out": rows_out,
        "rows_left_out": {reason: count for reason, count in sorted(left_out.items()) if count},
        "rows_flagged": dict(sorted((flagged or {}).items())),
        "skipped_rows": [_fit_to_publish(row) for row in skipped],
        **(sections or {}),
    }


def _fit_to_publish(row: Mapping[str, object]) -> dict[str, object]:
    """A skipped row's detail may quote a path or a URL."""
    return {**row, "detail": without_secrets(str(row["detail"]))} if row.get("detail") else dict(row)


def corpus_report(
    command: str,
    corpus: _Scanned,
    *,
    options: Mapping[str, object],
    also_left_out: Mapping[str, int] | None = None,
    other_inputs: Sequence[Mapping[str, object]] = (),
    rows_out: int | None = None,
    rows_held: "np.ndarray | None" = None,
    sections: Mapping[str, object] | None = None,
) -> Report:
    """The report of a job on one corpus, from the ledger of its last scan.

    `also_left_out` counts the rows that the job itself dropped after that scan. A job that writes rows gives
    `rows_out`, counted from what it wrote, so that the sum is checked, and `rows_held`, their numbers.
    """
    ledger = corpus.ledger
    left_out = ledger.left_out.copy()
    left_out.update(also_left_out)
    return make_report(
        command,
        options=options,
        inputs=[*describe_inputs(corpus, rows_held), *other_inputs],
        rows_in=ledger.num_rows,
        rows_out=ledger.num_rows - left_out.total() if rows_out is None else rows_out,
        left_out=left_out,
        skipped=ledger.skipped,
        flagged=ledger.flagged,
        sections=sections,
    )


def describe_inputs(corpus: _Scanned, rows_held: "np.ndarray | None" = None) -> list[dict[str, object]]:
    """A saved report names only the inputs that have some of `rows_held`, the numbers of the rows in the result."""
    if rows_held is None:
        return [dict(entry) for entry in corpus.describe()]
    import numpy as np

    is_held = np.zeros(corpus.ledger.num_rows, bool)
    is_held[rows_held] = True
    return [
        {**entry, "rows_held": int(is_held[entry["first_row"] :][: entry["rows"]].sum())} for entry in corpus.describe()
    ]


def bare_report(options: Mapping[str, object], sections: Mapping[str, object]) -> Report:
    """For an artifact that was made or changed in Python, outside any job."""
    return make_report(
        "push", options=options, inputs=[], rows_in=0, rows_out=0, left_out={}, skipped=[], sections=sections
    )


def read_report(folder: Path) -> Report:
    if not (folder / REPORT_FILE).is_file():
        raise DataprepError(f"{folder} has no {REPORT_FILE}, so it is not a finished output folder. Check the path.")
    report = read_json(folder / REPORT_FILE)
    check_report(report, str(folder))
    return report


def stated_origin(artifact: object, digest: str) -> Report | None:
    """The report of the job that made a model or a tokenizer, if the artifact is still as that job left it."""
    report = getattr(artifact, "origin_report", None)
    folder = getattr(artifact, "name_or_path", None)
    if report is None and folder and Path(folder, REPORT_FILE).is_file():
        report = read_report(Path(folder))
    if report and report.get("content_digest") == digest:
        return dict(report)
    return None


def folders_of(report: Report) -> list[Report]:
    """How each folder or archive was read, which the entry of its first input records."""
    return [entry["folder"] for entry in report.get("inputs", ()) if isinstance(entry, dict) and "folder" in entry]


def summarize_folders(report: Report, points_to_inspect: bool = True) -> list[str]:
    folders = folders_of(report)
    lines = []
    for folder in folders[:_MOST_FOLDERS_IN_A_SUMMARY]:
        lines.append(f"Read {folder['name']} as {folder['read_as']}: {_count_files(folder['files_read'])}")
        if folder["passed_over"]:
            names = folder.get("passed_over_files", {})  # a saved report has none
            hint = ". `inspect` on this source names them" if names and points_to_inspect else ""
            lines.append(f"  passed over: {_count_files(folder['passed_over'])}{hint}")
            if unknown := names.get("unknown format"):
                lines.append(f"  of unknown format: {_count_extensions(unknown)}")
    if len(folders) > _MOST_FOLDERS_IN_A_SUMMARY:
        others = counted(len(folders) - _MOST_FOLDERS_IN_A_SUMMARY, "more was", "more were")
        lines.append(f"The report says how {others} read.")
    return lines


def _count_files(files_by_kind: Mapping[str, int]) -> str:
    """Such as "12 files (9 code, 3 html)"."""
    counts = Counter(files_by_kind)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.most_common())
    return f"{counted(counts.total(), 'file')} ({kinds})"


def _count_extensions(names: Sequence[str]) -> str:
    """Such as "7 .odt, 2 with no extension"."""
    counts = Counter(map(extension_of, names)).most_common()
    listed = [f"{count:,} .{extension}" if extension else f"{count:,} with no extension" for extension, count in counts]
    return ", ".join(listed[:_MOST_EXTENSIONS_IN_A_SUMMARY]) + (", …" if listed[_MOST_EXTENSIONS_IN_A_SUMMARY:] else "")


def summarize_rows(report: Report) -> str:
    lines = summarize_folders(report)
    lines += [f"{counted(report['rows_in'], 'row')} in, {report['rows_out']:,} out"]
    lines += [f"  {count:,} left out: {reason}" for reason, count in report["rows_left_out"].items()]
    for note, count in report.get("rows_flagged", {}).items():
        if note not in report["rows_left_out"]:
            lines.append(f"  {count:,} flagged: {note}")
    if passages := report.get("passages"):
        lines.append(f"{counted(passages['in'], 'passage')} in, {passages['out']:,} out")
        lines += [f"  {count:,} left out: {reason}" for reason, count in passages["left_out"].items()]
    return "\n".join(lines)
