"""Finds each row that repeats an earlier one.

1. A stage stores each row's shingles, and gives the driver a digest of its text. Equal digests are exact duplicates.
2. Workers hash the other rows into bands, and group them by band into buckets.
3. They pair each row with earlier rows of its buckets, and compute each pair's Jaccard similarity.

No verdict depends on another, so the result is the same however the work is cut. The modules of these steps number
rows by their place in the `ShingleStore`, and only the removals have the caller's numbers.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.duplicates.bands import BAND_ENTRY, Banding, MakeBands, WantedRows
from hf_dataprep.cleaning.duplicates.candidates import PAIR_ENTRY, REACHES, Buckets, KeepSharedBuckets, ProposePairs
from hf_dataprep.cleaning.duplicates.checking import CheckPairs, Matches
from hf_dataprep.cleaning.duplicates.shingles import ShingleStore, StoredShingles
from hf_dataprep.engine.splitting import in_groups_of
from hf_dataprep.io.scan import grouping
from hf_dataprep.io.scan.grouping import RowGroups
from hf_dataprep.io.scan.scratch import StoredBytes
from hf_dataprep.io.scan.workspace import Workspace
from hf_dataprep.jobs.removals import REMOVED_SCHEMA, removal_table

EXACT = "exact duplicate"
NEAR = "near duplicate"


@dataclass(frozen=True)
class _ShingledBatch:
    stored: StoredShingles
    row_numbers: NDArray[np.int64]
    is_wanted: NDArray[np.bool_]


class ShingledRows:
    """The rows to compare, as the driver collects them from a scan."""

    def __init__(self) -> None:
        self.batches: list[_ShingledBatch] = []

    def add(
        self, stored: StoredShingles, row_numbers: NDArray[np.int64], wanted: NDArray[np.bool_] | None = None
    ) -> None:
        """Add the next batch, with a number for each text. A row that is not `wanted` takes no part."""
        if len(row_numbers) != len(stored.text_bytes):
            raise RuntimeError(f"{len(stored.text_bytes)} texts came with {len(row_numbers)} row numbers.")
        has_text = stored.text_bytes > 0  # rows without any may differ in all else, such as their pictures
        if len(row_numbers):
            self.batches.append(_ShingledBatch(stored, row_numbers, has_text if wanted is None else has_text & wanted))

    def text_bytes(self, num_rows: int) -> NDArray[np.int64]:
        """The size of each text, by row number."""
        sizes = np.zeros(num_rows, np.int64)
        for batch in self.batches:
            sizes[batch.row_numbers] = batch.stored.text_bytes
        return sizes


def find_duplicates(
    workspace: Workspace, rows: ShingledRows, threshold: float, against: ShingledRows | None = None
) -> pa.Table:
    """The removals of the rows that repeat an earlier row, or, if `against` is given, one of its rows instead."""
    if not rows.batches:
        return REMOVED_SCHEMA.empty_table()
    other_batches = against.batches if against else []
    batches = [*other_batches, *rows.batches]
    bounds = np.cumsum([0, *(len(batch.row_numbers) for batch in batches)])
    store = ShingleStore([batch.stored.file for batch in batches], bounds[:-1])
    num_others = int(bounds[len(other_batches)])
    num_matchable = num_others if against else int(bounds[-1])

    is_compared = np.concatenate([batch.is_wanted for batch in batches])
    copies = _exact_copies(batches, is_compared, num_matchable)
    is_compared[copies.rows] = False
    buckets = _buckets(workspace, store, is_compared, Banding.for_threshold(threshold))

    is_unmatched = is_compared.copy()
    is_unmatched[:num_others] = False
    near = _near_copies(workspace, buckets, CheckPairs(store, threshold), is_unmatched, num_matchable)

    row_numbers = np.concatenate([batch.row_numbers for batch in batches])
    tables = []
    for reason, matches in [(EXACT, copies), *((NEAR, matches) for matches in near)]:
        is_ours = matches.rows >= num_others
        table = removal_table(
            row_numbers[matches.rows[is_ours]],
            reason,
            figures=matches.similarities[is_ours],
            matches=row_numbers[matches.earlier[is_ours]],
            match_in="against" if against else "data",
        )
        tables.append(table)
    return pa.concat_tables(tables)


def _exact_copies(batches: list[_ShingledBatch], is_wanted: NDArray[np.bool_], num_matchable: int) -> Matches:
    digests = np.concatenate([batch.stored.digests for batch in batches])
    rows = np.flatnonzero(is_wanted)
    rows = rows[grouping.order_by_key(digests[rows, 0])]
    bounds = grouping.bounds_of_groups(digests[rows, 0])
    firsts = np.repeat(rows[bounds[:-1]], np.diff(bounds))
    is_copy = (rows != firsts) & (firsts < num_matchable) & (digests[rows, 1] == digests[firsts, 1])
    return Matches(rows[is_copy], firsts[is_copy], np.ones(is_copy.sum()))


def _buckets(
    workspace: Workspace, store: ShingleStore, is_compared: NDArray[np.bool_], banding: Banding
) -> list[Buckets]:
    masks = np.split(is_compared, store.first_rows[1:])
    wanted = [
        WantedRows(file, first_row, mask)
        for file, first_row, mask in zip(store.files, store.first_rows.tolist(), masks, strict=True)
        if mask.any()
    ]
    items = list(in_groups_of(wanted, grouping.PARTITION_BYTES, lambda rows: rows.file.values.size))
    bands = _grouped(workspace, BAND_ENTRY, workspace.run(MakeBands(banding), items))
    return [buckets for buckets in bands.reduce(KeepSharedBuckets()) if buckets.rows.size]


def _near_copies(
    workspace: Workspace, buckets: list[Buckets], check: CheckPairs, is_unmatched: NDArray[np.bool_], num_matchable: int
) -> Iterator[Matches]:
    num_paired = 0
    for reach in REACHES:
        propose = ProposePairs(reach, np.packbits(is_unmatched), num_matchable, num_paired)
        pairs = _grouped(workspace, PAIR_ENTRY, workspace.run(propose, buckets))
        if pairs.is_empty:
            return
        for matches in pairs.reduce(check):
            is_unmatched[matches.rows] = False
            yield matches
        num_paired = reach.first


def _grouped(workspace: Workspace, entry_type: np.dtype[np.void], stored: Iterable[list[StoredBytes]]) -> RowGroups:
    groups = RowGroups(workspace, entry_type)
    for entries in chain.from_iterable(stored):
        groups.add(entries)
    return groups
