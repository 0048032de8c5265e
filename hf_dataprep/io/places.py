"""Files that may be local or behind an fsspec URL, written whole or not at all."""

import json
import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from hf_dataprep.errors import DataprepError

_held: set[str] = set()


def is_remote(location: Any) -> bool:
    return "://" in str(location)


def absolute(location: Any) -> str:
    return str(location).rstrip("/") if is_remote(location) else os.path.abspath(os.path.expanduser(location))


def filesystem_of(location: str) -> tuple[Any, str]:
    import fsspec

    try:
        filesystem, path = fsspec.url_to_fs(location) if is_remote(location) else (fsspec.filesystem("file"), location)
    except ImportError as error:
        raise DataprepError(f"{location.partition(':')[0]}:// cannot be opened: {error}") from None
    filesystem.invalidate_cache()  # other processes write here too
    return filesystem, path


def open_to_read(location: str) -> IO[bytes]:
    filesystem, path = filesystem_of(location)
    file: IO[bytes] = filesystem.open(path, "rb") if is_remote(location) else open(path, "rb")  # noqa: SIM115
    return file


def names_in(location: str) -> set[str]:
    filesystem, path = filesystem_of(location)
    try:
        return {name.rstrip("/").rpartition("/")[2] for name in filesystem.ls(path, detail=False)}
    except FileNotFoundError:
        return set()


def remove(location: str) -> None:
    filesystem, path = filesystem_of(location)
    for file in filesystem.find(path) if is_remote(location) else ():  # `rm` would read brackets as a pattern
        filesystem.rm_file(file)
    if not is_remote(location):
        with suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)


class NewFile:
    """It appears under its name only on `commit`."""

    def __init__(self, location: str) -> None:
        self._location, self._partial = location, f"{location}.partial-{uuid.uuid4().hex[:8]}"
        if is_remote(location):
            filesystem, path = filesystem_of(location)
            self.file: Any = filesystem.open(path, "wb", autocommit=False)
        else:
            os.makedirs(os.path.dirname(location), exist_ok=True)
            self.file = open(self._partial, "wb")  # noqa: SIM115

    def commit(self) -> None:
        self.file.close()
        self.file.commit() if is_remote(self._location) else os.replace(self._partial, self._location)

    def discard(self) -> None:
        with suppress(Exception):  # it is called while another error, such as a full disk, is on its way
            self.file.close()
        with suppress(Exception):
            self.file.discard() if is_remote(self._location) else os.unlink(self._partial)

    def __enter__(self) -> Any:
        return self.file

    def __exit__(self, failure: type | None, *_: Any) -> None:
        try:
            if failure is None:
                return self.commit()
        except BaseException:
            self.discard()
            raise
        return self.discard()


def _is_running(owner: dict[str, Any]) -> bool:
    """A process on another machine cannot be asked, so it counts as running."""
    if owner.get("host") != socket.gethostname() or os.name != "posix":
        return True
    try:
        os.kill(owner["pid"], 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


@contextmanager
def _remote_lock(location: str, refusal: str) -> Iterator[None]:
    filesystem, path = filesystem_of(location)
    with suppress(FileNotFoundError):
        if not _is_running(json.loads(filesystem.cat_file(path))):
            filesystem.rm_file(path)
    try:
        filesystem.pipe_file(
            path, json.dumps({"host": socket.gethostname(), "pid": os.getpid()}).encode(), mode="create"
        )
    except FileExistsError:
        raise DataprepError(f"{refusal} If that run is dead, delete {location}.") from None
    try:
        yield
    finally:
        filesystem.rm_file(path)


@contextmanager
def _local_lock(location: str, refusal: str) -> Iterator[None]:
    """The system releases it when its process dies."""
    import filelock

    try:
        lock = filelock.FileLock(location).acquire(timeout=0)
    except filelock.Timeout:
        raise DataprepError(refusal) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(location)


@contextmanager
def exclusive(destination: Any) -> Iterator[None]:
    """Be the only process that writes `destination`."""
    folder, _, name = absolute(destination).rpartition("/" if is_remote(destination) else os.sep)
    if (location := f"{folder}/.{name[:100]}.lock") in _held:
        yield
        return
    refusal = f"Another run is writing {destination}. Wait for it, or choose another folder."
    with (_remote_lock if is_remote(location) else _local_lock)(location, refusal):
        _held.add(location)
        try:
            yield
        finally:
            _held.remove(location)
