"""MinHash bands: keys that two rows are the likelier to share, the more shingles they share.

Two rows have the same MinHash with a chance equal to their Jaccard similarity s. So they share a band of r MinHashes
with the chance s^r, and none of b bands with the chance (1 - s^r)^b.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.cleaning.duplicates.shingles import ShingleFile
from hf_dataprep.cleaning.words.hashing import scramble
from hf_dataprep.engine.jit import kernel
from hf_dataprep.io.scan.grouping import store_entries
from hf_dataprep.io.scan.scratch import Scratch, StoredBytes
from hf_dataprep.io.scan.stage import Task

BAND_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64)])

_NUM_MINHASHES = 128
_MISS_CHANCE = 0.005  # for a pair right at the threshold. It falls quickly above


@dataclass(frozen=True)
class Banding:
    num_bands: int
    width: int  # MinHashes in a band

    @classmethod
    def for_threshold(cls, threshold: float) -> "Banding":
        """The widest bands that miss few enough pairs, since wide ones bring up the fewest false candidates."""
        for width in range(_NUM_MINHASHES, 0, -1):
            for num_bands in range(1, _NUM_MINHASHES // width + 1):
                if (1 - threshold**width) ** num_bands <= _MISS_CHANCE:
                    return cls(num_bands, width)
        raise ValueError(f"No bands reach the threshold {threshold}.")


@dataclass(frozen=True)
class WantedRows:
    """Some rows of one batch."""

    file: ShingleFile
    first_row: int
    is_wanted: NDArray[np.bool_]


@dataclass(frozen=True)
class MakeBands(Task[Sequence[WantedRows], list[StoredBytes]]):
    label = "Hashing bands"
    banding: Banding

    def run(self, item: Sequence[WantedRows], scratch: Scratch) -> list[StoredBytes]:
        return [store_entries(scratch, self._entries(rows)) for rows in item]

    def _entries(self, rows: WantedRows) -> NDArray[np.void]:
        shingles = rows.file.load()
        indices = np.flatnonzero(rows.is_wanted)
        keys = np.empty((len(indices), self.banding.num_bands), np.uint64)
        _hash_bands(shingles.values, shingles.bounds, indices, _multipliers(), self.banding.width, keys)
        entries = np.empty(keys.shape, BAND_ENTRY)
        entries["key"] = keys
        entries["row"] = (rows.first_row + indices)[:, None]
        return entries.reshape(-1)


def _multipliers() -> NDArray[np.uint32]:
    """Shingles are hashes already, so multiplying by an odd number is enough to put them in a new random order."""
    return np.random.PCG64(0).random_raw(_NUM_MINHASHES).astype(np.uint32) | np.uint32(1)


@kernel
def _hash_bands(
    shingles: NDArray[np.uint64],
    bounds: NDArray[np.int64],
    rows: NDArray[np.int64],
    multipliers: NDArray[np.uint32],
    width: int,
    keys: NDArray[np.uint64],
) -> None:
    minhashes = np.empty(len(multipliers), np.uint32)
    for number, row in enumerate(rows):
        _minhash(shingles[bounds[row] : bounds[row + 1]], multipliers, minhashes)
        for band in range(keys.shape[1]):
            key = np.uint64(band + 1)
            for minhash in minhashes[band * width : (band + 1) * width]:
                key = (key ^ np.uint64(minhash)) * np.uint64(0x9E3779B97F4A7C15)
            keys[number, band] = scramble(key)


@kernel
def _minhash(shingles: NDArray[np.uint64], multipliers: NDArray[np.uint32], minhashes: NDArray[np.uint32]) -> None:
    """The inner loop becomes vector instructions. Taking four shingles at once spares loads and stores."""
    minhashes[:] = 0xFFFFFFFF
    last = len(shingles) - 1
    for index in range(0, len(shingles), 4):
        first = np.uint32(shingles[index])
        second = np.uint32(shingles[min(index + 1, last)])
        third = np.uint32(shingles[min(index + 2, last)])
        fourth = np.uint32(shingles[min(index + 3, last)])
        for lane in range(len(multipliers)):
            multiplier = multipliers[lane]
            least = min(np.uint32(first * multiplier), np.uint32(second * multiplier))
            least = min(least, np.uint32(third * multiplier), np.uint32(fourth * multiplier))
            minhashes[lane] = min(minhashes[lane], least)
