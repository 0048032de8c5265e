"""From a path, a glob, a URL or a Hub id to the files that it stands for.

A dataset on the Hub is read at one commit, and listed once however many files it has.
"""

import dataclasses
import glob
import logging
import os
import posixpath
import re
import stat
from bisect import bisect_left
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from itertools import accumulate, compress
from typing import TYPE_CHECKING, NamedTuple, cast

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.archives import MemberInput, is_archive
from hf_dataprep.io.downloads import patiently
from hf_dataprep.io.files import FileInput, PipeInput, StandardInput
from hf_dataprep.io.folder_documents import LONGEST_BOOK
from hf_dataprep.io.folders import Account, choose_files, opens_archives
from hf_dataprep.io.formats.names import describe_foreign_name
from hf_dataprep.io.formats.plain_text import CHOOSE_LINES_OR_DOCUMENT, is_hard_wrapped
from hf_dataprep.io.formats.streams import READ_BYTES
from hf_dataprep.io.formats.table import format_of, holds_of
from hf_dataprep.io.inputs import Input, MemoryInput
from hf_dataprep.io.listings import matches_of_split, warn_of_passing_over
from hf_dataprep.io.location import Location, without_credentials
from hf_dataprep.io.source import EVERY_SPLIT, Source
from hf_dataprep.io.trees import File, Tree

if TYPE_CHECKING:
    from datasets import DatasetBuilder
    from huggingface_hub import HfFileSystem
    from huggingface_hub.hf_file_system import HfFileSystemResolvedRepositoryPath

logger = logging.getLogger(__name__)

_FILE_BUILDERS = ("parquet", "arrow", "json", "csv")
# The fields of a builder's config that do not change which rows its files give.
_NEUTRAL_SETTINGS = {"name", "version", "description", "data_dir", "data_files", "features"}


_HUB_ID = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(:(?P<config>[^:]*))?(:(?P<split>[^:]+))?")
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\]|\.\w+$")
_FOLDERS_BEFORE_A_WILDCARD = re.compile(r"([^*?[]*/)?")
_HIDDEN_FOLDER_IN_A_GLOB = re.compile(r"(^|/)\.[^/]")

_MOST_PARAGRAPHS = 300  # in a typical `.txt` file that is not hard-wrapped


class _Found(NamedTuple):
    file: File
    named_folder: Location | None = None
    listed_name: str | None = None  # in the folder, the archive or the glob that gave it. None if it was named itself
    format: str | None = None  # in place of the one that its name tells
    account: Account | None = None  # of how that folder was read, which all its files share


def _as_hub_id(text: str) -> re.Match[str] | None:
    """A mistyped local path should not be sent to the Hub."""
    hub = _HUB_ID.fullmatch(text)
    if hub is None or os.path.isdir(hub["owner"]):
        return None
    is_readable = holds_of(hub["id"]) not in (None, "code")  # a dataset's name may well end in .pl or .cs
    names_a_file = is_readable or is_archive(hub["id"]) or describe_foreign_name(hub["id"])
    return None if names_a_file else hub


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
        if found := _local_files(path, source, wanted_columns):
            return _file_inputs(_each_once(found, path), source, wanted_columns)
    except OSError as error:
        raise DataprepError(f"{error.filename or path} cannot be read: {error.strerror}. Check the path.") from None
    hub = _as_hub_id(given) if isinstance(source.location, str) else None
    if hub:
        if source.include or source.skip:
            logger.warning("%s: `Source(include=...)` and `Source(skip=...)` are not for a Hub dataset.", given)
        split = hub["split"] if hub["split"] and source.split in (None, "", EVERY_SPLIT) else source.split
        chosen = replace(source, config=source.config or hub["config"] or None, split=split)
        return _hub_inputs(hub["id"], chosen, wanted_columns)
    hint = "" if _LOOKS_LIKE_A_PATH.search(path) else ' A string is a location; pass texts as [{"text": ...}].'
    raise DataprepError(f"{path[:200]}: no such file or folder. Check the path.{hint}")


def _file_inputs(found: Sequence[_Found], source: Source, wanted_columns: Set[str]) -> list[Input]:
    """The `.txt` files of a folder or a glob are documents."""
    is_text = [
        bool(one.listed_name) and not one.format and format_of(one.file.location.path) == "text" for one in found
    ]
    texts = [one.file for one in compress(found, is_text)]
    are_documents = bool(texts) and not source.format and _are_documents(texts, source)
    if not are_documents and source.format in (None, "text"):
        for text in compress(found, is_text):
            _note_reading_by_lines(text.account)
    inputs: list[Input] = []
    last_account = None
    for (file, named_folder, name, format, account), is_a_text in zip(found, is_text, strict=True):
        if is_a_text and are_documents:
            format = "document"
        one: Input
        if file.member:
            one = MemberInput(file.member, source, wanted_columns, named_folder, source_name=name, format=format)
        else:
            size = _stored_size(file)
            kind = PipeInput if size is None and file.location.is_local else FileInput
            one = kind(file.location, size, source, wanted_columns, named_folder, source_name=name, format=format)
        one.listing = None if account is last_account else account
        last_account = account
        inputs.append(one)
    return inputs


def _note_reading_by_lines(account: Account | None) -> None:
    if account is None:
        return
    if account["files_read"].keys() == {"text"}:
        account["read_as"] = "lines"
    elif not account["read_as"].endswith(" and lines"):
        account["read_as"] += " and lines"


def _stored_size(file: File) -> int | None:
    """None for a pipe, and where a server does not say."""
    if not file.location.is_local:
        return file.stated_size
    status = os.stat(file.location.path)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _are_documents(files: Sequence[File], source: Source) -> bool:
    """Shards with a row on each line would become a few giant rows, so the typical file is looked into."""
    by_size = sorted((file for file in files if file.exists()), key=lambda file: file.size)
    if not by_size:
        return False
    running_sizes = list(accumulate(file.size for file in by_size))
    typical = by_size[bisect_left(running_sizes, running_sizes[-1] / 2)]  # it holds the middle byte
    start = typical.text_start(source.encoding)

    if not is_hard_wrapped(start):
        if len(files) == 1:  # as if it had been named
            return False
        lines = sum(1 for line in start.splitlines() if line.strip())
        if lines > _MOST_PARAGRAPHS or max(typical.size, len(start)) >= READ_BYTES:
            raise _long_for_one_document(typical)
    if by_size[-1].size > LONGEST_BOOK:
        raise _long_for_one_document(by_size[-1])
    return True


def _long_for_one_document(file: File) -> DataprepError:
    return DataprepError(f"{file.location} is long for one document. {CHOOSE_LINES_OR_DOCUMENT}")


def _split_glob(pattern: str) -> tuple[str, str]:
    """The folders that it starts with, and the rest."""
    top = cast(re.Match[str], _FOLDERS_BEFORE_A_WILDCARD.match(pattern))[0]
    return top, pattern.removeprefix(top)


def _listed(
    tree: Tree, label: str, source: Source, wanted_columns: Set[str], pattern: str | None = None
) -> list[_Found]:
    formats, account = choose_files(tree, label, source, wanted_columns, pattern)
    named_folder = tree.top if pattern is None else None
    return [
        _Found(tree.files[name], named_folder, tree.prefix + name, format, account) for name, format in formats.items()
    ]


def _named_file(file: File, source: Source, wanted_columns: Set[str]) -> list[_Found]:
    if is_archive(file.location.path) and opens_archives(source) and file.exists():
        return _listed(Tree.of_archive(file), file.location.label, source, wanted_columns)
    return [_Found(file)]


def _local_files(path: str, source: Source, wanted_columns: Set[str]) -> list[_Found]:
    """Empty if nothing has that name."""
    if os.path.isdir(path):
        return _in_local_folder(path, source, wanted_columns)
    if os.path.exists(path):
        return _named_file(File(Location.parse(path), real_path=os.path.realpath(path)), source, wanted_columns)
    if not glob.has_magic(path):
        return []
    matches = [match.replace(os.sep, "/") for match in sorted(glob.glob(path, recursive=True))]
    top, pattern = _split_glob(path.replace(os.sep, "/"))
    if files := [match for match in matches if not os.path.isdir(match)]:
        return _listed(Tree.of_matches(top, files), path, source, wanted_columns, pattern)
    folders = [match.removeprefix(top) for match in matches]
    if not source.split:  # or else each folder gives its own files of that split
        folders = matches_of_split(folders, pattern, path, source)
    return [
        one._replace(listed_name=posixpath.join(folder, str(one.listed_name)))
        for folder in folders
        for one in _in_local_folder(top + folder, source, wanted_columns)
    ]


def _in_local_folder(path: str, source: Source, wanted_columns: Set[str]) -> list[_Found]:
    with_hidden_folders = any(map(_HIDDEN_FOLDER_IN_A_GLOB.search, source.include))
    return _listed(Tree.of_folder(Location.parse(path), with_hidden_folders), path, source, wanted_columns)


def _each_once(found: Iterable[_Found], label: str) -> list[_Found]:
    """A link such as `latest` would repeat its target's rows."""
    first_by_real_path: dict[str, _Found] = {}
    repeats = []
    for one in found:
        real_path = one.file.real_path or os.path.realpath(one.file.location.path)
        if first_by_real_path.setdefault(real_path, one) is not one:
            repeats.append(one.file.location.label)
    warn_of_passing_over(label, repeats, "already read under another name")
    return list(first_by_real_path.values())


def _remote_inputs(location: Location, source: Source, wanted_columns: Set[str]) -> list[Input]:
    try:
        location = patiently(lambda: _at_one_commit(location))
        found = patiently(lambda: _list_remote(location, source, wanted_columns))
    except DataprepError:
        raise
    except FileNotFoundError:
        found = []
    except (ImportError, ValueError, OSError) as error:
        raise DataprepError(f"{location} cannot be opened: {without_credentials(str(error))}") from None
    if not found:
        raise DataprepError(f"{location}: no such file or folder. Check the URL and your access to it.")
    return _file_inputs(found, source, wanted_columns)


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


def _list_remote(location: Location, source: Source, wanted_columns: Set[str]) -> list[_Found]:
    filesystem = location.fresh_filesystem()
    path = location.path
    is_web = path.startswith(("http://", "https://"))  # no listing there, and "?" is no wildcard
    pattern = None
    if not is_web and glob.has_magic(path):
        top, pattern = _split_glob(path)
        listing = {name: info for name, info in filesystem.glob(path, detail=True).items() if info["type"] == "file"}
        if not listing:
            return []
    elif not is_web and filesystem.isdir(path):
        top = f"{path}/" if path else ""
        listing = filesystem.find(path, detail=True)
    else:
        return _named_file(File(location, filesystem.size(path)), source, wanted_columns)
    files = {name.removeprefix(top): File(replace(location, path=name), info["size"]) for name, info in listing.items()}
    return _listed(Tree(location, files), location.label, source, wanted_columns, pattern)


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
