"""How a folder shows that it is ours, and which of its files we wrote. Those are the only ones that we delete."""

import json
from collections.abc import Mapping

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.location import Location

CARD_FILE = "README.md"
REPORT_FILE = "report.json"
REPORT_FORMAT_VERSION = 2  # in version 1, a report and its card name and quote inputs that the folder does not hold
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
    if isinstance(version, int) and not 1 <= version <= REPORT_FORMAT_VERSION:
        raise DataprepError(
            f"{folder} has report format {version}; we read up to {REPORT_FORMAT_VERSION}. Upgrade hf_dataprep."
        )
    for key, kind in _REPORT_KEYS.items():
        if not isinstance(report.get(key), kind):
            raise DataprepError(f"{folder}/{REPORT_FILE} is damaged: it has no valid {key!r}. Fetch or write it again.")


def is_empty_dataset(report: Mapping[str, object]) -> bool:
    """A model's report may count no rows either."""
    return report.get("rows_out") == 0 and any(name.startswith("data/") for name in _listed_files(report))


def own_report(folder: Location) -> dict[str, object]:
    """Empty if the folder has none of ours."""
    report = _read_object(folder / REPORT_FILE)
    return report if is_our_report(report) else {}


def own_files(folder: Location) -> set[str]:
    """The files in `folder` that its report lists, or its mark of being unfinished."""
    present = folder.files()
    listed = set()
    if REPORT_FILE in present and (report := own_report(folder)):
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


def _listed_files(content: Mapping[str, object]) -> list[str]:
    files = content.get("files")
    return [str(name) for name in files] if isinstance(files, list) else []
