"""Packs as Arrow tables, built from the stored chats only when they are read."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.bins import assign
from hf_dataprep.chat.codec import ChatCodec
from hf_dataprep.chat.options import PackingOptions
from hf_dataprep.chat.store import Chats, split_signed
from hf_dataprep.io.arrow_types import rows_to_table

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


class Packs:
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
        self.num_rows = len(self.bounds) - 1
        self._chats, self._layout, self._rows = chats, codec.layout.name, np.array(chats.rows)
        fields = TEXT_FIELDS | (MEDIA_FIELDS if has_media or chats.pictures else {})
        self._group_by = None if packing.group_by in fields else packing.group_by
        if self._group_by:
            self._groups = rows_to_table([{"": value} for value in chats.group_numbers or [None]])[0]
            fields = fields | {self._group_by: self._groups.type}
        self.schema = pa.schema(fields)
        sizes = 12 * np.array(chats.lengths)
        for number, pictures in chats.pictures.items():
            sizes[number] += sum(picture.size for picture in pictures)
        self._byte_ends = np.append(0, np.cumsum(sizes[self.members]))[self.bounds]
        self.nbytes = int(self._byte_ends[-1])

    def table(self, first: int, last: int) -> pa.Table:
        span = slice(self.bounds[first], self.bounds[last])
        members, lengths = self.members[span].tolist(), self.lengths[span]
        by_chat = (self.bounds[first : last + 1] - span.start).astype(np.int32)
        starts = np.append(0, np.cumsum(lengths)).astype(np.int32)
        positions = np.arange(starts[-1], dtype=np.int32) - np.repeat(starts[:-1], lengths)
        ids, labels = split_signed(self._chats.signed_ids(members))
        columns = [pa.ListArray.from_arrays(starts[by_chat], values) for values in (ids, labels, positions)]
        columns += [
            pa.ListArray.from_arrays(by_chat, values) for values in (lengths.astype(np.int32), self._rows[members])
        ]
        packs = [members[start:end] for start, end in pairwise(by_chat.tolist())]
        if "images" in self.schema.names:
            pictures = [[one for chat in pack for one in self._chats.pictures.get(chat, ())] for pack in packs]
            columns.append(pa.array([[one.read() for one in pack] for pack in pictures], MEDIA_FIELDS["images"]))
            columns.append(pa.array([[one.grid for one in pack] for pack in pictures], MEDIA_FIELDS["image_grids"]))
            columns.append(pa.array([self._layout] * len(packs), pa.string()))
        if self._group_by:
            columns.append(self._groups.take(pa.array([self._chats.groups[pack[0]] for pack in packs], pa.int64())))
        return pa.Table.from_arrays(columns, schema=self.schema)

    def tables(self) -> Iterator[pa.Table]:
        cuts = np.flatnonzero(np.diff(self._byte_ends[:-1] // _TABLE_BYTES)) + 1
        for first, last in pairwise([0, *cuts.tolist(), self.num_rows] if self.num_rows else []):
            yield self.table(first, last)
