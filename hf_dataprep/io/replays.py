"""Keeps a compressed file's content from its first reading, while there is room for it."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# ---
# A temporary file for what is only worth keeping while there is room, since it can be made again.


class Spilled(NamedTuple):
    start: int
    size: int


class Spill:
    """It takes at most `most_bytes`, and stops while most of the disk's free room is left. Threads may share it."""

    def __init__(self, most_bytes: int) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lasts as long as this object)
        self._room = min(most_bytes, shutil.disk_usage(tempfile.gettempdir()).free // 8)
        self._end = 0
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def write(self, content: bytes | memoryview) -> Spilled | None:
        """None if there is no room."""
        size = memoryview(content).nbytes
        with self._lock:
            if self._end + size > self._room:
                return None
            try:
                self._file.seek(self._end)
                written = self._file.write(content)
            except OSError:
                written = 0
            if written != size:  # the disk is full after all
                self._room = 0
                return None
            self._end += size
            return Spilled(self._end - size, size)

    def read(self, spilled: Spilled) -> NDArray[np.uint8]:
        content = np.empty(spilled.size, np.uint8)
        with self._lock:
            self._file.seek(spilled.start)
            self._file.readinto(content.data)
        return content


# ---
# Keeps a compressed file's content from its first reading, since a job may go over its input three times.


SLOW_TO_DECOMPRESS = (".gz", ".bz2", ".xz")  # zstd is about as quick as reading a copy
_MOST_BYTES = 8 << 30


class Replays:
    """For the inputs of one corpus. A file is kept only if it was read to its end, and there was room for all of it."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Spilled]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Replays, ()

    @cached_property
    def _spill(self) -> Spill:
        return Spill(_MOST_BYTES)

    def replay(self, version: str) -> Iterator[bytes] | None:
        parts = self._parts.get(version)
        return None if parts is None else (self._spill.read(part).tobytes() for part in parts)

    def record(self, version: str, content: Iterator[bytes]) -> Iterator[bytes]:
        parts = []
        has_room = True
        for data in content:
            spilled = self._spill.write(data) if has_room else None
            if spilled is None:
                has_room = False
            else:
                parts.append(spilled)
            yield data
        if has_room:
            self._parts[version] = parts
