"""Packing a stream of sequences, a window of them at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import compress, count, islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.packing.arranging import Arrangement, PackLimits, arrange
from hf_dataprep.packing.options import PackingOptions
from hf_dataprep.packing.store import NumberedSequence, SequenceStore
from hf_dataprep.packing.tables import ExtraColumns, pack_tables

DEFAULT_WINDOW = 10_000


def stream_packs(
    sequences: Iterator[NumberedSequence],
    limits: PackLimits,
    options: PackingOptions,
    extra_columns: Callable[[], ExtraColumns],
) -> Iterator[pa.Table]:
    """Tables of packs. `extra_columns` is asked for each window, since it may depend on what has been read."""
    windows = _arrange_windows(sequences, limits, options)
    tables = (
        table for store, arrangement in windows for table in pack_tables(store, arrangement, extra_columns()).tables()
    )
    return _skip_rows(tables, options.skip_packs)


def _arrange_windows(
    sequences: Iterator[NumberedSequence], limits: PackLimits, options: PackingOptions
) -> Iterator[tuple[SequenceStore, Arrangement]]:
    """`in_order` carries its open packs into the next window, so its packs are the same for any size of window."""
    within_window = replace(options, window=None, skip_packs=0)
    carried: list[NumberedSequence] = []
    for window_number in count():
        arrived = list(islice(sequences, options.window or DEFAULT_WINDOW))
        window = carried + arrived
        if not window:
            return
        store = SequenceStore.of(window)
        arrangement = arrange(store, limits, replace(within_window, seed=options.seed + window_number))

        carried = []
        if options.strategy == "in_order" and arrived:
            is_in_open_pack = _in_open_packs(store, arrangement)
            carried = list(compress(window, is_in_open_pack))
            arrangement = arrange(store, limits, within_window, drawn=np.flatnonzero(~is_in_open_pack))
        yield store, arrangement


def _in_open_packs(store: SequenceStore, arrangement: Arrangement) -> NDArray[np.bool_]:
    """Mark the sequences whose packs may still grow. Each group has one such pack, which holds its last sequence."""
    pack_of = np.empty(len(store), np.int64)
    pack_of[arrangement.members] = np.repeat(np.arange(arrangement.num_packs), np.diff(arrangement.bounds))
    last_of_group = {group: number for number, group in enumerate(store.groups.tolist())}
    open_packs = pack_of[list(last_of_group.values())]
    return np.isin(pack_of, open_packs)


def _skip_rows(tables: Iterable[pa.Table], to_skip: int) -> Iterator[pa.Table]:
    for table in tables:
        if to_skip < table.num_rows:
            yield table.slice(to_skip)
        to_skip = max(to_skip - table.num_rows, 0)
