"""`report.json`: what a job read, what it wrote, and what it left out."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hf_dataprep.errors import DataprepError
from hf_dataprep.version import __version__

Report = dict[str, Any]
REPORT_FILE = "report.json"
FORMAT_VERSION = 1
_KEYS = {"format_version": int, "command": str, "options": dict, "inputs": list, "rows_left_out": dict, "files": list}


def make_report(
    command: str,
    *,
    options: Mapping[str, Any],
    inputs: list[dict[str, Any]],
    rows_in: int,
    rows_out: int,
    left_out: Mapping[str, int],
    skipped: list[dict[str, Any]],
    **sections: Any,
) -> Report:
    """Holds no times and no worker counts, so that the same job always writes the same bytes."""
    if rows_in != rows_out + sum(left_out.values()):
        raise RuntimeError(f"Rows are unaccounted for: {rows_in} in, {rows_out} out, left out {dict(left_out)}.")
    return {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "command": command,
        "options": dict(options),
        "inputs": inputs,
        "rows_in": rows_in,
        "rows_out": rows_out,
        "rows_left_out": {reason: count for reason, count in sorted(left_out.items()) if count},
        "skipped_rows": [
            row | {"detail": without_secrets(row["detail"])} if row.get("detail") else row for row in skipped
        ],
        **sections,
    }


def without_secrets(message: str) -> str:
    """A message fit to publish: URLs lose their passwords and queries, and absolute paths their folders."""
    message = re.sub(r"(?<=://)[^/\s]*@|(?<=\w)\?\w+=[^\s'\"]*", "", message.replace("file://", ""))
    return re.sub(r"""(?<![\w:/.<])(?:/|~/|[A-Z]:\\)(?:[^/\\'"\n]*[/\\])+""", "", message)


def read_report(folder: Path) -> Report:
    if not (folder / REPORT_FILE).is_file():
        raise DataprepError(f"{folder} has no {REPORT_FILE}, so it is not a finished output folder. Check the path.")
    report = read_json(folder / REPORT_FILE)
    _check(report, str(folder))
    return report


def _check(report: Report, label: str) -> None:
    if (version := report.get("format_version")) != FORMAT_VERSION and isinstance(version, int):
        raise DataprepError(f"{label} has report format {version}; we read {FORMAT_VERSION}. Upgrade hf_dataprep.")
    for key, kind in _KEYS.items():
        if not isinstance(report.get(key), kind):
            raise DataprepError(f"{label}/{REPORT_FILE} is damaged: it has no valid {key!r}. Fetch or write it again.")


def check_shards(content: bytes, names: Collection[str], label: str) -> bool:
    """Whether a report.json among the inputs is ours, as other tools write them too. If so, its rows must be there."""
    try:
        report = json.loads(content)
    except (ValueError, RecursionError):
        return False
    if not (isinstance(report, dict) and {"package_version", "rows_left_out"} <= report.keys()):
        return False
    _check(report, label)
    if missing := [name for name in map(str, report["files"]) if name.startswith("data/") and name not in names]:
        raise DataprepError(f"{label} lacks {missing[0]}. Fetch it again, or name the files to read with a glob.")
    return True


def stated_origin(artifact: Any, digest: str) -> Report | None:
    """The report of the job that made a model or a tokenizer, if the artifact is still as that job left it."""
    report, folder = getattr(artifact, "origin_report", None), Path(getattr(artifact, "name_or_path", None) or "absent")
    if report is None and (folder / REPORT_FILE).is_file():
        report = read_report(folder)
    return dict(report) if report and report.get("content_digest") == digest else None


def bare_report(options: Mapping[str, Any], **sections: Any) -> Report:
    """For an artifact that was made or changed in Python, outside any job."""
    return make_report("push", options=options, inputs=[], rows_in=0, rows_out=0, left_out={}, skipped=[], **sections)


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # in UTF-8 or UTF-16, with or without a mark
    except (ValueError, RecursionError) as error:
        raise DataprepError(f"{path} is damaged: {error}. Fetch or write it again.") from None
    if not isinstance(content, dict):
        raise DataprepError(f"{path} is damaged: it holds no JSON object. Fetch or write it again.")
    return content


def summarize_rows(report: Report) -> str:
    left_out = "".join(f"\n  {count:,} left out: {reason}" for reason, count in report["rows_left_out"].items())
    return f"{report['rows_in']:,} rows in, {report['rows_out']:,} out{left_out}"
