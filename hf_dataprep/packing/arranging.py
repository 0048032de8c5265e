"""Which sequences share a pack, and the order of the packs. It works on numbers alone, and reads no ids."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hf_dataprep.packing.bins import assign
from hf_dataprep.packing.options import PackingOptions
from hf_dataprep.packing.store import Numbers, SequenceStore

_SHUFFLE_STREAM = 1  # with the seed, it names the generator that shuffles packs; a mix draws from stream 0


class PackLimits(NamedTuple):
    """The most that one pack holds."""

    tokens: int
    tiles: int | None = None


@dataclass(frozen=True)
class Arrangement:
    """Pack i holds the sequences `members[bounds[i]:bounds[i + 1]]`, by their numbers in the store."""

    members: Numbers
    bounds: Numbers

    @property
    def num_packs(self) -> int:
        return len(self.bounds) - 1

    def members_by_pack(self) -> list[Numbers]:
        return [self.members[start:end] for start, end in pairwise(self.bounds)]

    def packs(self, first: int, end: int) -> "Arrangement":
        """The packs from `first` up to `end`, as an arrangement of their own."""
        bounds = self.bounds[first : end + 1]
        return Arrangement(self.members[bounds[0] : bounds[-1]], bounds - bounds[0])


def arrange(
    store: SequenceStore, limits: PackLimits, options: PackingOptions, drawn: Numbers | None = None
) -> Arrangement:
    """Put sequences into packs. `drawn` lists those to pack, in order and with any repeats; by default it is all."""
    if drawn is None:
        drawn = np.arange(len(store))
    pack_numbers = _fill_packs(store, drawn, limits, options)
    pack_numbers = _in_final_order(pack_numbers, options)

    is_kept = pack_numbers >= options.skip_packs
    drawn = drawn[is_kept]
    pack_numbers = pack_numbers[is_kept] - options.skip_packs

    members = drawn[np.argsort(pack_numbers, kind="stable")]
    return Arrangement(members, bounds=np.append(0, np.cumsum(np.bincount(pack_numbers))))


def _fill_packs(store: SequenceStore, drawn: Numbers, limits: PackLimits, options: PackingOptions) -> Numbers:
    """The number of each drawn sequence's pack."""
    lengths = store.lengths[drawn]
    tiles = store.tiles[drawn]
    pack_numbers = np.zeros(len(drawn), np.int64)
    num_packs = 0
    for pool in _pools(store, drawn, options):
        in_pool = assign(lengths[pool], tiles[pool], limits.tokens, limits.tiles, options.strategy)
        pack_numbers[pool] = num_packs + in_pool.astype(np.int64)
        num_packs += int(in_pool.max()) + 1
    return pack_numbers


def _pools(store: SequenceStore, drawn: Numbers, options: PackingOptions) -> list[Numbers]:
    """Sort the positions in `drawn` into the sets that may share packs: one for each group in each window."""
    if len(drawn) == 0:
        return []
    pool_numbers = store.groups[drawn]
    if options.window and options.strategy == "best_fit":
        windows = np.arange(len(drawn)) // options.window
        pool_numbers = pool_numbers + windows * len(store.group_values)
    by_pool = np.argsort(pool_numbers, kind="stable")
    pool_starts = np.flatnonzero(np.diff(pool_numbers[by_pool])) + 1
    return np.split(by_pool, pool_starts)


def _in_final_order(pack_numbers: Numbers, options: PackingOptions) -> Numbers:
    """Number the packs anew: at random, or else in the order of their first sequences."""
    _, first_members = np.unique(pack_numbers, return_index=True)
    if options.shuffle:
        generator = np.random.default_rng([options.seed, _SHUFFLE_STREAM])
        new_numbers = generator.permutation(len(first_members))
    else:
        new_numbers = np.argsort(np.argsort(first_members))  # the rank of each
    return new_numbers[pack_numbers]
