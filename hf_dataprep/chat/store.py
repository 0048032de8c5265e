"""Encoded chats, set aside on disk so that only a few numbers for each stay in memory."""

import tempfile
import threading
from array import array
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_MEMORY_BYTES = 32 << 20


class Blobs:
    """An append-only temporary file that threads share."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115 (unnamed, so it goes with this)
        self._lock = threading.Lock()
        self.source_folders: set[str] = set()  # where its pictures came from, which no output may replace

    def __del__(self) -> None:
        self._file.close()

    def append(self, data: Any) -> int:
        with self._lock:
            start = self._file.seek(0, 2)
            self._file.write(data)
        return start

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


class StoredPicture(NamedTuple):
    blobs: Blobs
    start: int
    size: int
    grid: tuple[int, int]

    def read(self) -> bytes:
        return self.blobs.read(self.start, self.size)


@dataclass(slots=True)
class Encoded:
    """One chat. An id that is not learned is held as ~id."""

    signed_ids: np.ndarray
    pictures: tuple[StoredPicture, ...] = ()
    tiles: int = 0
    group: Any = None
    notes: set[str] = field(default_factory=set)


class Chats:
    """Chats are numbered in the order added."""

    def __init__(self) -> None:
        self._blobs = Blobs()
        self.rows, self.lengths, self.learned, self.tiles, self.groups, self._starts = (array("q") for _ in range(6))
        self.pictures: dict[int, tuple[StoredPicture, ...]] = {}
        self.group_numbers: dict[Hashable, int] = {}
        self.notes: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.rows)

    def extend(self, chats: list[tuple[int, Encoded]]) -> None:
        """Add chats, each with its row's number."""
        if not chats:
            return
        ids = np.concatenate([chat.signed_ids for _, chat in chats])
        lengths = np.array([len(chat.signed_ids) for _, chat in chats], np.int64)
        starts = np.cumsum(lengths) - lengths
        self.pictures |= {len(self) + i: chat.pictures for i, (_, chat) in enumerate(chats) if chat.pictures}
        self._starts.extend((self._blobs.append(ids.data) + 4 * starts).tolist())
        self.lengths.extend(lengths.tolist())
        self.learned.extend(np.add.reduceat(ids >= 0, starts, dtype=np.int64).tolist())
        for row, chat in chats:
            self.rows.append(row)
            self.tiles.append(chat.tiles)
            self.groups.append(self.group_numbers.setdefault(chat.group, len(self.group_numbers)))
            if chat.notes:
                self.notes.update(chat.notes)

    def signed_ids(self, numbers: list[int]) -> np.ndarray:
        """These chats' ids, end to end."""
        return np.frombuffer(
            b"".join(self._blobs.read(self._starts[n], 4 * self.lengths[n]) for n in numbers), np.int32
        )


def split_signed(signed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`input_ids` and `labels`."""
    return signed_ids ^ (signed_ids >> 31), np.where(signed_ids < 0, np.int32(-100), signed_ids)
