"""From a path, a glob, a URL or a Hub id to the files that it stands for.

A dataset on the Hub is read at one commit, and listed once however many files it has.
"""

import dataclasses
import glob
import os
import posixpath
import re
import stat
from bisect import bisect_left
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple, cast

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.downloads import patiently
from hf_dataprep.io.files import FileInput, PipeInput, StandardInput
from hf_dataprep.io.formats.names import describe_foreign_name
from hf_dataprep.io.formats.plain_text import CHOOSE_LINES_OR_DOCUMENT, is_hard_wrapped
from hf_dataprep.io.formats.streams import READ_BYTES, DamagedFile, OpenFile, ReadSettings
from hf_dataprep.io.formats.table import format_of
from hf_dataprep.io.inputs import Input, MemoryInput
from hf_dataprep.io.listings import folder_files, glob_files, matches_of_split, warn_of_passing_over
from hf_dataprep.io.location import Location, without_credentials
from hf_dataprep.io.source import EVERY_SPLIT, Source

if TYPE_CHECKING:
    from datasets import DatasetBuilder
    from huggingface_hub import HfFileSystem
    from huggingface_hub.hf_file_system import HfFileSystemResolvedRepositoryPath


_FILE_BUILDERS = ("parquet", "arrow", "json", "csv")
# The fields of a builder's config that do not change which rows its files give.
_NEUTRAL_SETTINGS = {"name", "version", "description", "data_dir", "data_files", "features"}


_HUB_ID = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(:(?P<config>[^:]*))?(:(?P<split>[^:]+))?")
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\]|\.\w+$")

# A `.txt` file in a folder that is longer than this may hold many rows.
_LONGEST_BOOK = 8 << 20  # in bytes
_MOST_PARAGRAPHS = 300  # in a typical file that is not hard-wrapped


class _File(NamedTuple):
    location: Location
    size: int | None
    named_folder: Location | None
    is_listed: bool  # by a folder or a glob, and not named itself
    is_pipe: bool = False


class _LocalFile(NamedTuple):
    location: Location
    real_path: str  # with links followed
    named_folder: Location | None = None


def _as_hub_id(text: str) -> re.Match[str] | None:
    """A mistyped local path should not be sent to the Hub."""
    hub = _HUB_ID.fullmatch(text)
    if hub is None or format_of(hub["id"]) or describe_foreign_name(hub["id"]) or os.path.isdir(hub["owner"]):
        return None
    return hub


def may_be_remote(location: str) -> bool:
    return "://" in location or _as_hub_id(location) is not None


def find_inputs(source: Source, wanted_columns: Set[str]) -> list[Input]:
    given = os.fsdecode(source.location)
    if given == "/dev/stdin" or (given == "-" and not os.path.exists(given)):
        return [StandardInput(source, wanted_columns)]
    location = Location.parse(given)
    if not location.is_local:
        return _remote_inputs(location, source, wanted_columns)
    path = os.path.expanduser(location.label)
    try:
        files = _local_files(path, source)
        if files:
            is_listed = os.path.isdir(path) or not os.path.exists(path)
            described = [_described(file, is_listed) for file in _each_once(files, path)]
            return _file_inputs(described, source, wanted_columns)
    except OSError as error:
        raise DataprepError(f"{error.filename or path} cannot be read: {error.strerror}. Check the path.") from None
    hub = _as_hub_id(given) if isinstance(source.location, str) else None
    if hub:
        split = hub["split"] if hub["split"] and source.split in (None, "", EVERY_SPLIT) else source.split
        chosen = replace(source, config=source.config or hub["config"] or None, split=split)
        return _hub_inputs(hub["id"], chosen, wanted_columns)
    hint = "" if _LOOKS_LIKE_A_PATH.search(path) else ' A string is a location; pass texts as [{"text": ...}].'
    raise DataprepError(f"{path[:200]}: no such file or folder. Check the path.{hint}")


def _file_inputs(files: Sequence[_File], source: Source, wanted_columns: Set[str]) -> list[Input]:
    """The `.txt` files of a folder or a glob are documents."""
    listed_texts = [file for file in files if file.is_listed and format_of(file.location.path) == "text"]
    of_texts = source
    if listed_texts and not source.format and _are_documents(listed_texts, source):
        of_texts = replace(source, format="document")
    inputs: list[Input] = []
    for file in files:
        kind = PipeInput if file.is_pipe else FileInput
        settings = of_texts if format_of(file.location.path) == "text" else source
        inputs.append(kind(file.location, file.size, settings, wanted_columns, file.named_folder))
    return inputs


def _are_documents(files: Sequence[_File], source: Source) -> bool:
    """Shards with a row on each line would become a few giant rows, so the typical file is looked into."""
    by_size = sorted((file for file in files if not file.is_pipe), key=lambda file: file.size or 0)
    if not by_size:
        return False
    running_sizes = list(accumulate(file.size or 0 for file in by_size))
    typical = by_size[bisect_left(running_sizes, running_sizes[-1] / 2)]  # it holds the middle byte
    start = _start_of(typical.location, source)

    if not is_hard_wrapped(start):
        if len(files) == 1:  # as if it had been named
            return False
        lines = sum(1 for line in start.splitlines() if line.strip())
        if lines > _MOST_PARAGRAPHS or max(typical.size or 0, len(start)) >= READ_BYTES:
            raise _long_for_one_document(typical)
    if (by_size[-1].size or 0) > _LONGEST_BOOK:
        raise _long_for_one_document(by_size[-1])
    return True


def _long_for_one_document(file: _File) -> DataprepError:
    return DataprepError(f"{file.location} is long for one document. {CHOOSE_LINES_OR_DOCUMENT}")


def _start_of(location: Location, source: Source) -> bytes:
    """Empty if the file cannot be read, which the scan then reports."""
    with suppress(OSError, DamagedFile, DataprepError), location.open() as file:
        return next(OpenFile(file, ReadSettings(encoding=source.encoding)).text())
    return b""


def _local_files(path: str, source: Source) -> list[_LocalFile]:
    """Empty if nothing has that name."""
    if os.path.exists(path):
        return _files_at(path, source)
    if not glob.has_magic(path):
        return []
    matches = sorted(glob.glob(path, recursive=True))
    files = [match.replace(os.sep, "/") for match in matches if not os.path.isdir(match)]
    pattern = path.replace(os.sep, "/")
    if files:
        matches = glob_files(files, pattern, path, source)
    elif not source.split:  # or else each folder gives its own files of that split
        matches = matches_of_split([match.replace(os.sep, "/") for match in matches], pattern, path, source)
    return [file for match in matches for file in _files_at(match, source)]


def _files_at(path: str, source: Source) -> list[_LocalFile]:
    location = Location.parse(path)
    real_path = os.path.realpath(path)
    if not os.path.isdir(path):
        return [_LocalFile(location, real_path)]
    real_paths = dict(_walk(real_path, prefix="", ancestors={real_path}))
    names = folder_files(location, real_paths, source)
    return [_LocalFile(location / name, real_paths[name], location) for name in names]


def _walk(real_folder: str, prefix: str, ancestors: Set[str]) -> Iterator[tuple[str, str]]:
    """The relative name and the real path of each file that is not hidden. Links are followed, but not in circles."""
    with os.scandir(real_folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    for entry in entries:
        real_path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        if not entry.is_dir():
            yield prefix + entry.name, real_path
        elif real_path not in ancestors and entry.name != "lost+found":  # at the top of a disk, and only root's to read
            yield from _walk(real_path, f"{prefix}{entry.name}/", ancestors | {real_path})


def _each_once(files: list[_LocalFile], label: str) -> list[_LocalFile]:
    """A link such as `latest` would repeat its target's rows."""
    first_by_real_path: dict[str, _LocalFile] = {}
    repeats = []
    for file in files:
        if first_by_real_path.setdefault(file.real_path, file) is not file:
            repeats.append(file.location.label)
    warn_of_passing_over(label, repeats, "that are already read under another name")
    return list(first_by_real_path.values())


def _described(file: _LocalFile, is_listed: bool) -> _File:
    status = os.stat(file.location.path)
    is_pipe = not stat.S_ISREG(status.st_mode)
    return _File(file.location, None if is_pipe else status.st_size, file.named_folder, is_listed, is_pipe)


def _remote_inputs(location: Location, source: Source, wanted_columns: Set[str]) -> list[Input]:
    try:
        location = patiently(lambda: _at_one_commit(location))
        sizes, named_folder = patiently(lambda: _list_remote(location, source))
    except DataprepError:
        raise
    except FileNotFoundError:
        sizes = {}
    except (ImportError, ValueError, OSError) as error:
        raise DataprepError(f"{location} cannot be opened: {without_credentials(str(error))}") from None
    if not sizes:
        raise DataprepError(f"{location}: no such file or folder. Check the URL and your access to it.")
    is_listed = list(sizes) != [location.path]
    files = [_File(replace(location, path=path), size, named_folder, is_listed) for path, size in sizes.items()]
    return _file_inputs(files, source, wanted_columns)


def _at_one_commit(location: Location) -> Location:
    """A location in a Hub repository, at its present commit. A later push then changes nothing that we read."""
    if not location.is_in_hub_repository or location.is_at_hub_commit:
        return location
    from huggingface_hub import HfApi

    filesystem = cast("HfFileSystem", location.fresh_filesystem())
    named = cast("HfFileSystemResolvedRepositoryPath", filesystem.resolve_path(location.path))
    api = HfApi(endpoint=filesystem.endpoint, token=filesystem.token)
    commit = api.repo_info(named.repo_id, repo_type=named.repo_type, revision=named.revision).sha
    kind = "" if named.repo_type == "model" else f"{named.repo_type}s/"
    return replace(location, path=f"{kind}{named.repo_id}@{commit}/{named.path_in_repo}".rstrip("/"))


def _list_remote(location: Location, source: Source) -> tuple[dict[str, int | None], Location | None]:
    """The size of each file to read, by its path, and the location itself if it is a folder."""
    filesystem = location.fresh_filesystem()
    path = location.path
    is_web = path.startswith(("http://", "https://"))  # no listing there, and "?" is no wildcard
    if not is_web and glob.has_magic(path):
        matches = filesystem.glob(path, detail=True)
        sizes = {name: info["size"] for name, info in matches.items() if info["type"] == "file"}
        chosen = glob_files(sizes, path, location.label, source) if sizes else []
        return {name: sizes[name] for name in chosen}, None
    if not is_web and filesystem.isdir(path):
        prefix = f"{path}/" if path else ""
        sizes = {name.removeprefix(prefix): info["size"] for name, info in filesystem.find(path, detail=True).items()}
        return {prefix + name: sizes[name] for name in folder_files(location, sizes, source)}, location
    return {path: filesystem.size(path)}, None


class _HubDataset(NamedTuple):
    builder: "DatasetBuilder"
    urls_by_split: dict[str, list[str]]  # of the splits to read

    @classmethod
    def open(cls, dataset_id: str, source: Source) -> "_HubDataset":
        import datasets

        try:
            builder = patiently(
                lambda: datasets.load_dataset_builder(dataset_id, source.config, revision=source.revision)
            )
        except Exception as error:  # the libraries raise many unrelated types here
            cause = str(error).strip().partition("\nExample")[0].replace("\n", " ").rstrip(".")
            raise DataprepError(
                f"{dataset_id} is not a local path, and did not open as a Hub dataset: {cause}. "
                "The form is OWNER/NAME[:CONFIG[:SPLIT]]."
            ) from None
        urls_by_split = {str(name): list(urls) for name, urls in (builder.config.data_files or {}).items()}
        default_split = next(iter(urls_by_split)) if len(urls_by_split) == 1 else "train"
        split = source.split or default_split
        if split == EVERY_SPLIT:
            return cls(builder, urls_by_split)
        if split not in urls_by_split:
            raise DataprepError(f"{dataset_id} has no split {split!r}. Choose one of {', '.join(urls_by_split)}.")
        return cls(builder, {split: urls_by_split[split]})

    @property
    def urls(self) -> list[str]:
        return [url for urls in self.urls_by_split.values() for url in urls]

    @property
    def is_plain(self) -> bool:
        """Whether its files alone give its rows, with no setting of its card, such as a CSV's `quoting`."""
        config = self.builder.config
        usual = type(config)()
        settings = {field.name for field in dataclasses.fields(config)} - _NEUTRAL_SETTINGS
        has_usual_settings = all(getattr(config, name) == getattr(usual, name) for name in settings)
        return self.builder.name in _FILE_BUILDERS and has_usual_settings and all(map(format_of, self.urls))

    def list_files(self) -> None:
        """One listing fills the filesystem's cache, where files in many folders would cost a request each."""
        files = [file for file in map(Location.parse, self.urls) if file.is_at_hub_commit]
        folders = {posixpath.dirname(file.path) for file in files}
        if len(folders) > 1:
            filesystem = cast("HfFileSystem", files[0].filesystem)
            patiently(lambda: filesystem.find(posixpath.commonpath(list(folders))))


def _hub_inputs(dataset_id: str, source: Source, wanted_columns: Set[str]) -> list[Input]:
    """Plain data files go through our own reader, which retypes nothing. The rest is streamed by `datasets`."""
    dataset = _HubDataset.open(dataset_id, source)
    if not dataset.is_plain:
        return [
            MemoryInput(dataset.builder.as_streaming_dataset(split), f"{dataset_id}:{source.config or ''}:{split}")
            for split in dataset.urls_by_split
        ]
    dataset.list_files()
    source = replace(source, format=None)  # the dataset has told its own
    return [file for url in dataset.urls for file in _remote_inputs(Location.parse(url), source, wanted_columns)]
