"""A row's shingles, which are the hashes of its word 5-grams, and its MinHash bands.

Shingles wait in scratch, so that any two rows can be compared. Bands are keys that two rows are the likelier to share,
the more shingles they share. Two rows have the same MinHash with a chance equal to their Jaccard similarity s. So they
share a band of r MinHashes with the chance s^r, and none of b bands with the chance (1 - s^r)^b.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.cleaning.words import Hashes, decode_character, hash_words, scramble, utf8_of
from hf_dataprep.core.kernels import kernel
from hf_dataprep.pipeline.grouping import store_entries
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Task

_SHINGLE_WORDS = 5

# In a row of fewer words, a sign can be all that matters: "What is 12 * 7?" does not repeat "What is 12 / 7?".
_SHORT_ROW_WORDS = 16
_IS_ASCII_SIGN = np.array([chr(byte) in "#$%&*+-/<=>^" for byte in range(128)])
_HYPHEN = ord("-")

_VALUE_BYTES = 8  # of a shingle, and of a bound
_LARGEST_GAP = 1024  # reading this many unwanted values is cheaper than a second read

BAND_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64)])

_NUM_MINHASHES = 128
_MISS_CHANCE = 0.005  # for a pair right at the threshold. It falls quickly above


@dataclass(frozen=True)
class ShingleFile:
    """The `Hashes` of one batch, in scratch."""

    values: StoredBytes
    bounds: StoredBytes

    def load(self) -> Hashes:
        return Hashes(np.frombuffer(self.values.load(), np.uint64), np.frombuffer(self.bounds.load(), np.int64))


@dataclass(frozen=True)
class StoredShingles:
    """What the driver gets for a batch: a reference, and three numbers a row."""

    file: ShingleFile
    digests: np.ndarray  # the two halves of a 128-bit digest of each text
    text_bytes: np.ndarray


def store_shingles(texts: pa.Array, scratch: Scratch, words: Hashes | None = None) -> StoredShingles:
    """For a stage. One that has the texts' words already can pass them."""
    data, offsets = utf8_of(texts)
    view = data.data
    joined_digests = b"".join([xxhash.xxh3_128_digest(view[start:end]) for start, end in pairwise(offsets.tolist())])
    digests = np.frombuffer(joined_digests, "<u8").reshape(-1, 2)

    words = hash_words(texts) if words is None else words
    shingles = words.ngrams(_SHINGLE_WORDS, at_least_one=True)
    _add_signs(data, offsets, np.flatnonzero(words.counts < _SHORT_ROW_WORDS), shingles.values, shingles.bounds)
    is_wordless = words.counts == 0
    shingles.values[shingles.bounds[:-1][is_wordless]] = digests[is_wordless, 0]  # only a copy matches such a row

    file = ShingleFile(scratch.store_bytes(shingles.values.data), scratch.store_bytes(shingles.bounds.data))
    return StoredShingles(file, digests, np.diff(offsets))


@kernel
def _add_signs(
    data: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    rows: NDArray[np.int64],
    shingles: NDArray[np.uint64],
    bounds: NDArray[np.int64],
) -> None:
    """Mix the signs of each of these rows into its shingles, so that rows with other signs share none."""
    for row in rows:
        text = data[offsets[row] : offsets[row + 1]]
        signs = np.uint64(0)
        position = 0
        while position < len(text):
            point = int(text[position])
            size = 1
            if point < 0x80:
                is_sign = _IS_ASCII_SIGN[point] and not (point == _HYPHEN and _joins_letters(text, position))
            else:
                point, size = decode_character(text, position)
                is_sign = _is_wide_sign(point)
            if is_sign:
                signs = scramble(signs + np.uint64(point))
            position += size
        for index in range(bounds[row], bounds[row + 1]):
            shingles[index] ^= signs


@kernel
def _joins_letters(text: NDArray[np.uint8], position: int) -> bool:
    return 0 < position < len(text) - 1 and text[position - 1] >= ord("A") and text[position + 1] >= ord("A")


@kernel
def _is_wide_sign(point: int) -> bool:
    """The signs of currencies and of mathematics, arrows and emoji."""
    if point < 0x100:
        return 0xA2 <= point <= 0xA5 or point == 0xB1 or point == 0xD7 or point == 0xF7
    return 0x20A0 <= point <= 0x20CF or 0x2190 <= point <= 0x2BFF or 0x1F000 <= point <= 0x1FAFF


@dataclass(frozen=True)
class Spans:
    """Where some rows' shingles are. The rows ascend."""

    files: NDArray[np.int64]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    def take(self, indices: NDArray[np.int64]) -> "Spans":
        return Spans(self.files[indices], self.starts[indices], self.sizes[indices])


@dataclass(frozen=True)
class ShingleStore:
    """Reads the shingles of any rows. It numbers the rows through all its files, and holds nothing for each."""

    files: Sequence[ShingleFile]
    first_rows: NDArray[np.int64]

    def locate(self, rows: NDArray[np.int64]) -> Spans:
        files = np.searchsorted(self.first_rows, rows, side="right") - 1
        indices = rows - self.first_rows[files]
        starts_and_ends = np.empty((len(rows), 2), np.uint64)
        for file, part in _runs(files):
            sizes = np.full_like(indices[part], 2)
            _read_into(starts_and_ends[part].reshape(-1), self.files[file].bounds, indices[part], sizes)
        starts, ends = starts_and_ends.astype(np.int64).T
        return Spans(files, starts.copy(), ends - starts)

    def load(self, spans: Spans) -> Hashes:
        bounds = np.append(0, np.cumsum(spans.sizes))
        values = np.empty(bounds[-1], np.uint64)
        for file, part in _runs(spans.files):
            destination = values[bounds[part.start] : bounds[part.stop]]
            _read_into(destination, self.files[file].values, spans.starts[part], spans.sizes[part])
        return Hashes(values, bounds)


def _runs(ascending: NDArray[np.int64]) -> list[tuple[int, slice]]:
    """Each distinct value, and where it stands."""
    starts = np.flatnonzero(np.diff(ascending, prepend=-1)).tolist()
    return [(int(ascending[start]), slice(start, end)) for start, end in pairwise([*starts, len(ascending)])]


def _read_into(
    destination: NDArray[np.uint64], stored: StoredBytes, starts: NDArray[np.int64], sizes: NDArray[np.int64]
) -> None:
    """Lay these ascending spans of stored values end to end. Spans that lie close together are read at once."""
    ends = starts + sizes
    begins_read = np.append(True, starts[1:] - ends[:-1] > _LARGEST_GAP)
    read_starts = starts[begins_read]
    read_sizes = ends[np.append(begins_read[1:], True)] - read_starts
    byte_starts = stored.start + read_starts * _VALUE_BYTES
    content = b"".join(stored.scratch.read(byte_starts.tolist(), (read_sizes * _VALUE_BYTES).tolist()))

    skipped_before = read_starts - (np.cumsum(read_sizes) - read_sizes)
    starts_in_content = starts - skipped_before[np.cumsum(begins_read) - 1]
    _gather(destination, np.frombuffer(content, np.uint64), starts_in_content, sizes)


@kernel
def _gather(
    destination: NDArray[np.uint64], values: NDArray[np.uint64], starts: NDArray[np.int64], sizes: NDArray[np.int64]
) -> None:
    filled = 0
    for span in range(len(starts)):
        for index in range(starts[span], starts[span] + sizes[span]):
            destination[filled] = values[index]
            filled += 1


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
