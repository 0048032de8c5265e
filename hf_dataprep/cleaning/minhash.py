"""A row's shingles, which are the hashes of its word 5-grams, and its MinHash bands.

Tokens wait in scratch, so that any two rows can be compared. Bands are keys that two rows are the likelier to share,
the more shingles they share. Two rows have the same MinHash with a chance equal to their Jaccard similarity s. So they
share a band of r MinHashes with the chance s^r, and none of b bands with the chance (1 - s^r)^b.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.cleaning.hash_sets import NOT_ZERO
from hf_dataprep.cleaning.tokens import END_OF_PART, PROSE, TURN, hash_tokens, word_of
from hf_dataprep.cleaning.words import BASE, Hashes, LocatedWords, scramble, sizes_of, utf8_of
from hf_dataprep.core.kernels import kernel
from hf_dataprep.core.workers import in_groups_of
from hf_dataprep.io.arrow import text_array
from hf_dataprep.pipeline import grouping
from hf_dataprep.pipeline.scratch import Scratch, StoredBytes
from hf_dataprep.pipeline.stage import Task

SHINGLE_WORDS = 5

_VALUE_BYTES = 8  # of a token, and of a bound
_LARGEST_GAP = 1024  # reading this many unwanted values is cheaper than a second read

BAND_ENTRY = np.dtype([("key", np.uint64), ("row", np.int64)])
IS_END = np.uint64(1)  # the bit of a key that is no band, but the row's first or last words
_END_WORDS = 8
_NUM_OTHER_KEYS = 3  # those two, and all its words

_NUM_MINHASHES = 128
_MISS_CHANCE = 0.005  # for a pair right at the threshold. It falls quickly above


@dataclass(frozen=True)
class ShingleFile:
    """The tokens of one batch, in scratch."""

    values: StoredBytes
    bounds: StoredBytes
    frames: StoredBytes  # a hash of each row's

    def load(self) -> Hashes:
        return Hashes(np.frombuffer(self.values.load(), np.uint64), np.frombuffer(self.bounds.load(), np.int64))


@dataclass(frozen=True)
class StoredShingles:
    """What the driver gets for a batch: a reference, and a few numbers a row."""

    file: ShingleFile
    digests: np.ndarray  # the two halves of a 128-bit digest of each row, with its text composed
    is_composed: np.ndarray
    text_bytes: np.ndarray


class Compared(NamedTuple):
    """What a row is compared by, where that is not simply its text as prose."""

    parts: list[str]  # a chat has one for each turn, and any other row one
    style: int
    frame: str = ""  # rows with different ones never match


def store_shingles(
    texts: pa.Array,
    scratch: Scratch,
    compared: Mapping[int, Compared] | None = None,
    words: LocatedWords | None = None,
) -> StoredShingles:
    """For a stage. `compared` is by the index of a text. `words` are the texts', if the stage has them already."""
    frames = np.zeros(len(texts), np.uint64)
    if compared:
        rows = [compared.get(index) or Compared([text.as_py()], PROSE) for index, text in enumerate(texts)]
        tokens, may_compose = _tokens_of(rows, frames)
        whole = text_array([_whole(row, text) for row, text in zip(rows, texts, strict=True)])
    else:
        tokens, may_compose = hash_tokens(texts, np.full(len(texts), PROSE, np.uint8), words)
        whole = texts

    data, offsets = utf8_of(whole)
    view = data.data
    digests = [xxhash.xxh3_128_digest(view[start:end]) for start, end in pairwise(offsets.tolist())]
    is_composed = np.ones(len(texts), bool)
    for index in np.flatnonzero(may_compose).tolist():
        text = whole[index].as_py()
        if (composed := unicodedata.normalize("NFC", text)) != text:
            digests[index] = xxhash.xxh3_128_digest(composed.encode())
            is_composed[index] = False

    file = ShingleFile(*(scratch.store_bytes(array.data) for array in (tokens.values, tokens.bounds, frames)))
    halves = np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2)
    return StoredShingles(file, halves, is_composed, sizes_of(texts))


def _whole(row: Compared, text: pa.Scalar) -> str:
    """What an exact copy must have."""
    return ("\0".join(row.parts) if row.style == TURN else text.as_py()) + row.frame


def _tokens_of(rows: Sequence[Compared], frames: NDArray[np.uint64]) -> tuple[Hashes, NDArray[np.bool_]]:
    """As `hash_tokens`, with `END_OF_PART` after each turn. It also fills `frames`."""
    num_parts = [len(row.parts) for row in rows]
    part_bounds = np.cumsum([0, *num_parts])
    styles = np.repeat(np.array([row.style for row in rows], np.uint8), num_parts)
    tokens, may_compose = hash_tokens(text_array([part for row in rows for part in row.parts]), styles)

    has_words = iter((tokens.counts > 0).tolist())
    for index, row in enumerate(rows):
        wordless = [part for part in row.parts if not next(has_words)]  # such as "👍", which only its copy matches
        if row.frame or wordless:
            frames[index] = xxhash.xxh3_64_intdigest(ascii([row.frame, wordless]).encode())

    is_turn = styles == TURN
    values = np.insert(tokens.values, tokens.bounds[1:][is_turn], END_OF_PART)
    bounds = tokens.bounds + np.append(0, np.cumsum(is_turn))
    return Hashes(values, bounds[part_bounds]), np.logical_or.reduceat(may_compose, part_bounds[:-1])


@kernel
def shingles_of(tokens: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Fewer than five tokens make one. The hash rolls: each step takes the oldest word out, and a new one in."""
    oldest_factor = np.uint64(1)
    for _ in range(SHINGLE_WORDS):
        oldest_factor *= BASE
    shingles = np.empty(max(len(tokens) - SHINGLE_WORDS + 1, 1), np.uint64)
    rolling = np.uint64(0)
    for token in tokens[:SHINGLE_WORDS]:
        rolling = rolling * BASE + word_of(token)
    shingles[0] = rolling
    entering = tokens[SHINGLE_WORDS:]
    for index in range(len(entering)):
        rolling = rolling * BASE + (word_of(entering[index]) - word_of(tokens[index]) * oldest_factor)
        shingles[index + 1] = rolling
    for index in range(len(shingles)):
        shingles[index] = scramble(shingles[index]) | NOT_ZERO
    return shingles


@dataclass(frozen=True)
class WantedRows:
    """Some rows of one batch."""

    file: ShingleFile
    first_row: int
    is_wanted: NDArray[np.bool_]


@dataclass(frozen=True)
class Spans:
    """Where some rows' tokens are. The rows ascend."""

    files: NDArray[np.int64]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]

    def take(self, indices: NDArray[np.int64]) -> "Spans":
        return Spans(self.files[indices], self.starts[indices], self.sizes[indices])


@dataclass(frozen=True)
class ShingleStore:
    """Reads the tokens of any rows. It numbers the rows through all its files, and holds nothing for each."""

    files: Sequence[ShingleFile]
    first_rows: NDArray[np.int64]

    def in_parts(self, is_wanted: NDArray[np.bool_]) -> list[Sequence[WantedRows]]:
        """These rows, as the items of a task."""
        masks = np.split(is_wanted, self.first_rows[1:])
        wanted = [
            WantedRows(file, first_row, mask)
            for file, first_row, mask in zip(self.files, self.first_rows.tolist(), masks, strict=True)
            if mask.any()
        ]
        size = grouping.partition_bytes(sum(rows.file.values.size for rows in wanted))
        return list(in_groups_of(wanted, size, lambda rows: rows.file.values.size))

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
class MakeBands(Task[Sequence[WantedRows], list[StoredBytes]]):
    label = "Hashing bands"
    banding: Banding

    def run(self, item: Sequence[WantedRows], scratch: Scratch) -> list[StoredBytes]:
        return [grouping.store_entries(scratch, self._entries(rows)) for rows in item]

    def _entries(self, rows: WantedRows) -> NDArray[np.void]:
        tokens = rows.file.load()
        frames = np.frombuffer(rows.file.frames.load(), np.uint64)
        indices = np.flatnonzero(rows.is_wanted & (tokens.counts > 0))  # only a copy matches a row with no words
        keys = np.empty((len(indices), self.banding.num_bands + _NUM_OTHER_KEYS), np.uint64)
        _hash_bands(tokens.values, tokens.bounds, frames, indices, _multipliers(), self.banding.width, keys)
        entries = np.empty(keys.shape, BAND_ENTRY)
        entries["key"] = keys
        entries["row"] = (rows.first_row + indices)[:, None]
        return entries.reshape(-1)


def _multipliers() -> NDArray[np.uint32]:
    """Shingles are hashes already, so multiplying by an odd number is enough to put them in a new random order."""
    return np.random.PCG64(0).random_raw(_NUM_MINHASHES).astype(np.uint32) | np.uint32(1)


@kernel
def _hash_bands(
    values: NDArray[np.uint64],
    bounds: NDArray[np.int64],
    frames: NDArray[np.uint64],
    rows: NDArray[np.int64],
    multipliers: NDArray[np.uint32],
    width: int,
    keys: NDArray[np.uint64],
) -> None:
    minhashes = np.empty(len(multipliers), np.uint32)
    for number, row in enumerate(rows):
        tokens = values[bounds[row] : bounds[row + 1]]
        shingles = shingles_of(tokens)
        _minhash(shingles, multipliers, minhashes)
        for band in range(keys.shape[1] - _NUM_OTHER_KEYS):
            key = frames[row] + np.uint64(band + 1)
            for minhash in minhashes[band * width : (band + 1) * width]:
                key = (key ^ np.uint64(minhash)) * BASE
            keys[number, band] = scramble(key) & ~IS_END

        # Rows with the same words and signs meet by this key, however crowded their bands are.
        keys[number, -3] = scramble(_sum_of(shingles) + _sum_of(tokens) + frames[row]) & ~IS_END
        num_shingles = _END_WORDS - SHINGLE_WORDS + 1
        keys[number, -2] = _sum_of(shingles[:num_shingles]) | IS_END
        keys[number, -1] = ~_sum_of(shingles[-num_shingles:]) | IS_END


@kernel
def _sum_of(values: NDArray[np.uint64]) -> np.uint64:
    total = np.uint64(0)
    for value in values:
        total += value
    return total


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
