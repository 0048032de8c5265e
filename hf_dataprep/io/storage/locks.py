"""Keeps two runs from writing one destination. The lock is a hidden file beside it."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.location import Location

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# A command locks its folder for the whole job, and the writer then asks for the same lock.
_held_here: set[Location] = set()


@contextmanager
def exclusive(destination: Location) -> Iterator[None]:
    """Be the only process that writes `destination`."""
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
