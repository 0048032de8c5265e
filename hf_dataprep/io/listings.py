"""Which files of a folder of data, or of a glob's matches, hold its rows. Names have slashes on every system."""

import json
import logging
import posixpath
import re
from collections.abc import Collection, Sequence, Set

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.formats.names import describe_foreign_name, extension_of, names_held_out_split, words_of_name
from hf_dataprep.io.formats.table import FORMATS, NAME_THE_FORMAT, PROSE_FORMATS, SECONDARY_FORMATS, format_of
from hf_dataprep.io.guard import REPORT_FILE, REPORT_FORMAT_VERSION, is_our_report
from hf_dataprep.io.source import EVERY_SPLIT, Source
from hf_dataprep.io.trees import Tree, base_name

logger = logging.getLogger(__name__)


_TRAIN_WORDS = {"train", "training"}
_FILLER_WORDS = {"set", "data", "dataset", "split", "part", "shard", "of", "zip", "tar", "tgz", "gz", "bz", "xz", "zst"}

_METADATA = re.compile(r"dataset_(infos?|dict)\.json|_SUCCESS", re.IGNORECASE)
_NOTICE = re.compile(r"(README|LICEN[CS]E)(\.(md|txt|rst))?", re.IGNORECASE)
_SAVED_DATASET_METADATA = re.compile(r"state\.json|cache-.*\.arrow")
_SET_ASIDE = re.compile(r"(^|/)(__|_temporary/)")  # the last holds Spark's and Hadoop's unfinished attempts

_PRIMARY_FORMATS = set(FORMATS).difference(SECONDARY_FORMATS)
_TABLE_FORMATS = _PRIMARY_FORMATS - PROSE_FORMATS
_FORMATS_BESIDE_WORKBOOKS = {*_PRIMARY_FORMATS, "excel", "document"}


def folder_files(tree: Tree, names: Collection[str], source: Source) -> list[str]:
    """`names` are those of its files that are neither hidden nor skipped."""
    label = tree.top.label
    set_aside = {name for name in names if _SET_ASIDE.search(name)}
    if source.include and len(set_aside) == len(names):  # then they are what the user named
        set_aside.clear()
    like_data = [name for name in set_aside if source.format or format_of(name)]
    warn_of_passing_over(label, like_data, "under names that start with __ or _temporary")
    kept = [name for name in names if name not in set_aside]
    found = _data_files(as_their_writers_list(tree, kept), tree.files, label, source)
    is_ours = REPORT_FILE in tree.files and is_our_report(_parse_object(tree.read(REPORT_FILE)))
    if is_ours and not source.split and (train := [name for name in found if name.startswith("data/train-")]):
        return train  # with no warning, since the user asked for its other splits to be held out
    return of_split(found, label, source.split, _saved_splits(tree))


def as_their_writers_list(tree: Tree, names: list[str]) -> list[str]:
    """In a folder that we or `save_to_disk` wrote, only some files hold its rows."""
    return _without_stale_arrow_files(tree, _without_earlier_outputs(tree, names))


def glob_files(names: Collection[str], pattern: str, label: str, source: Source) -> list[str]:
    """A glob gives the data that it matches, except unfinished and held-out files that it does not ask for."""
    unfinished = set()
    if "_temporary" not in pattern:
        unfinished = {name for name in names if "/_temporary/" in f"/{name}"}
    warn_of_passing_over(label, unfinished, "in a _temporary folder")
    return matches_of_split(_data_files(set(names) - unfinished, set(names), label, source), pattern, label, source)


def matches_of_split(
    names: list[str], pattern: str, label: str, source: Source, exempt: Set[str] = frozenset()
) -> list[str]:
    """Of a glob's files or folders. They and the pattern lack the folders that it starts with, which name no split."""
    if not source.split and _held_out_among([pattern]):
        return names
    return of_split(names, label, source.split, exempt=exempt)


def warn_of_passing_over(label: str, names: Collection[str], why: str) -> None:
    if names:
        logger.warning("%s: not reading %s %s, such as %s.", label, counted(len(names), "file"), why, min(names))


def of_split(
    names: Sequence[str], label: str, split: str | None, saved: Sequence[str] = (), exempt: Set[str] = frozenset()
) -> list[str]:
    """The files of `split`, or with None those to train on, which the `exempt` always are.

    `saved` are the splits of a saved `DatasetDict`.
    """
    if split == EVERY_SPLIT:
        return list(names)
    if split:
        return _named_split(names, label, split, saved)
    other_saved_splits = tuple(f"{name}/" for name in saved if name != "train" and "train" in saved)
    held_out = (_held_out_among(names) - exempt) | {name for name in names if name.startswith(other_saved_splits)}
    if len(held_out) == len(names):  # then they are what the user named
        return list(names)
    if held_out:
        listed = ", ".join(sorted(held_out)[:5]) + (f" and {len(held_out) - 5:,} more" if len(held_out) > 5 else "")
        logger.warning("%s: not reading %s, named as held out from training. To read one, name it.", label, listed)
    return [name for name in names if name not in held_out]


def _named_split(names: Sequence[str], label: str, split: str, saved: Sequence[str]) -> list[str]:
    """As `train/a.csv`, `train.jsonl`, `data/train-00000.parquet` and `news_train.txt` are of the train split."""
    if split in saved:
        return [name for name in names if name.startswith(f"{split}/")]
    pattern = re.compile(rf"(^|[/._-]){re.escape(split)}([/._-]|\d)", re.IGNORECASE)
    chosen = [name for name in names if pattern.search(name)]
    if not chosen:
        raise DataprepError(f"{label} has no files of the split {split!r}. Check it, or leave it out.")
    return chosen


def _held_out_among(names: Sequence[str]) -> set[str]:
    """Documents have titles, such as `blood-test-results.txt`, so there the split must be the last word.

    That does not hold beside a `train.txt`, which shows that the text files are a dataset.
    """
    is_dataset = any(_last_word(_stem(name)) in _TRAIN_WORDS for name in names if "train" in name.lower())
    held_out = set()
    for name in filter(names_held_out_split, names):
        folders = name.split("/")[:-1]
        # A folder such as `train_test_split` holds both.
        parts = [*(folder for folder in folders if _TRAIN_WORDS.isdisjoint(words_of_name(folder))), _stem(name)]
        if format_of(name) in PROSE_FORMATS and not is_dataset:
            parts = list(map(_last_word, parts))
        if any(map(names_held_out_split, parts)):
            held_out.add(name)
    return held_out


def _stem(name: str) -> str:
    base = base_name(name)
    extension = extension_of(base)
    return base[: base.lower().rindex(f".{extension}")] if extension else base


def _last_word(part: str) -> str:
    return next((word for word in reversed(words_of_name(part)) if word not in _FILLER_WORDS), "")


def _parse_object(content: bytes) -> dict[str, object]:
    """Empty for anything else, since a user's data may have the same name as a listing."""
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _check_listed_files(content: bytes, names: Collection[str], label: str) -> bool:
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


def _prefixes_of(file_name: str, tree: Tree, names: Collection[str]) -> list[str]:
    """The folders that hold a file of this name and some of `names`, each ending in a slash, or empty for the top."""
    prefixes = [name.removesuffix(file_name) for name in tree.files if f"/{name}".endswith(f"/{file_name}")]
    return sorted(prefix for prefix in prefixes if any(name.startswith(prefix) for name in names))


def our_outputs(tree: Tree, names: Collection[str]) -> list[str]:
    """The prefixes of the folders that our jobs wrote."""
    prefixes = _prefixes_of(REPORT_FILE, tree, names)
    return [prefix for prefix in prefixes if is_our_report(_parse_object(tree.read(f"{prefix}{REPORT_FILE}")))]


def _checked_outputs(tree: Tree, names: Collection[str]) -> list[str]:
    outputs = []
    for prefix in _prefixes_of(REPORT_FILE, tree, names):
        inside = {name.removeprefix(prefix) for name in tree.files if name.startswith(prefix)}
        if _check_listed_files(tree.read(f"{prefix}{REPORT_FILE}"), inside, f"{tree.top}/{prefix}".rstrip("/")):
            outputs.append(prefix)
    return outputs


def _without_stale_arrow_files(tree: Tree, names: list[str]) -> list[str]:
    """`save_to_disk` leaves an earlier save's files in place. Its state.json lists those that count."""
    folder = tree.top
    stale: set[str] = set()
    for prefix in _prefixes_of("state.json", tree, names):
        entries = _parse_object(tree.read(f"{prefix}state.json")).get("_data_files")
        if not isinstance(entries, list):
            continue
        listed = [f"{prefix}{entry.get('filename')}" for entry in entries if isinstance(entry, dict)]
        _check_present(listed, tree.files, folder.label)
        beside = {name for name in names if name == prefix + posixpath.basename(name) and name.endswith(".arrow")}
        stale |= beside.difference(listed)
    unexpected = sorted(name for name in stale if not posixpath.basename(name).startswith("cache-"))
    warn_of_passing_over(str(folder), unexpected, "that state.json does not list")
    return [name for name in names if name not in stale]


def _saved_splits(tree: Tree) -> list[str]:
    """The splits of a saved `DatasetDict`, each of which is a folder. Any other folder has none."""
    if "dataset_dict.json" not in tree.files:
        return []
    splits = _parse_object(tree.read("dataset_dict.json")).get("splits")
    return [str(split) for split in splits] if isinstance(splits, list) else []


def _is_metadata(path: str, present: Collection[str]) -> bool:
    name = base_name(path)
    if name == "report.json":
        return f"{path.removesuffix(name)}README.md" in present
    if _SAVED_DATASET_METADATA.fullmatch(name):
        return f"{path.removesuffix(name)}dataset_info.json" in present
    return bool(_METADATA.fullmatch(name))


def refuse_tables_as_prose(names: Collection[str], label: str, source: Source) -> None:
    present = set(names)
    names = [name for name in names if not _NOTICE.fullmatch(base_name(name)) and not _is_metadata(name, present)]
    tables = [name for name in names if format_of(name) in _TABLE_FORMATS]
    if source.format in PROSE_FORMATS and 2 * len(tables) > len(names):
        raise DataprepError(
            f'{label} holds tables, such as {tables[0]}, which `Source(format="{source.format}")` would read as prose. '
            "Name its files with their extension, as in '*.jsonl'."
        )


def _of_readable_formats(names: list[str], label: str, source: Source) -> list[str]:
    if source.format:
        refuse_tables_as_prose(names, label, source)
        return names
    formats = {name: format_of(name) for name in names}
    has_tables = not _TABLE_FORMATS.isdisjoint(formats.values())
    readable = _PRIMARY_FORMATS if has_tables else _FORMATS_BESIDE_WORKBOOKS
    return [name for name, format in formats.items() if format in readable]


def no_data_files(label: str, names: list[str]) -> DataprepError:
    for name in names:
        foreign = describe_foreign_name(name)
        if foreign:
            return DataprepError(f"{label} holds no data files. {name} is {foreign}.")
    if not names:
        return DataprepError(f"{label} holds no data files. Check the path.")
    return DataprepError(f"{label} holds no data files whose names tell their format. {NAME_THE_FORMAT}")


def _data_files(names: Collection[str], present: Collection[str], label: str, source: Source) -> list[str]:
    """In name order. Files that might hold data and are not read are named in a warning."""
    notices = {name for name in names if _NOTICE.fullmatch(base_name(name))}
    candidates = [name for name in sorted(set(names) - notices) if not _is_metadata(name, present)]
    found = _of_readable_formats(candidates, label, source)
    if not found:
        raise no_data_files(label, candidates)
    others = set(candidates).difference(found)
    unknown = {name for name in others if not format_of(name)}
    warn_of_passing_over(label, unknown, "of unknown format")
    warn_of_passing_over(label, others - unknown, "of another kind than the data beside them")
    if notices:
        formats_read = {format_of(name) for name in found}
        like_data = [name for name in notices if format_of(name) == "text" or format_of(name) in formats_read]
        warn_of_passing_over(label, like_data, "named as a readme or a licence")
    return found


def _without_earlier_outputs(tree: Tree, names: list[str]) -> list[str]:
    """In a folder that we wrote, only `data/` holds rows. One among other data is an earlier run's, and no input."""
    outputs = tuple(_checked_outputs(tree, names))
    if not outputs:
        return names
    loose = [name for name in names if not name.startswith(outputs)]
    like_data = (name for name in loose if format_of(name) in _PRIMARY_FORMATS)
    has_other_data = any(not _NOTICE.fullmatch(base_name(name)) and not _is_metadata(name, loose) for name in like_data)
    if has_other_data:
        logger.warning("%s: not reading %s, which is an earlier job's output.", tree.top, outputs[0])
        return loose
    data_folders = tuple(f"{output}data/" for output in outputs)
    return loose + [name for name in names if name.startswith(data_folders)]
