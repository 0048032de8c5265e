"""A path or a URL, parsed once. Everything that reads, writes or guards storage goes through it."""

import os
import posixpath
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, cast
from urllib.parse import urlsplit

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.downloads import patiently

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem


PathOrUrl: TypeAlias = str | os.PathLike[str]

_LOCAL_SCHEMES = ("file://", "local://")
_HUB_COMMIT = re.compile(r"@[0-9a-f]{40}(/|$)")

# What the various stores call a file's checksum or its time of change, in lower case.
_CHECKSUMS = ("etag", "content-md5", "digest", "blob_id", "generation")
_TIMES = ("last-modified", "lastmodified", "last_modified", "mtime", "modify", "created")

_Fetcher = Callable[[int, int], bytes]

_NO_RANGES = "its server cannot send a part of a file. Download it, and name the copy."

_PASSWORD = r"(?<=://)[^/\s]*@"
_QUERY = r"(?<=\w)\?\w+=[^\s'\"]*"
_FOLDERS_OF_AN_ABSOLUTE_PATH = r"""(?<![\w:/.<])(?:/|~/|[A-Z]:\\|[A-Z]:/(?!/))(?:[^/\\'"\n]*[/\\])+"""
_SLASH_BEFORE_A_DRIVE = r"^/(?=[A-Za-z]:)"


def path_in_file_url(url: str) -> str:
    """The path that `file://` or `local://` names. On Windows, `file:///C:/data` is `C:/data`."""
    path = url.partition("://")[2].removeprefix("localhost")
    return re.sub(_SLASH_BEFORE_A_DRIVE, "", path) if sys.platform == "win32" else path


def as_path_or_url(location: PathOrUrl) -> Path | str:
    """What a method that saves returns: a URL as it was given, and anything else as a `Path`."""
    return str(location) if "://" in str(location) else Path(location)


def public_name(location: str | os.PathLike[str]) -> str:
    """A name for a report that may be published: no absolute path, password or query string."""
    text = os.fsdecode(location).rpartition("::")[2]
    if text.startswith("file://"):
        text = path_in_file_url(text)
    text = text.encode(errors="replace").decode()  # a file's name need not be valid Unicode
    if "://" in text:
        url = urlsplit(text)
        host = url.netloc.rpartition("@")[2]
        return f"{url.scheme}://{host}{url.path}"
    path = os.path.abspath(text)
    working_folder = os.path.join(os.getcwd(), "")
    if os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(working_folder)):
        return path[len(working_folder) :].replace(os.sep, "/") or "."
    return os.path.basename(path)


def without_credentials(text: str) -> str:
    """The URLs in `text` lose their passwords and queries."""
    return re.sub(f"{_PASSWORD}|{_QUERY}", "", text)


def without_secrets(message: str) -> str:
    """A message to publish: URLs lose their credentials, and absolute paths their folders."""
    message = without_credentials(message.replace("file://", ""))
    return re.sub(_FOLDERS_OF_AN_ABSOLUTE_PATH, "", message)


def _open_remote(filesystem: "AbstractFileSystem", path: str) -> BinaryIO:
    """fsspec fetches it in ranges of bytes, which not every server can give."""
    file = patiently(lambda: filesystem.open(path, "rb"))
    cache = getattr(file, "cache", None)
    if hasattr(cache, "fetcher"):
        file.cache.fetcher = _checked(file.cache.fetcher)
    return cast(BinaryIO, file)


def _checked(fetch: _Fetcher) -> _Fetcher:
    def fetch_checked(start: int, end: int) -> bytes:
        try:
            content = fetch(start, end)
        except ValueError as error:
            if "range requests" not in str(error):
                raise
            raise DataprepError(_NO_RANGES) from None
        # The Hub's filesystem would pass the whole file on as if it were that part.
        return content[start:end] if len(content) > end - start else content

    return fetch_checked


@dataclass(frozen=True)
class Location:
    """A file or a folder, on this machine or behind an fsspec URL. It need not exist."""

    path: str  # absolute, within its filesystem
    filesystem: "AbstractFileSystem | None" = None  # None on this machine
    container: "Location | None" = None  # for a chained URL, such as zip://a.jsonl::b.zip, the last link
    label: str = field(default="", compare=False)  # for messages: as the user spelled it, without credentials

    @classmethod
    def parse(cls, given: "PathOrUrl | Location") -> "Location":
        if isinstance(given, Location):
            return given
        text = os.fsdecode(given)
        if text.startswith(_LOCAL_SCHEMES):
            return cls._parse_path(path_in_file_url(text))
        if "://" in text:
            return cls._parse_url(text)
        return cls._parse_path(text)

    @classmethod
    def _parse_path(cls, text: str) -> "Location":
        path = os.path.expanduser(text)
        # After a link, ".." leads somewhere else than the spelling suggests.
        make_absolute = os.path.realpath if ".." in Path(path).parts else os.path.abspath
        return cls(make_absolute(path), label=text)

    @classmethod
    def _parse_url(cls, url: str) -> "Location":
        import fsspec

        label = without_credentials(url)
        try:
            filesystem, path = fsspec.url_to_fs(url)
        except FileNotFoundError:
            raise DataprepError(f"{label}: no such file or folder. Check the URL and your access to it.") from None
        except Exception as error:  # each scheme's package raises its own types
            raise DataprepError(f"{label} cannot be opened: {error}") from None
        is_web = url.startswith(("http://", "https://"))
        container = cls.parse(url.rpartition("::")[2]) if "::" in url and not is_web else None
        return cls(path if is_web else path.rstrip("/"), filesystem, container, label)

    @property
    def is_local(self) -> bool:
        return self.filesystem is None

    @property
    def is_in_hub_repository(self) -> bool:
        return getattr(self.filesystem, "protocol", None) == "hf" and not self.path.startswith("buckets/")

    @property
    def is_at_hub_commit(self) -> bool:
        return self.is_in_hub_repository and _HUB_COMMIT.search(self.path) is not None

    @property
    def local_path(self) -> Path:
        if not self.is_local:
            raise TypeError(f"{self} is not on this machine.")
        return Path(self.path)

    @property
    def url(self) -> str:
        """In full, so that `parse` gives it back in any process. It may hold credentials, so never show it."""
        if self.filesystem is None:
            return self.path
        url = str(self.filesystem.unstrip_protocol(self.path))
        return f"{url}::{self.container.url}" if self.container else url

    @property
    def public_name(self) -> str:
        """For reports, which may be published."""
        if self.filesystem is None:
            return public_name(self.path)
        return public_name(self.filesystem.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> "Location":
        parent = replace(self, path=os.path.dirname(self.path))
        return replace(parent, label=without_credentials(parent.url))

    def __truediv__(self, name: str) -> "Location":
        """`name` is relative, and may have several parts with slashes between them."""
        join = os.path.join if self.is_local else posixpath.join
        path = join(self.path, name.replace("/", os.sep) if self.is_local else name)  # as `parse` would spell it
        return Location(path, self.filesystem, self.container, join(self.label, name))

    def __str__(self) -> str:
        return self.label

    def cache_key(self) -> str:
        return self.url

    def fresh_filesystem(self) -> "AbstractFileSystem":
        filesystem = cast("AbstractFileSystem", self.filesystem)
        # Other processes write there too. A commit never changes, and listing it again would use up the Hub's quota.
        if not self.is_at_hub_commit:
            filesystem.invalidate_cache()
        return filesystem

    def open(self) -> BinaryIO:
        """For reading. To write, use `io.writing`."""
        if self.is_local:
            return open(self.path, "rb")
        return _open_remote(self.fresh_filesystem(), self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def is_file(self) -> bool:
        if self.is_local:
            return os.path.isfile(self.path)
        return bool(self.fresh_filesystem().isfile(self.path))

    def stamp(self) -> str | None:
        """It changes whenever the file does, and costs no reading. None if the storage offers no such thing."""
        try:
            if self.is_local:
                status = os.stat(self.path)
                return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            if self.container is not None and self.container.is_file():  # as for a file in a zip archive
                return self.container.stamp()
            facts = {name.lower(): value for name, value in self.fresh_filesystem().info(self.path).items()}
        except (FileNotFoundError, NotADirectoryError):
            return "absent"
        except (OSError, ValueError):
            return None
        validators = [str(facts[name]) for name in (*_CHECKSUMS, *_TIMES) if facts.get(name)]
        return f"{facts.get('size')} {validators}" if validators else None

    def names(self) -> set[str]:
        """What a folder holds directly. One that does not exist holds nothing."""
        try:
            if self.is_local:
                return set(os.listdir(self.path))
            paths = self.fresh_filesystem().ls(f"{self.path}/", detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return set()
        return {posixpath.basename(path.rstrip("/")) for path in paths if path.rstrip("/") != self.path}

    def files(self) -> set[str]:
        """The relative names of all the files below a folder. Links to folders are not followed."""
        if not self.is_local:
            prefix = f"{self.path}/"
            paths = self.fresh_filesystem().find(self.path)
            return {path.removeprefix(prefix) for path in paths if path.startswith(prefix) and not path.endswith("/")}
        return {
            Path(folder, name).relative_to(self.path).as_posix()
            for folder, _, names in os.walk(self.path)
            for name in names
        }

    def remove_file(self) -> None:
        with suppress(FileNotFoundError):
            if self.is_local:
                os.unlink(self.path)
            else:
                self.fresh_filesystem().rm_file(self.path)

    def remove_folder(self) -> None:
        """With all that is in it, so it is only for folders that hold nothing but our own work."""
        if self.is_local:
            shutil.rmtree(self.path, ignore_errors=True)
            return
        for name in self.files():  # one by one, since fsspec's `rm` would read brackets as a pattern
            (self / name).remove_file()

    def remove_empty_folders(self) -> None:
        """This one and those below it. Object storage has none."""
        if not self.is_local:
            return
        for folder, _, _ in os.walk(self.path, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
