"""A file that appears whole or not at all, and the lock that keeps two runs from writing one destination."""

import gc
import json
import os
import shutil
import socket
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import TYPE_CHECKING, BinaryIO

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_WAITS = (0.0, 0.05, 0.2, 0.5, 1.0, 3.0)  # seconds before each further try at a rename

# A command locks its folder for the whole job, and the writer then asks for the same lock.
_held_here: set[Location] = set()


def rename(origin: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """It replaces a file. Windows refuses a rename for as long as anything has the file, or one in the folder, open."""
    waits = _WAITS if sys.platform == "win32" else ()
    for wait in waits:
        try:
            os.replace(origin, destination)
            return
        except PermissionError:
            gc.collect()  # a model that was loaded only to check it may still map its weights
            time.sleep(wait)  # a virus scanner opens each new file for a moment
    os.replace(origin, destination)


class NewFile:
    """A file that appears under its name whole, or not at all, in any storage.

    Write to `file`, then `commit`. As a context manager it commits unless the block fails.
    """

    file: BinaryIO

    def __init__(self, location: Location) -> None:
        self._location = location
        self._partial_path = f"{location.path}.partial-{uuid.uuid4().hex[:8]}"
        if location.filesystem is None:
            os.makedirs(os.path.dirname(location.path), exist_ok=True)
            self.file = open(self._partial_path, "wb")  # noqa: SIM115 (`commit` or `discard` closes it)
        else:
            self.file = location.filesystem.open(location.path, "wb", autocommit=False)

    def commit(self) -> None:
        with naming_failures(self._location):
            self.file.close()
            if self._location.is_local:
                rename(self._partial_path, self._location.path)
            else:
                self.file.commit()  # type: ignore[attr-defined]

    def discard(self) -> None:
        # It is called while another error, such as a full disk, is on its way, and must not hide that one.
        with suppress(Exception):
            self.file.close()
        with suppress(Exception):
            if self._location.is_local:
                os.unlink(self._partial_path)
            else:
                self.file.discard()  # type: ignore[attr-defined]

    def __enter__(self) -> BinaryIO:
        return self.file

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self.discard()
            _name_in(error, self._location)
            return
        try:
            self.commit()
        except BaseException:
            self.discard()
            raise


@contextmanager
def naming_failures(place: object) -> Iterator[None]:
    """The system's error for a failed write, unlike that for a failed open, names no file."""
    try:
        yield
    except OSError as error:
        _name_in(error, place)
        raise


def _name_in(error: BaseException, place: object) -> None:
    if isinstance(error, OSError) and error.errno is not None and error.filename is None:
        error.filename = str(place)


def move_file(origin: Location, destination: Location) -> None:
    if origin.is_local and destination.is_local:
        os.makedirs(os.path.dirname(destination.path), exist_ok=True)
        shutil.move(origin.path, destination.path)
        return
    copy_file(origin, destination)
    origin.remove_file()


def copy_file(origin: Location, destination: Location) -> None:
    """Within one store, the bytes do not pass through this process."""
    if destination.filesystem is not None and origin.filesystem == destination.filesystem:
        destination.filesystem.cp_file(origin.path, destination.path)
        return
    with origin.open() as source, NewFile(destination) as copy:
        shutil.copyfileobj(source, copy, 8 << 20)


@contextmanager
def exclusive(destination: Location) -> Iterator[None]:
    """Be the only process that writes `destination`. The lock is a hidden file beside it."""
    real = Location.parse(os.path.realpath(destination.path)) if destination.is_local else destination
    lock = real.parent / f".{real.name[:100]}.lock"
    if lock in _held_here:
        yield
        return
    refusal = f"Another run is writing {destination}. Wait for it, or choose another folder."
    locking = _local_lock(lock, refusal) if lock.filesystem is None else _remote_lock(lock, lock.filesystem, refusal)
    with locking:
        _held_here.add(lock)
        try:
            yield
        finally:
            _held_here.remove(lock)


@contextmanager
def _local_lock(lock: Location, refusal: str) -> Iterator[None]:
    """The system releases it when its process dies."""
    import filelock

    try:
        acquired = filelock.FileLock(lock.path).acquire(timeout=0)
    except filelock.Timeout:
        raise DataprepError(refusal) from None
    with acquired:
        try:
            yield
        finally:
            with suppress(OSError):
                lock.remove_file()


@contextmanager
def _remote_lock(lock: Location, filesystem: "AbstractFileSystem", refusal: str) -> Iterator[None]:
    """Nothing releases it when its process dies, so it says whose it is."""
    with suppress(FileNotFoundError):
        owner = json.loads(lock.read_bytes())
        if not _is_running(owner.get("host"), owner.get("pid")):
            lock.remove_file()
    owner = {"host": socket.gethostname(), "pid": os.getpid()}
    try:
        filesystem.pipe_file(lock.path, json.dumps(owner).encode(), mode="create")
    except FileExistsError:
        raise DataprepError(f"{refusal} If that run is dead, delete {lock}.") from None
    try:
        yield
    finally:
        lock.remove_file()


def _is_running(host: str, process_id: int) -> bool:
    """A process on another machine cannot be asked, so it counts as running."""
    if host != socket.gethostname() or os.name != "posix":
        return True
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
