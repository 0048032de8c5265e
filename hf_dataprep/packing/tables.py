"""Packs as Arrow tables: built from the stored sequences when they are needed, or from a stream a window at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dataprep.chat.messages import NOT_LEARNED, StoredPicture, input_ids_of, labels_of
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.arrow import list_array
from hf_dataprep.packing.bins import Arrangement, PackLimits, arrange
from hf_dataprep.packing.options import PackingOptions
from hf_dataprep.packing.planning import Split, plan_split
from hf_dataprep.packing.store import NumberedSequence, Numbers, SequenceStore, StoredIds, group_table
from hf_dataprep.pipeline.tables import Tables

logger = logging.getLogger(__name__)


# ---
# Packs as Arrow tables, which are built from the stored sequences only when they are read.
#
# A pack of two sequences, from rows 7 and 3:
#
#     input_ids       1   40   41    2    1   50    2
#     labels       -100 -100   41    2 -100   50    2
#     position_ids    0    1    2    3    0    1    2
#     seq_lengths     4                   3
#     source_rows     7                   3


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


class ExtraColumns(NamedTuple):
    """What packs hold besides their ids."""

    group_column: str | None = None  # it gets each pack's group
    media_layout: str = ""  # tells the collator how to turn the pictures into pixels
    expects_media: bool = False  # then the media columns are there even if no sequence has a picture


def media_columns(pictures_by_row: Sequence[Sequence[StoredPicture]], layout: str) -> dict[str, pa.Array]:
    values = {
        "images": [[picture.content.load() for picture in pictures] for pictures in pictures_by_row],
        "image_grids": [[picture.grid for picture in pictures] for pictures in pictures_by_row],
        "media_layout": [layout] * len(pictures_by_row),
    }
    return {name: pa.array(values[name], kind) for name, kind in _MEDIA_FIELDS.items()}


@dataclass(frozen=True)
class PackTable:
    """Some packs, with just what a worker needs to build their table."""

    schema: pa.Schema
    nbytes: int
    bounds: Numbers  # pack i holds the sequences from bounds[i] up to bounds[i + 1]
    ids: StoredIds
    source_rows: Numbers
    pictures: list[list[StoredPicture]] | None  # for each pack, if there are media columns
    media_layout: str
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
        if self.pictures is not None:
            columns += media_columns(self.pictures, self.media_layout).values()
        if self.groups is not None:
            columns.append(self.groups)
        return pa.Table.from_arrays(columns, schema=self.schema)


def pack_tables(
    store: SequenceStore, arrangement: Arrangement, extra: ExtraColumns, runner: Runner | None = None
) -> Tables:
    """A row for each pack, in tables of about 8 MB. The workers of `runner` must reach the store's scratch."""
    fields = dict(_TEXT_FIELDS)
    has_media = extra.expects_media or bool(store.pictures)
    if has_media:
        fields |= _MEDIA_FIELDS
    group_values = None
    if extra.group_column and extra.group_column not in fields:
        group_values = group_table(store.group_values or [None]).column(0).chunk(0)
        fields[extra.group_column] = group_values.type
    schema = pa.schema(fields)

    bytes_before = _bytes_before_each_pack(store, arrangement)
    tables = []
    for first, end in _table_ranges(bytes_before):
        packs = arrangement.packs(first, end)
        first_members = packs.members[packs.bounds[:-1]]
        table = PackTable(
            schema=schema,
            nbytes=int(bytes_before[end] - bytes_before[first]),
            bounds=packs.bounds,
            ids=store.ids.take(packs.members),
            source_rows=store.rows[packs.members],
            pictures=[store.pictures_of(members) for members in packs.members_by_pack()] if has_media else None,
            media_layout=extra.media_layout,
            groups=None if group_values is None else group_values.take(store.groups[first_members]),
        )
        tables.append(table)
    return Tables(schema, tables, runner)


def _bytes_before_each_pack(store: SequenceStore, arrangement: Arrangement) -> Numbers:
    """It has one more entry at the end, which is the size of all the packs."""
    sizes = _TOKEN_BYTES * store.lengths
    for number, pictures in store.pictures.items():
        sizes[number] += sum(picture.content.size for picture in pictures)
    bytes_before_member = np.append(0, np.cumsum(sizes[arrangement.members]))
    return bytes_before_member[arrangement.bounds]


def _table_ranges(bytes_before: Numbers) -> list[tuple[int, int]]:
    """The first pack of each table, and the pack after its last."""
    table_numbers = bytes_before[:-1] // _TABLE_BYTES
    _, first_packs = np.unique(table_numbers, return_index=True)
    num_packs = len(table_numbers)
    return list(pairwise([*first_packs.tolist(), num_packs]))


# ---
# Packing a stream of sequences, a window of them at a time.


DEFAULT_WINDOW = 10_000


def stream_packs(
    sequences: Iterator[NumberedSequence],
    limits: PackLimits,
    options: PackingOptions,
    extra_columns: Callable[[], ExtraColumns],
) -> Iterator[pa.Table]:
    """Tables of packs. `extra_columns` is asked for each window, since it may depend on what has been read."""
    to_skip = options.skip_packs
    for pieces, arrangement in _arrange_windows(sequences, limits, options):
        skipped = min(to_skip, arrangement.num_packs)
        to_skip -= skipped
        kept = arrangement.packs(skipped, arrangement.num_packs)
        yield from pack_tables(pieces, kept, extra_columns()).load_each()


def _arrange_windows(
    sequences: Iterator[NumberedSequence], limits: PackLimits, options: PackingOptions
) -> Iterator[tuple[SequenceStore, Arrangement]]:
    """Strategies that keep the order carry their open packs on, so their packs are the same for any size of window."""
    within_window = replace(options, window=None, skip_packs=0)
    carried: list[NumberedSequence] = []
    for window_number in count():
        arrived = list(islice(sequences, options.window or DEFAULT_WINDOW))
        window = carried + arrived
        if not window:
            return
        store = SequenceStore.of(window)
        seeded = replace(within_window, seed=options.seed + window_number)
        split = plan_split(store, store.whole(), limits, seeded)
        pieces = split.pieces
        arrangement = split.arrangement

        waiting = split.left_over
        if options.strategy == "in_order" and arrived:
            waiting = _in_open_packs(split)
            arrangement = arrange(pieces, limits, within_window, drawn=np.setdiff1d(arrangement.members, waiting))
        yield pieces, arrangement

        if len(waiting) and not arrived:
            logger.warning("Left out %d tokens after the last full pack.", pieces.lengths[waiting].sum())
            return
        carried = [pieces.load(number) for number in waiting.tolist()]


def _in_open_packs(split: Split) -> Numbers:
    """The pieces whose packs may still grow, in order. Each group has one such pack, which holds its last piece."""
    arrangement = split.arrangement
    packed = np.sort(arrangement.members)
    pack_of = np.empty(len(split.pieces), np.int64)
    pack_of[arrangement.members] = np.repeat(np.arange(arrangement.num_packs), np.diff(arrangement.bounds))
    last_of_group = dict(zip(split.pieces.groups[packed].tolist(), packed.tolist(), strict=True))
    open_packs = pack_of[list(last_of_group.values())]
    return packed[np.isin(pack_of[packed], open_packs)]
