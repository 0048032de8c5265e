"""Packing a stream of sequences, a window of them at a time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pyarrow as pa

from hf_dataprep.packing.arranging import Arrangement, PackLimits, arrange
from hf_dataprep.packing.options import PackingOptions
from hf_dataprep.packing.planning import Split, plan_split
from hf_dataprep.packing.store import NumberedSequence, Numbers, SequenceStore
from hf_dataprep.packing.tables import ExtraColumns, pack_tables

logger = logging.getLogger(__name__)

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
