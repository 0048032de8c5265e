"""Which of a folder's files we wrote. Those are the only ones that we ever delete."""

import json

from hf_dataprep.io.storage.location import Location

REPORT_FILE = "report.json"

# Object storage cannot rename a folder, so one that is being written holds this file, which lists what will be in it.
UNFINISHED = "UNFINISHED"


def is_our_report(content: object) -> bool:
    """Other tools write a report.json too."""
    return isinstance(content, dict) and {"package_version", "rows_left_out"} <= content.keys()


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
