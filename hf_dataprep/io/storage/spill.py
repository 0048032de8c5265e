"""A temporary file for what is only worth keeping while there is room, since it can be made again."""

import shutil
import tempfile
import threading
import weakref
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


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
