"""Finds the texts that lie mostly inside another, in sets of any size. `overlap.py` is finer, but needs a small set.

A text's *fingerprints* are a sample of its phrases of eight words: the lowest hash of every eight in a row (winnowing,
Schleimer et al., 2003). So texts that share fifteen words share a fingerprint. They are matched on disk, as bands are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hf_dataprep.cleaning.minhash import SHINGLE_WORDS, ShingleStore, StoredShingles, WantedRows, shingles_of
from hf_dataprep.cleaning.phrases import Hashed, Numbers, spread
from hf_dataprep.core.kernels import kernel
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.grouping import GroupReducer, Groups, RowGroups, store_entries
from hf_dataprep.pipeline.kept import joined
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Task

_PHRASE_WORDS = 8
_WINDOW = 8  # phrases
_LEAST_SHARED = 3  # fingerprints, which is about 25 words
_MOST_HOLDERS = 8  # a phrase that more texts have is boilerplate. It also bounds the pairs that a phrase makes

# `size` is the number of the text's fingerprints, and of a pair's the smaller.
_FINGERPRINT = np.dtype([("key", np.uint64), ("row", np.int64), ("size", np.int32)])
_PAIR = np.dtype([("key", np.uint64), ("row", np.int64), ("size", np.int32), ("shared", np.int32)])


class Contained(NamedTuple):
    """Pairs of texts, of which one has over half of the other."""

    later: np.ndarray
    earlier: np.ndarray
    shares: np.ndarray


def find_contained(
    workspace: Workspace, batches: Sequence[StoredShingles], others: Sequence[StoredShingles] = ()
) -> Contained:
    """The pairs among these texts, or else those with an `earlier` text among the `others`.

    Each set's texts are numbered from 0. Of exact copies, only the first can be `earlier`.
    """
    if not batches:
        return Contained(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    every_batch = [*others, *batches]
    bounds = np.cumsum([0, *(len(batch.text_bytes) for batch in every_batch)])
    num_texts, num_others = int(bounds[-1]), int(bounds[len(others)])
    digests = joined((batch.digests[:, 0] for batch in others or batches), np.uint64)
    is_wanted = np.arange(num_texts) >= len(digests)
    is_wanted[np.unique(digests, return_index=True)[1]] = True

    store = ShingleStore([batch.file for batch in every_batch], bounds[:-1])
    fingerprints = RowGroups.of(workspace, _FINGERPRINT, workspace.run(_TakeFingerprints(), store.in_parts(is_wanted)))
    pairs = RowGroups(workspace, _PAIR)
    for stored in fingerprints.reduce(_PairHolders(num_texts, num_others)):
        pairs.add(stored)
    later, earlier, shares = map(np.concatenate, zip(*pairs.reduce(_AddUp(num_texts)), strict=True))
    return Contained(later - num_others, earlier, shares)


@dataclass(frozen=True)
class _TakeFingerprints(Task[Sequence[WantedRows], list[StoredBytes]]):
    label = "Sampling phrases"

    def run(self, item: Sequence[WantedRows], scratch: Scratch) -> list[StoredBytes]:
        stored = []
        for rows in item:
            tokens = rows.file.load()
            indices = np.flatnonzero(rows.is_wanted & (tokens.counts >= _PHRASE_WORDS + _WINDOW))
            keys, sizes = _winnow(shingles_of(tokens.values), tokens.bounds[indices], tokens.bounds[indices + 1])
            entries = np.empty(len(keys), _FINGERPRINT)
            entries["key"] = keys
            entries["row"] = np.repeat(rows.first_row + indices, sizes)
            entries["size"] = np.repeat(sizes, sizes)
            stored.append(store_entries(scratch, entries))
        return stored


@kernel
def _winnow(shingles: Hashed, starts: Numbers, ends: Numbers) -> tuple[Hashed, Numbers]:
    """The fingerprints of these stretches of words, end to end, and how many each has. Two shingles make a phrase."""
    overhang = _PHRASE_WORDS - SHINGLE_WORDS
    phrases = shingles[:-overhang] * np.uint64(3) + shingles[overhang:]
    keys = np.empty(len(phrases), np.uint64)
    sizes = np.zeros(len(starts), np.int64)
    count = 0
    for text in range(len(starts)):
        for start in range(starts[text], ends[text] - _PHRASE_WORDS - _WINDOW + 2):
            lowest = phrases[start]
            for offset in range(1, _WINDOW):
                lowest = min(lowest, phrases[start + offset])
            if sizes[text] == 0 or keys[count - 1] != lowest:
                keys[count] = lowest
                count += 1
                sizes[text] += 1
    return keys[:count], sizes


@dataclass(frozen=True)
class _PairHolders(GroupReducer[StoredBytes]):
    """Pairs each text that has a fingerprint with the earlier ones. If there are others, it pairs ours with those."""

    num_texts: int
    num_others: int

    def reduce(self, groups: Groups, scratch: Scratch) -> StoredBytes:
        lengths = np.diff(groups.bounds)
        owners, places = spread(groups.bounds[:-1][lengths > 1], lengths[lengths > 1])
        # A text may have a fingerprint several times.
        is_new = (np.diff(groups.entries["row"][places], prepend=-1) != 0) | (np.diff(owners, prepend=-1) != 0)
        times = np.diff(np.flatnonzero(np.append(is_new, True)))
        entries, owners = groups.entries[places[is_new]], owners[is_new]
        rows, sizes = entries["row"], entries["size"]

        firsts = np.searchsorted(owners, owners)
        holders = np.bincount(owners, rows < (self.num_others or self.num_texts)).astype(np.int64)[owners]
        is_paired = (holders <= _MOST_HOLDERS) & (rows >= self.num_others)
        later, earlier = spread(firsts, np.minimum(np.arange(len(rows)) - firsts, holders) * is_paired)
        keys, one, inverse = np.unique(
            rows[later] * self.num_texts + rows[earlier], return_index=True, return_inverse=True
        )
        pairs = np.empty(len(keys), _PAIR)
        pairs["key"] = keys
        pairs["row"] = rows[later[one]]
        pairs["size"] = np.minimum(sizes[later[one]], sizes[earlier[one]])
        pairs["shared"] = np.bincount(inverse, np.minimum(times[later], times[earlier]))
        return store_entries(scratch, pairs)


@dataclass(frozen=True)
class _AddUp(GroupReducer[Contained]):
    num_texts: int

    def reduce(self, groups: Groups, scratch: Scratch) -> Contained:
        pairs = groups.entries[groups.bounds[:-1]]
        shared = np.diff(np.append(0, np.cumsum(groups.entries["shared"]))[groups.bounds])
        is_match = (shared >= _LEAST_SHARED) & (2 * shared > pairs["size"])
        later, earlier = np.divmod(pairs["key"][is_match].astype(np.int64), self.num_texts)
        return Contained(later, earlier, shared[is_match] / pairs["size"][is_match])
