"""Encoded chats, set aside on disk so that only a few numbers for each stay in memory."""

from array import array
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hf_dataprep.io.stashes import Stash


class StoredPicture(NamedTuple):
    stash: Any
    start: int
    size: int
    grid: tuple[int, int]

    def read(self) -> bytes:
        return bytes(self.stash.read([self.start], [self.size])[0])


@dataclass(slots=True)
class Encoded:
    """One chat. An id that is not learned is held as ~id."""

    signed_ids: np.ndarray
    pictures: tuple[StoredPicture, ...] = ()
    tiles: int = 0
    group: Any = None
    notes: set[str] = field(default_factory=set)


def summarize(chats: list[tuple[int, Encoded]], stash: Any) -> dict[str, Any]:
    """Stash the ids of some numbered chats, and give all that packing needs to know of them."""
    ids = np.concatenate([np.zeros(0, np.int32), *(chat.signed_ids for _, chat in chats)])
    lengths = np.array([len(chat.signed_ids) for _, chat in chats], np.int64)
    starts = np.cumsum(lengths) - lengths
    return {
        "rows": np.array([row for row, _ in chats], np.int64),
        "starts": stash.append(ids.data.cast("B") if len(ids) else b"") + 4 * starts,
        "lengths": lengths,
        "learned": np.add.reduceat(ids >= 0, starts, dtype=np.int64),
        "tiles": np.array([chat.tiles for _, chat in chats], np.int64),
        "groups": [chat.group for _, chat in chats],
        "pictures": {i: [one[1:] for one in chat.pictures] for i, (_, chat) in enumerate(chats) if chat.pictures},
        "notes": dict(Counter(note for _, chat in chats for note in chat.notes)),
    }


class Chats:
    """Chats are numbered in the order added. `homes` says which of `stashes` holds each."""

    def __init__(self) -> None:
        self.rows, self.starts, self.lengths, self.learned, self.tiles, self.groups, self.homes = (
            array("q") for _ in range(7)
        )
        self.stashes: list[Any] = []
        self.pictures: dict[int, tuple[StoredPicture, ...]] = {}
        self.group_numbers: dict[Hashable, int] = {}
        self.notes: Counter[str] = Counter()
        self.media_folders: set[str] = set()

    @classmethod
    def of(cls, chats: list[tuple[int, Encoded]]) -> "Chats":
        """From chats that are in this process, each with its row's number."""
        held, stash = cls(), Stash()
        held.add(summarize(chats, stash), stash, 0)
        held.pictures = {number: chat.pictures for number, (_, chat) in enumerate(chats) if chat.pictures}
        return held

    def __len__(self) -> int:
        return len(self.rows)

    def add(self, summary: dict[str, Any], stash: Any, first_row: int) -> None:
        if not self.stashes or self.stashes[-1] != stash:
            self.stashes.append(stash)
        for number, pictures in summary["pictures"].items():
            self.pictures[len(self) + number] = tuple(
                StoredPicture(stash, one[0], one[1], tuple(one[2])) for one in pictures
            )
        for name in ("starts", "lengths", "learned", "tiles"):
            getattr(self, name).extend(summary[name].tolist())
        self.rows.extend((first_row + summary["rows"]).tolist())
        self.homes.extend([len(self.stashes) - 1] * len(summary["rows"]))
        self.groups.extend(self.group_numbers.setdefault(group, len(self.group_numbers)) for group in summary["groups"])
        self.notes.update(summary["notes"])
        self.media_folders.update(summary.get("media_folders", ()))


def split_signed(signed_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`input_ids` and `labels`."""
    return signed_ids ^ (signed_ids >> 31), np.where(signed_ids < 0, np.int32(-100), signed_ids)
