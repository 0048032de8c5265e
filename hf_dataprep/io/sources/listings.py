"""Which of the files in a folder, or of a glob's matches, hold its rows. Names have slashes between their parts."""

import logging
import re
from collections.abc import Collection

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.names import FORMATS, PROSE_FORMATS, describe_foreign_name, format_of
from hf_dataprep.io.sources.files import NAME_THE_FORMAT
from hf_dataprep.io.sources.saved_folders import find_our_outputs, saved_splits, without_stale_arrow_files
from hf_dataprep.io.sources.source import Source
from hf_dataprep.io.sources.splits import held_out_among, of_split
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.ownership import UNFINISHED

logger = logging.getLogger(__name__)

_METADATA = re.compile(r"dataset_(infos?|dict)\.json|_SUCCESS", re.IGNORECASE)
_NOTICE = re.compile(r"(README|LICEN[CS]E)(\.(md|txt|rst))?", re.IGNORECASE)
_SAVED_DATASET_METADATA = re.compile(r"state\.json|cache-.*\.arrow")
_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/|__pycache__/)")  # ~$ starts Excel's lock files
_SET_ASIDE = re.compile(r"(^|/)(__|_temporary/)")  # the last holds Spark's and Hadoop's unfinished attempts
_FOLDERS_BEFORE_A_WILDCARD = re.compile(r"[^*?[]*/")

# Beside tables these are usually notes about them, or the same rows again.
_SECONDARY_FORMATS = ("document", "excel")
_PRIMARY_FORMATS = set(FORMATS).difference(_SECONDARY_FORMATS)
_TABLE_FORMATS = _PRIMARY_FORMATS - {"text"}


def warn_of_passing_over(label: str, names: Collection[str], why: str) -> None:
    if names:
        logger.warning("%s: not reading %d files %s, such as %s.", label, len(names), why, min(names))


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _is_metadata(path: str, present: Collection[str]) -> bool:
    name = _base_name(path)
    if name == "report.json":
        return f"{path.removesuffix(name)}README.md" in present
    if _SAVED_DATASET_METADATA.fullmatch(name):
        return f"{path.removesuffix(name)}dataset_info.json" in present
    return bool(_METADATA.fullmatch(name))


def _of_readable_formats(names: list[str], label: str, source: Source) -> list[str]:
    formats = {name: format_of(name) for name in names}
    tables = [name for name, format in formats.items() if format in _TABLE_FORMATS]
    if source.format in PROSE_FORMATS and 2 * len(tables) > len(names):
        raise DataprepError(
            f'{label} holds tables, such as {tables[0]}, which `Source(format="{source.format}")` would read as prose. '
            "Name its files with their extension, as in '*.jsonl'."
        )
    if source.format:
        return names
    return [name for name, format in formats.items() if format and not (tables and format in _SECONDARY_FORMATS)]


def _no_data_files(label: str, names: list[str]) -> DataprepError:
    for name in names:
        foreign = describe_foreign_name(name)
        if foreign:
            return DataprepError(f"{label} holds no data files. {name} is {foreign}.")
    return DataprepError(f"{label} holds no data files whose names tell their format. {NAME_THE_FORMAT}")


def data_files(names: Collection[str], label: str, source: Source) -> list[str]:
    """In name order. Files that might hold data and are not read are named in a warning."""
    present = set(names)
    notices = {name for name in names if _NOTICE.fullmatch(_base_name(name))}
    candidates = [name for name in sorted(present - notices) if not _is_metadata(name, present)]
    found = _of_readable_formats(candidates, label, source)
    if not found:
        raise _no_data_files(label, candidates)
    others = set(candidates).difference(found)
    unknown = {name for name in others if not format_of(name)}
    warn_of_passing_over(label, unknown, "of unknown format")
    warn_of_passing_over(label, others - unknown, "of another kind than the data beside them")
    if notices:
        formats_read = {format_of(name) for name in found}
        like_data = [name for name in notices if format_of(name) == "text" or format_of(name) in formats_read]
        warn_of_passing_over(label, like_data, "named as a readme or a licence")
    return found


def glob_files(names: Collection[str], pattern: str, label: str, source: Source) -> list[str]:
    """A glob gives the data that it matches, except unfinished and held-out files that it does not ask for."""
    unfinished = set()
    if "_temporary" not in pattern:
        unfinished = {name for name in names if "/_temporary/" in f"/{name}"}
    warn_of_passing_over(label, unfinished, "in a _temporary folder")
    return matches_of_split(data_files(set(names) - unfinished, label, source), pattern, label, source)


def matches_of_split(names: list[str], pattern: str, label: str, source: Source) -> list[str]:
    """Of a glob's files or folders. The folders that the pattern starts with say nothing of a split."""
    start = _FOLDERS_BEFORE_A_WILDCARD.match(pattern)
    prefix = start[0] if start else ""
    if not source.split and held_out_among([pattern.removeprefix(prefix)]):
        return names
    by_relative_name = {name.removeprefix(prefix): name for name in names}
    return [by_relative_name[name] for name in of_split(list(by_relative_name), label, source.split)]


def _without_earlier_outputs(folder: Location, names: list[str]) -> list[str]:
    """In a folder that we wrote, only `data/` holds rows. One among other data is an earlier run's, and no input."""
    outputs = tuple(find_our_outputs(folder, names))
    if not outputs:
        return names
    loose = [name for name in names if not name.startswith(outputs)]
    like_data = (name for name in loose if format_of(name) in _PRIMARY_FORMATS)
    has_other_data = any(
        not _NOTICE.fullmatch(_base_name(name)) and not _is_metadata(name, loose) for name in like_data
    )
    if has_other_data:
        logger.warning("%s: not reading %s, which is an earlier job's output.", folder, outputs[0])
        return loose
    data_folders = tuple(f"{output}data/" for output in outputs)
    return loose + [name for name in names if name.startswith(data_folders)]


def folder_files(folder: Location, names: Collection[str], source: Source) -> list[str]:
    """`names` are those of all its files, relative to it."""
    label = folder.label
    if UNFINISHED in names:
        raise DataprepError(f"{label} was not finished. Run the job that writes it again.")
    visible = [name for name in names if not _HIDDEN.search(name)]
    set_aside = {name for name in visible if _SET_ASIDE.search(name)}
    like_data = [name for name in set_aside if source.format or format_of(name)]
    warn_of_passing_over(label, like_data, "under names that start with __ or _temporary")
    kept = [name for name in visible if name not in set_aside]
    kept = without_stale_arrow_files(folder, _without_earlier_outputs(folder, kept))
    found = data_files(kept, label, source)
    return of_split(found, label, source.split, saved_splits(folder, names))
