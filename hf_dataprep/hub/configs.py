"""Which files `load_dataset` takes for each config and split of a repository, by the rules of `datasets` itself."""

import posixpath
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import fsspec
from datasets.data_files import EmptyDatasetError, get_data_patterns, resolve_pattern, sanitize_patterns

from hf_dataprep.io.formats.names import format_of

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
