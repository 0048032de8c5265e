"""Packs as Arrow tables, built from the stored chats only when they are read."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.codec import ChatCodec
from hf_dataprep.chat.options import PackingOptions
from hf_dataprep.io.arrow_types import rows_to_table
from hf_dataprep.io.spool import Tables
from hf_dataprep.packing.bins import assign
from hf_dataprep.packing.store import Chats, StoredPicture, split_signed

_IDS = pa.list_(pa.int32())
TEXT_FIELDS = {
    "input_ids": _IDS,
    "labels": _IDS,
    "position_ids": _IDS,
    "seq_lengths": _IDS,
    "source_rows": pa.list_(pa.int64()),
}
MEDIA_FIELDS = {"images": pa.list_(pa.large_binary()), "image_grids": pa.list_(_IDS), "media_layout": pa.string()}
_TABLE_BYTES = 8 << 20


def _arrange(chats: Chats, drawn: np.ndarray, codec: ChatCodec, packing: PackingOptions) -> np.ndarray:
    """The pack of each drawn chat. Each group, and each window, is packed apart."""
    lengths, tiles, keys = (np.array(column)[drawn] for column in (chats.lengths, chats.tiles, chats.groups))
    if packing.window and packing.strategy == "best_fit":
        keys = keys + np.arange(len(drawn)) // packing.window * len(chats.group_numbers)
    order, packs, used = np.argsort(keys, kind="stable"), np.zeros(len(drawn), np.int64), 0
    for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(drawn) else ():
        limits = codec.options.max_length or 0, codec.options.max_num_image
        packs[members] = used + assign(lengths[members], tiles[members], *limits, packing.strategy).astype(np.int64)
        used = int(packs[members].max()) + 1
    firsts = np.unique(packs, return_index=True)[1]  # packs come in the order of their first chats, unless shuffled
    ranks = (
        np.random.default_rng([packing.seed, 1]).permutation(used)
        if packing.shuffle
        else np.argsort(np.argsort(firsts))
    )
    return np.asarray(ranks[packs])


@dataclass
class _PackTable:
    """Some packs, with just what a worker needs to build their table. The arrays have an entry for each chat."""

    schema: pa.Schema
    bounds: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    homes: np.ndarray
    stashes: list[Any]
    pictures: list[list[StoredPicture]]  # for each pack
    layout: str
    groups: Any
    nbytes: int

    @property
    def num_rows(self) -> int:
        return len(self.bounds) - 1

    def _signed_ids(self) -> np.ndarray:
        pieces = np.empty(len(self.rows), object)
        for home in np.unique(self.homes).tolist():
            mine = np.flatnonzero(self.homes == home)
            pieces[mine] = self.stashes[home].read(self.starts[mine].tolist(), (4 * self.lengths[mine]).tolist())
        return np.frombuffer(b"".join(pieces), np.int32)

    def load(self) -> pa.Table:
        starts = np.append(0, np.cumsum(self.lengths)).astype(np.int32)
        positions = np.arange(starts[-1], dtype=np.int32) - np.repeat(starts[:-1], self.lengths)
        columns = [
            pa.ListArray.from_arrays(starts[self.bounds], one) for one in (*split_signed(self._signed_ids()), positions)
        ]
        columns += [pa.ListArray.from_arrays(self.bounds, one) for one in (self.lengths.astype(np.int32), self.rows)]
        if "images" in self.schema.names:
            columns.append(pa.array([[one.read() for one in pack] for pack in self.pictures], MEDIA_FIELDS["images"]))
            columns.append(
                pa.array([[one.grid for one in pack] for pack in self.pictures], MEDIA_FIELDS["image_grids"])
            )
            columns.append(pa.array([self.layout] * self.num_rows, pa.string()))
        return pa.Table.from_arrays(columns + [self.groups] * (self.groups is not None), schema=self.schema)


class Packs(Tables):
    """Pack i holds the chats `members[bounds[i]:bounds[i + 1]]`. `drawn` lists the chats to pack, with any repeats."""

    def __init__(
        self, chats: Chats, codec: ChatCodec, packing: PackingOptions, has_media: bool, drawn: np.ndarray | None = None
    ) -> None:
        drawn = np.arange(len(chats)) if drawn is None else drawn
        packs = _arrange(chats, drawn, codec, packing)
        kept = packs >= packing.skip_packs
        self.members = drawn[kept][np.argsort(packs[kept], kind="stable")]
        self.bounds = np.append(0, np.cumsum(np.bincount(packs[kept] - packing.skip_packs)))
        self.lengths = np.array(chats.lengths)[self.members]
        fields, groups = TEXT_FIELDS | (MEDIA_FIELDS if has_media or chats.pictures else {}), None
        if packing.group_by and packing.group_by not in fields:
            values = rows_to_table([{"": value} for value in chats.group_numbers or [None]])[0].chunk(0)
            groups = values.take(np.array(chats.groups)[self.members[self.bounds[:-1]]])
            fields = fields | {packing.group_by: groups.type}
        self.schema = pa.schema(fields)
        self.pieces = list(self._cut(chats, codec.layout.name, groups))

    def _cut(self, chats: Chats, layout: str, groups: Any) -> Iterator[_PackTable]:
        sizes = 12 * np.array(chats.lengths)
        for number, pictures in chats.pictures.items():
            sizes[number] += sum(picture.size for picture in pictures)
        ends = np.append(0, np.cumsum(sizes[self.members]))[self.bounds]
        cuts = np.flatnonzero(np.diff(ends[:-1] // _TABLE_BYTES)) + 1
        columns = [np.array(one)[self.members] for one in (chats.rows, chats.starts, chats.lengths, chats.homes)]
        for first, last in pairwise([0, *cuts.tolist(), len(ends) - 1] if len(self.members) else []):
            bounds = self.bounds[first : last + 1]
            packs = (
                self.members[start:end].tolist() for start, end in pairwise(bounds) if "images" in self.schema.names
            )
            rows, starts, lengths, homes = (column[bounds[0] : bounds[-1]] for column in columns)
            yield _PackTable(
                self.schema,
                (bounds - bounds[0]).astype(np.int32),
                rows,
                starts,
                lengths,
                homes,
                chats.stashes,
                [[one for chat in pack for one in chats.pictures.get(chat, ())] for pack in packs],
                layout,
                None if groups is None else groups.take(np.arange(first, last)),
                int(ends[last] - ends[first]),
            )
