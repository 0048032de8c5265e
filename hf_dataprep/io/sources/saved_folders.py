"""Folders that list their own files: our outputs, and what `datasets` writes with `save_to_disk`."""

import json
import logging
import posixpath
from collections.abc import Collection

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.ownership import REPORT_FILE, REPORT_FORMAT_VERSION, is_our_report

logger = logging.getLogger(__name__)


def _parse_object(content: bytes) -> dict[str, object]:
    """Empty for anything else, since a user's data may have the same name as a listing."""
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def check_listed_files(content: bytes, names: Collection[str], label: str) -> bool:
    """Whether a report.json is ours, as other tools write them too. If so, its rows must be among `names`."""
    report = _parse_object(content)
    if not is_our_report(report):
        return False
    version = report.get("format_version")
    if isinstance(version, int) and version > REPORT_FORMAT_VERSION:
        raise DataprepError(
            f"{label} has report format {version}; we read {REPORT_FORMAT_VERSION}. Upgrade hf_dataprep."
        )
    files = report.get("files")
    if not isinstance(files, list) or not isinstance(version, int):
        key = "files" if isinstance(version, int) else "format_version"
        raise DataprepError(f"{label}/{REPORT_FILE} is damaged: it has no valid {key!r}. Fetch or write it again.")
    _check_present([str(name) for name in files if str(name).startswith("data/")], names, label)
    return True


def _check_present(listed: list[str], names: Collection[str], label: str) -> None:
    for name in listed:
        if name not in names:
            raise DataprepError(f"{label} lacks {name}. Fetch it again, or name the files to read with a glob.")


def _prefixes_of(file_name: str, names: Collection[str]) -> list[str]:
    """The folders that hold a file of this name, each ending in a slash, or empty for the top."""
    return [name.removesuffix(file_name) for name in sorted(names) if f"/{name}".endswith(f"/{file_name}")]


def find_our_outputs(folder: Location, names: Collection[str]) -> list[str]:
    """The prefixes of the folders that our jobs wrote."""
    outputs = []
    for prefix in _prefixes_of(REPORT_FILE, names):
        inside = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        content = (folder / f"{prefix}{REPORT_FILE}").read_bytes()
        if check_listed_files(content, inside, f"{folder}/{prefix}".rstrip("/")):
            outputs.append(prefix)
    return outputs


def without_stale_arrow_files(folder: Location, names: list[str]) -> list[str]:
    """`save_to_disk` leaves an earlier save's files in place. Its state.json lists those that count."""
    present = set(names)
    stale: set[str] = set()
    for prefix in _prefixes_of("state.json", names):
        entries = _parse_object((folder / f"{prefix}state.json").read_bytes()).get("_data_files")
        if not isinstance(entries, list):
            continue
        listed = [f"{prefix}{entry.get('filename')}" for entry in entries if isinstance(entry, dict)]
        _check_present(listed, present, folder.label)
        beside = {name for name in names if name == prefix + posixpath.basename(name) and name.endswith(".arrow")}
        stale |= beside.difference(listed)
    unexpected = sorted(name for name in stale if not posixpath.basename(name).startswith("cache-"))
    if unexpected:
        logger.warning(
            "%s: not reading %d files that state.json does not list, such as %s.",
            folder,
            len(unexpected),
            unexpected[0],
        )
    return [name for name in names if name not in stale]


def saved_splits(folder: Location, names: Collection[str]) -> list[str]:
    """The splits of a saved `DatasetDict`, each of which is a folder. Any other folder has none."""
    if "dataset_dict.json" not in names:
        return []
    splits = _parse_object((folder / "dataset_dict.json").read_bytes()).get("splits")
    return [str(split) for split in splits] if isinstance(splits, list) else []
