"""Putting our splits into a dataset repository, so that all else that loaded there still does."""

import glob
import logging
import posixpath
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.data_files import EmptyDatasetError, get_data_patterns, resolve_pattern, sanitize_patterns

from hf_dataprep.errors import DataprepError, first_line
from hf_dataprep.io.formats.table import format_of
from hf_dataprep.publish.contents import Contents

logger = logging.getLogger(__name__)


# ---
# Which files `load_dataset` takes for each config and split of a repository, by the rules of `datasets` itself.


DEFAULT_CONFIG = "default"

Config = Mapping[str, Any]  # an entry of a card's `configs`
FilesBySplit = dict[str, list[str]]

_NOT_DATA = ("README.md", "report.json")


@dataclass(frozen=True)
class Listing:
    """A repository's names, as empty files in memory that `datasets` can search."""

    root: str

    @classmethod
    @contextmanager
    def of(cls, names: Iterable[str]) -> Iterator["Listing"]:
        filesystem = fsspec.filesystem("memory")
        root = f"/hf-dataprep-{uuid.uuid4().hex}"
        filesystem.mkdir(root)
        try:
            filesystem.store.update({f"{root}/{name}": _empty_file(f"{root}/{name}") for name in names})
            yield cls(root)
        finally:
            for path in [path for path in filesystem.store if path.startswith(f"{root}/")]:
                del filesystem.store[path]
            filesystem.rmdir(root)

    def files_of(self, config: Config) -> FilesBySplit:
        """A config without `data_files` is told by the files' names. Splits without files are left out."""
        folder = posixpath.normpath(f"{self.root}/{config.get('data_dir') or ''}")
        if config.get("data_files") is not None:
            patterns = sanitize_patterns(config["data_files"])
        else:
            try:
                patterns = get_data_patterns(f"memory://{folder}")
            except EmptyDatasetError:
                return {}
        found = {
            str(split): [name for pattern in split_patterns for name in self._matches(str(pattern), folder)]
            for split, split_patterns in patterns.items()
        }
        if config.get("data_files") is None:  # then the patterns are wide, and also match notes and pictures
            found = {split: [name for name in names if _may_hold_rows(name)] for split, names in found.items()}
        return {split: names for split, names in found.items() if names}

    def _matches(self, pattern: str, folder: str) -> list[str]:
        if ":" in pattern or pattern.startswith(("/", "\\")):  # it is outside the repository, so we leave it alone
            return [pattern]
        try:
            urls = resolve_pattern(pattern.removeprefix("./"), f"memory://{folder}")
        except FileNotFoundError:
            return []
        return sorted(url.partition(f"{self.root}/")[2] for url in urls)


def _empty_file(path: str) -> object:
    from fsspec.implementations.memory import MemoryFile

    return MemoryFile(None, path, b"")


def _may_hold_rows(name: str) -> bool:
    return name not in _NOT_DATA and format_of(name) not in (None, "document")


def config_name(config: Config) -> str:
    return str(config.get("config_name", DEFAULT_CONFIG))


# ---
# Putting our splits into a dataset repository, so that all else that loaded from it still does.


_OVERRIDING_FILE = ".huggingface.yaml"
_OLD_SIZES_FILE = "dataset_infos.json"  # its row counts would be wrong now, and `datasets` checks them
_ELSEWHERE = "Nothing was changed. Push to another repository."


@dataclass(frozen=True)
class Merged:
    configs: list[Config]  # for the card, with the default one first
    stale_files: list[str]


@dataclass(frozen=True)
class RemoteDataset:
    repo_id: str
    names: Collection[str]
    configs: Sequence[Config]  # those of its card
    pushed_before: Collection[str]  # by us
    read_schema: Callable[[str], pa.Schema]  # of a Parquet file

    def merge(self, contents: Contents, our_config: Config) -> Merged:
        """Our splits replace those of the same names in the default config. It refuses what would break another."""
        if _OVERRIDING_FILE in self.names:
            raise DataprepError(f"{self.repo_id} has a {_OVERRIDING_FILE}, which would overrule our card. {_ELSEWHERE}")
        others = [config for config in self.configs if config_name(config) != DEFAULT_CONFIG]
        with Listing.of(self.names) as before:
            old_splits = self._files_of(before, self._default_config())
            other_files = [self._files_of(before, config) for config in others]
            taken_for_ours = {name for names in before.files_of(our_config).values() for name in names}

        replaced = taken_for_ours | {*self.pushed_before, _OLD_SIZES_FILE}
        stale_files = sorted(name for name in self.names if name in replaced and name not in contents.files)
        touched = {*stale_files, *contents.files}
        our_splits = [entry["split"] for entry in our_config["data_files"]]
        kept_splits = self._kept_splits(old_splits, our_splits, touched)
        self._check_kept_splits(kept_splits, pq.read_schema(contents.files[contents.data_files[0]]))

        with Listing.of({*self.names, *contents.files}.difference(stale_files)) as after:
            for config, files in zip(others, other_files, strict=True):
                self._check_other_config(config, files, self._files_of(after, config), touched)
        if len(self.configs) == len(others) == 1:
            logger.warning(f"{self.repo_id}: our rows become the default. Load {config_name(others[0])!r} by its name.")
        if dropped := sorted((self._default_config() or {}).keys() - {*our_config, "default"}):
            logger.warning(f"{self.repo_id}'s default config loses {', '.join(dropped)}, which was for the old rows.")

        kept = [{"split": split, "path": list(map(glob.escape, names))} for split, names in kept_splits.items()]
        return Merged([{**our_config, "data_files": [*our_config["data_files"], *kept]}, *others], stale_files)

    def _default_config(self) -> Config | None:
        if not self.configs:
            return {}
        return next((config for config in self.configs if config_name(config) == DEFAULT_CONFIG), None)

    def _files_of(self, listing: Listing, config: Config | None) -> FilesBySplit:
        try:
            return {} if config is None else listing.files_of(config)
        except (ValueError, TypeError) as error:
            raise DataprepError(
                f"The configs in {self.repo_id}'s README.md are invalid: {first_line(error)}. Correct them."
            ) from None

    def _kept_splits(self, old_splits: FilesBySplit, our_splits: list[str], touched: set[str]) -> FilesBySplit:
        kept = {}
        for split, names in old_splits.items():
            theirs = [name for name in names if name not in self.pushed_before and not name.startswith(".")]
            if split in our_splits:
                if unused := [name for name in theirs if name not in touched]:
                    logger.warning(f"{self.repo_id}: {unused[0]} stays, but is no longer part of the split {split!r}.")
            elif shared := touched.intersection(theirs):
                raise DataprepError(
                    f"{self.repo_id}'s split {split!r} needs {min(shared)}, which we would replace. {_ELSEWHERE}"
                )
            elif theirs:
                kept[split] = theirs
        return kept

    def _check_kept_splits(self, kept_splits: FilesBySplit, our_schema: pa.Schema) -> None:
        """`datasets` reads every split of a config in the format and with the columns of the first."""
        for split, names in kept_splits.items():
            self._check_is_parquet(f"split {split!r}", names)
            try:
                columns = _columns(self.read_schema(names[0]))
            except pa.ArrowException:
                raise DataprepError(f"{self.repo_id}: {names[0]} is no Parquet file. {_ELSEWHERE}") from None
            if differing := columns.items() ^ _columns(our_schema).items():
                raise DataprepError(
                    f"{self.repo_id}'s split {split!r} differs from our rows in the column {min(differing)[0]!r}, so "
                    f"the two would not load together. {_ELSEWHERE}"
                )

    def _check_other_config(self, config: Config, before: FilesBySplit, after: FilesBySplit, touched: set[str]) -> None:
        label = f"config {config_name(config)!r}"
        if config.get("default"):
            raise DataprepError(
                f"{self.repo_id}'s {label} is marked as the default, which our rows would be. Nothing was changed. "
                "Remove that mark from its README.md, or push to another repository."
            )
        names = [name for names in before.values() for name in names]
        if after != before or touched.intersection(names):
            raise DataprepError(f"Our files would change the rows of {self.repo_id}'s {label}. {_ELSEWHERE}")
        self._check_is_parquet(label, names)

    def _check_is_parquet(self, label: str, names: list[str]) -> None:
        for name in names:
            if not name.endswith(".parquet"):
                raise DataprepError(
                    f"{self.repo_id}'s {label} has {name}. Beside our Parquet files it would stop loading, since "
                    f"`datasets` reads a repository in one format. {_ELSEWHERE}"
                )


def _columns(schema: pa.Schema) -> dict[str, str]:
    """Each column's type, apart from the width of its offsets and the name of a list's items."""
    return {field.name: str(field.type).replace("large_", "").replace("<element:", "<item:") for field in schema}
