"""How a folder shows that it is ours, and which of its files we wrote. Those are the only ones that we delete."""

import json
from collections.abc import Mapping

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.location import Location

REPORT_FILE = "report.json"
REPORT_FORMAT_VERSION = 1
_REPORT_KEYS = {
    "format_version": int,
    "command": str,
    "options": dict,
    "inputs": list,
    "rows_left_out": dict,
    "files": list,
}

# Object storage cannot rename a folder, so one that is being written holds this file, which lists what will be in it.
UNFINISHED = "UNFINISHED"


def is_our_report(content: object) -> bool:
    """Other tools write a report.json too."""
    return isinstance(content, dict) and {"package_version", "rows_left_out"} <= content.keys()


def check_report(report: Mapping[str, object], folder: str) -> None:
    version = report.get("format_version")
    if isinstance(version, int) and version != REPORT_FORMAT_VERSION:
        raise DataprepError(
            f"{folder} has report format {version}; we read {REPORT_FORMAT_VERSION}. Upgrade hf_dataprep."
        )
    for key, kind in _REPORT_KEYS.items():
        if not isinstance(report.get(key), kind):
            raise DataprepError(f"{folder}/{REPORT_FILE} is damaged: it has no valid {key!r}. Fetch or write it again.")


def own_files(folder: Location) -> set[str]:
    """The files in `folder` that its report lists, or its mark of being unfinished."""
    present = folder.files()
    listed = set()
    if REPORT_FILE in present:
        report = _read_object(folder / REPORT_FILE)
        if is_our_report(report):
            listed |= {REPORT_FILE, *_listed_files(report)}
    if UNFINISHED in present and not folder.is_local:
        listed |= {UNFINISHED, *_listed_files(_read_object(folder / UNFINISHED))}
    return listed & present


def _read_object(file: Location) -> dict[str, object]:
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError, OSError):
        return {}
    return content if isinstance(content, dict) else {}


def _listed_files(content: dict[str, object]) -> list[str]:
    files = content.get("files")
    return [str(name) for name in files] if isinstance(files, list) else []
