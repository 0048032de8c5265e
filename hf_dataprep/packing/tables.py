"""Packs as Arrow tables, which are built from the stored sequences only when they are read.

A pack of two sequences, from rows 7 and 3:

    input_ids       1   40   41    2    1   50    2
    labels       -100 -100   41    2 -100   50    2
    position_ids    0    1    2    3    0    1    2
    seq_lengths     4                   3
    source_rows     7                   3
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.messages import NOT_LEARNED, StoredPicture, input_ids_of, labels_of
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.arrow import list_array
from hf_dataprep.packing.splits import Split
from hf_dataprep.packing.store import Numbers, StoredIds, group_table
from hf_dataprep.pipeline.tables import Tables

_INTEGERS = pa.list_(pa.int32())
_TEXT_FIELDS = {
    "input_ids": _INTEGERS,
    "labels": _INTEGERS,
    "position_ids": _INTEGERS,
    "seq_lengths": _INTEGERS,
    "source_rows": pa.list_(pa.int64()),
}
_MEDIA_FIELDS = {"images": pa.list_(pa.large_binary()), "image_grids": pa.list_(_INTEGERS), "media_layout": pa.string()}

_TABLE_BYTES = 8 << 20
_TOKEN_BYTES = 12  # its id, its label and its position


def media_columns(pictures_by_row: Sequence[Sequence[StoredPicture]], layout: str) -> dict[str, pa.Array]:
    values = {
        "images": [[picture.content.load() for picture in pictures] for pictures in pictures_by_row],
        "image_grids": [[picture.grid for picture in pictures] for pictures in pictures_by_row],
        "media_layout": [layout] * len(pictures_by_row),
    }
    return {name: pa.array(values[name], kind) for name, kind in _MEDIA_FIELDS.items()}


@dataclass(frozen=True)
class _PackTable:
    """Some packs, with just what a worker needs to build their table."""

    schema: pa.Schema
    nbytes: int
    bounds: Numbers  # pack i holds the sequences from bounds[i] up to bounds[i + 1]
    ids: StoredIds
    source_rows: Numbers
    pictures: list[list[StoredPicture]]  # for each pack, if there are media columns
    media_layout: str | None
    groups: pa.Array | None  # for each pack, if there is a group column

    @property
    def num_rows(self) -> int:
        return len(self.bounds) - 1

    def load(self) -> pa.Table:
        signed_ids = self.ids.read()
        lengths = self.ids.lengths.astype(np.int32)
        first_tokens = np.append(0, np.cumsum(lengths)).astype(np.int32)
        positions = np.arange(len(signed_ids), dtype=np.int32) - np.repeat(first_tokens[:-1], lengths)

        labels = labels_of(signed_ids)
        labels[first_tokens[:-1]] = NOT_LEARNED  # nothing predicts the first token of a piece

        token_bounds = first_tokens[self.bounds]
        sequence_bounds = self.bounds.astype(np.int32)
        columns = [
            list_array(input_ids_of(signed_ids), token_bounds),
            list_array(labels, token_bounds),
            list_array(positions, token_bounds),
            list_array(lengths, sequence_bounds),
            list_array(self.source_rows, sequence_bounds),
        ]
        if self.media_layout:
            columns += media_columns(self.pictures, self.media_layout).values()
        if self.groups is not None:
            columns.append(self.groups)
        return pa.Table.from_arrays(columns, schema=self.schema)


def pack_tables(
    split: Split, group_column: str | None, media_layout: str | None, runner: Runner | None = None
) -> Tables:
    """A row for each pack, in tables of about 8 MB. With `media_layout` they have the media columns.

    The workers of `runner` must reach the scratch that holds the split's ids.
    """
    store = split.pieces
    arrangement = split.arrangement
    fields = _TEXT_FIELDS | (_MEDIA_FIELDS if media_layout else {})
    group_values = None
    if group_column and group_column not in fields:
        group_values = group_table(store.group_values or [None]).column(0).chunk(0)
        fields[group_column] = group_values.type
    schema = pa.schema(fields)

    bytes_before = _bytes_before_each_pack(split)
    tables = []
    for first, end in _table_ranges(bytes_before):
        packs = arrangement.packs(first, end)
        first_members = packs.members[packs.bounds[:-1]]
        table = _PackTable(
            schema=schema,
            nbytes=int(bytes_before[end] - bytes_before[first]),
            bounds=packs.bounds,
            ids=store.ids.take(packs.members),
            source_rows=store.rows[packs.members],
            pictures=[store.pictures_of(members) for members in packs.members_by_pack()] if media_layout else [],
            media_layout=media_layout,
            groups=None if group_values is None else group_values.take(store.groups[first_members]),
        )
        tables.append(table)
    return Tables(schema, tables, runner)


def _bytes_before_each_pack(split: Split) -> Numbers:
    """It has one more entry at the end, which is the size of all the packs."""
    sizes = _TOKEN_BYTES * split.pieces.lengths
    for number, pictures in split.pieces.pictures.items():
        sizes[number] += sum(picture.content.size for picture in pictures)
    bytes_before_member = np.append(0, np.cumsum(sizes[split.arrangement.members]))
    return bytes_before_member[split.arrangement.bounds]


def _table_ranges(bytes_before: Numbers) -> list[tuple[int, int]]:
    """The first pack of each table, and the pack after its last."""
    table_numbers = bytes_before[:-1] // _TABLE_BYTES
    _, first_packs = np.unique(table_numbers, return_index=True)
    num_packs = len(table_numbers)
    return list(pairwise([*first_packs.tolist(), num_packs]))
