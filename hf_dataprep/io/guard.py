"""Which files of a folder are ours, and the one guard that refuses a destination that would cost the user anything.

Only files that our report lists are ever deleted. Commands call the guard before they work, as the writer does.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location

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

# A page of `inspect` starts so. It holds private rows, so no push sends one and no job reads one as a document.
PRIVATE_PAGE = '<!doctype html><meta name="generator" content="hf-dataprep inspect">'


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", newline="\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # in UTF-8 or UTF-16, with or without a mark
    except (ValueError, RecursionError) as error:
        raise DataprepError(f"{path} is damaged: {error}. Fetch or write it again.") from None
    if not isinstance(content, dict):
        raise DataprepError(f"{path} is damaged: it holds no JSON object. Fetch or write it again.")
    return content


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


def check_folder(folder: Location, overwrite: bool, inputs: Sequence[Location] = ()) -> None:
    """`inputs` are the files that a job reads, and the folders that were named as its sources."""
    _check_plain(folder)
    is_file = folder.is_file()
    names = folder.names()
    if is_file or names:
        _check_inputs_survive(folder, inputs)
    if folder.is_local:
        _check_local_folder(folder)
    elif "/" not in folder.path.strip("/"):
        raise DataprepError(f"{folder} is a whole bucket. Name a folder in it.")
    if is_file:
        raise DataprepError(f"{folder} is a file, so it cannot be a folder. Choose another name.")
    is_unfinished = UNFINISHED in names and not folder.is_local
    if names and not overwrite and not is_unfinished:
        raise DataprepError(f"{folder} already exists. Choose another folder, or replace it with `overwrite=True`.")


def check_file(file: Location, overwrite: bool, inputs: Sequence[Location] = ()) -> None:
    _check_plain(file)
    if first_held(file, inputs):
        raise DataprepError(f"Writing {file} would replace an input. Choose another name.")
    exists = os.path.exists(file.path) if file.is_local else file.is_file()
    if exists and not (overwrite and file.is_file()):
        raise DataprepError(f"{file} already exists. Choose another name, or replace a file with `overwrite=True`.")
    if file.is_local:
        _check_writable(file)


def overlap(first: Location, second: Location) -> bool:
    """Whether two locations are one, or one is inside the other."""
    return bool(first_held(first, [second]) or first_held(second, [first]))


def first_held(outer: Location, locations: Iterable[Location]) -> Location | None:
    """The first of `locations` that is `outer`, or lies inside it, or is read out of an archive that does."""
    real_outer = os.path.realpath(outer.path)
    outer_identity = _identity(outer.path) if outer.is_local else None

    @cache  # thousands of inputs may share a folder
    def holds_path(path: str) -> bool:
        if outer_identity is None:
            return Path(os.path.realpath(path)).is_relative_to(real_outer)
        # Asking the disk also sees through another letter case and another mount.
        folders = {*_with_parents(path), *_with_parents(os.path.realpath(path))}
        return outer_identity in map(_identity, folders)

    def holds(inner: Location) -> bool:
        if inner.container is not None and holds(inner.container):
            return True
        if not (outer.is_local and inner.is_local):
            same_store = type(outer.filesystem) is type(inner.filesystem)
            return same_store and f"{inner.path}/".startswith(f"{outer.path}/")
        if holds_path(os.path.dirname(inner.path)):
            return True
        if os.path.islink(inner.path) or outer_identity is None:
            return holds_path(inner.path)
        return _identity(inner.path) == outer_identity

    return next(filter(holds, locations), None)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not status.st_ino:  # some of Windows' network drives number no files
        return None
    return status.st_dev, status.st_ino


def _with_parents(path: str) -> Iterator[str]:
    yield path
    yield from map(str, Path(path).parents)


def _check_plain(destination: Location) -> None:
    if destination.container is not None:
        raise DataprepError(f"{destination} is a chained URL, which cannot be written. Name the storage itself.")
    if destination.is_in_hub_repository:
        raise DataprepError(
            f"{destination} is a Hub repository, which takes whole commits. Save to a folder and `push` that, or "
            "give a command `push_to`."
        )
    if destination.url.startswith(("http://", "https://")):
        raise DataprepError(f"{destination} is a web address, which cannot be written. Name a folder or a bucket.")


def _check_inputs_survive(folder: Location, inputs: Sequence[Location]) -> None:
    if held := first_held(folder, inputs):
        raise DataprepError(f"Writing {folder} would replace the input {held}. Choose another folder.")
    # Inside a folder that is a source, even the files that this job passes over, such as a test split, are input.
    if folder.files() == own_files(folder):
        return
    for source in inputs:
        outer = source.container or source
        is_folder = os.path.isdir(outer.path) if outer.is_local else True
        if is_folder and first_held(outer, [folder]):
            raise DataprepError(f"Writing {folder} would replace the input's files in it. Choose another folder.")


def _check_local_folder(folder: Location) -> None:
    if first_held(folder, [Location.parse(Path.cwd()), Location.parse(Path.home())]):
        raise DataprepError(f"{folder} holds the working or home folder, so it cannot be replaced. Name a new folder.")
    _check_writable(folder)


def _check_writable(destination: Location) -> None:
    """It is written beside its final name and then renamed, so it is the folder above that must be writable."""
    parents = Path(os.path.realpath(destination.path)).parents
    existing = next(parent for parent in parents if parent.exists())
    if not existing.is_dir():
        raise DataprepError(f"{existing} is a file, so {destination} cannot be inside it. Choose another name.")
    if not os.access(existing, os.W_OK):
        raise DataprepError(f"{destination} cannot be written: {existing} is read-only. Choose another folder.")
