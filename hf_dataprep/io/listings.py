"""Which of the files in a folder, or of a glob's matches, hold its rows."""

import logging
import posixpath
import re
from collections.abc import Callable, Collection

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.file_parts import format_of
from hf_dataprep.io.folders import UNFINISHED
from hf_dataprep.io.reports import REPORT_FILE, check_shards
from hf_dataprep.io.source import Source

logger = logging.getLogger(__name__)

_NOT_DATA = re.compile(r"dataset_(infos?|dict)\.json|(README|LICEN[CS]E)(\.(md|txt|rst))?|_SUCCESS", re.IGNORECASE)
_NOT_DATA_BESIDE = {"README.md": r"report\.json", "dataset_info.json": r"state\.json|cache-.*\.arrow"}
_USUAL_SPLITS = "train|validation|valid|val|dev|test|eval"


def _is_description(path: str, paths: Collection[str]) -> bool:
    folder, name = posixpath.split(path)
    return bool(_NOT_DATA.fullmatch(name)) or any(
        re.fullmatch(pattern, name) and posixpath.join(folder, other) in paths
        for other, pattern in _NOT_DATA_BESIDE.items()
    )


def data_files(names: list[str], label: str, source: Source) -> list[str]:
    """Files that might hold data and are not read are named in a warning."""
    present = set(names)
    paths = [name for name in sorted(names) if not _is_description(name, present)]
    found = [path for path in paths if source.format or format_of(posixpath.basename(path))]
    if not found:
        raise DataprepError(f"{label} holds no data files. If their names do not tell their format, add --format.")
    if unknown := sorted(set(paths) - set(found)):
        logger.warning("%s: not reading %d files of unknown format, such as %s.", label, len(unknown), unknown[0])
    return found


def _of_split(names: list[str], split: str) -> list[str]:
    """As `train/a.csv`, `train.jsonl`, `data/train-00000.parquet` and `news_train.txt` are."""
    return list(filter(re.compile(rf"(^|[/._-])({split})([/._-]|\d)", re.IGNORECASE).search, names))


def _one_split(names: list[str], label: str, split: str | None) -> list[str]:
    """A folder that is all splits gives what its copy on the Hub would."""
    chosen = _of_split(names, re.escape(split or "train"))
    if split and not chosen:
        raise DataprepError(f"{label} has no files of the split {split!r}. Check it, or leave it out.")
    if split is None and (not chosen or chosen == names or _of_split(names, _USUAL_SPLITS) != names):
        return names
    if split is None:
        other = min(set(names) - set(chosen))
        logger.warning("%s: reading only the train split. For others, such as %s, name their files.", label, other)
    return chosen


def folder_files(names: list[str], label: str, source: Source, read: Callable[[str], bytes]) -> list[str]:
    """`names` are relative, as `read` takes them.

    In a folder that we wrote, only `data/` holds rows. One among other data is an earlier run's output, not input.
    """
    if UNFINISHED in names:
        raise DataprepError(f"{label} was not finished. Run the job that writes it again.")
    names = [name for name in names if not re.search(r"(^|/)(\.|__)", name)]
    outputs = []
    for report in (name for name in names if posixpath.basename(name) == REPORT_FILE):
        folder = report.removesuffix(REPORT_FILE)
        inside = {name.removeprefix(folder) for name in names if name.startswith(folder)}
        outputs += [folder] * check_shards(read(report), inside, f"{label}/{folder}".rstrip("/"))
    loose = [name for name in names if not name.startswith(tuple(outputs))]
    if outputs and not any(format_of(name) and not _is_description(name, loose) for name in loose):
        loose += [name for name in names if name.startswith(tuple(f"{folder}data/" for folder in outputs))]
    elif outputs:
        logger.warning("%s: not reading %s, which is an earlier job's output.", label, outputs[0])
    return _one_split(data_files(loose, label, source), label, source.split)
