"""A file that appears under its name whole, or not at all, in any storage."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import BinaryIO

from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.renaming import rename

PARTIAL_MARK = ".partial-"


class NewFile:
    """Write to `file`, then `commit`. As a context manager it commits unless the block fails."""

    file: BinaryIO

    def __init__(self, location: Location) -> None:
        self._location = location
        self._partial_path = f"{location.path}{PARTIAL_MARK}{uuid.uuid4().hex[:8]}"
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
