"""Whether the picks are bad: copies, repetitive text, one huge row, or text that is nothing like the target."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.io.arrow import text_buffers
from hf_dataprep.remote.dsir import Features
from hf_dataprep.selection.likeness import Yardstick

_MOST_DUPLICATES = 0.05
_MOST_REPETITIVE = 0.02
_LARGEST_SHARE = 0.05  # of the picked bytes, in one row
_LARGEST_TIMES_USUAL = 20  # among a few picks, every row is a large share
_LEAST_LIKENESS = 0.25

_WINDOW_WORDS = 512
_NGRAM_WORDS = 3
_LEAST_VARIETY = 0.3  # the share of 3-grams that are distinct
_SKETCH_SIZE = 64
_LEAST_SIMILARITY = 0.9  # above `dedup`'s default, since this is an estimate, and 3-grams match sooner than its 5-grams
_LEAST_LENGTH_RATIO = 0.8  # windows say nothing of the rest of a long row
_HASHES_TO_PAIR_BY = 3
_MULTIPLIER = np.uint32(0x9E3779B1)
_NO_HASH = np.uint32(2**32 - 1)  # fills a short row's window and sketch, and sorts last


class Sketches(NamedTuple):
    """They show which picks repeat themselves or one another, from the words that the fetch has hashed anyway.

    That is only an estimate, to tell whether `clean` is needed. A row is judged by the 3-grams of a window in its
    middle, and its sketch is the lowest of their hashes. Among the lowest hashes of two rows together, the share that
    both have estimates their Jaccard similarity:

        one row     2  5  7  9
        another     2  3  5  9
        together    2  3  5  7      both have 2 and 5, so about 0.5
    """

    lowest_hashes: NDArray[np.uint32]  # [rows, _SKETCH_SIZE], ascending and distinct
    word_counts: NDArray[np.int64]
    is_repetitive: NDArray[np.bool_]


def sketch_rows(features: Features) -> Sketches:
    hashes = _window_hashes(features)
    hashes.sort(axis=1)
    is_hash = hashes != _NO_HASH
    is_repeat = (hashes[:, 1:] == hashes[:, :-1]) & is_hash[:, 1:]
    num_hashes = np.count_nonzero(is_hash, axis=1)
    num_distinct = num_hashes - np.count_nonzero(is_repeat, axis=1)

    hashes[:, 1:][is_repeat] = _NO_HASH
    hashes.sort(axis=1)
    is_repetitive = num_distinct < _LEAST_VARIETY * num_hashes
    return Sketches(hashes[:, :_SKETCH_SIZE].copy(), features.word_counts, is_repetitive)


def _window_hashes(features: Features) -> NDArray[np.uint32]:
    """The hashes of the 3-grams in each row's window, as [rows, _WINDOW_WORDS]."""
    sizes = np.minimum(features.word_counts, _WINDOW_WORDS)
    starts = features.first_words[:-1] + (features.word_counts - sizes) // 2
    padded_words = np.concatenate([features.buckets[0], np.zeros(_WINDOW_WORDS + _NGRAM_WORDS, np.uint32)])
    words = np.lib.stride_tricks.sliding_window_view(padded_words, _WINDOW_WORDS + _NGRAM_WORDS)[starts]

    hashes = np.zeros((len(starts), _WINDOW_WORDS), np.uint32)
    for position in range(_NGRAM_WORDS):
        hashes += words[:, position : position + _WINDOW_WORDS]
        hashes *= _MULTIPLIER
        hashes ^= hashes >> 15
    hashes[np.arange(_WINDOW_WORDS) > sizes[:, np.newaxis] - _NGRAM_WORDS] = _NO_HASH
    return hashes


def _find_near_copies(sketches: Sketches) -> NDArray[np.bool_]:
    """Which rows are nearly an earlier one. A row is compared with the first that has one of its lowest hashes."""
    keys = sketches.lowest_hashes[:, :_HASHES_TO_PAIR_BY]
    _, first_places, groups = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    rows = np.arange(keys.size) // _HASHES_TO_PAIR_BY
    earlier_rows = first_places[groups] // _HASHES_TO_PAIR_BY
    is_pair = (earlier_rows < rows) & (keys.ravel() != _NO_HASH)
    rows = rows[is_pair]
    earlier_rows = earlier_rows[is_pair]

    lengths = np.stack([sketches.word_counts[rows], sketches.word_counts[earlier_rows]])
    is_as_long = lengths.min(axis=0) >= _LEAST_LENGTH_RATIO * lengths.max(axis=0)
    is_similar = _similarities(sketches.lowest_hashes[rows], sketches.lowest_hashes[earlier_rows]) >= _LEAST_SIMILARITY
    is_copy = np.zeros(len(keys), bool)
    is_copy[rows[is_as_long & is_similar]] = True
    return is_copy


def _similarities(some: NDArray[np.uint32], others: NDArray[np.uint32]) -> NDArray[np.float64]:
    together = np.sort(np.hstack([some, others]), axis=1)
    is_second_of_two = np.zeros(together.shape, bool)
    is_second_of_two[:, 1:] = together[:, 1:] == together[:, :-1]
    is_lowest = (np.cumsum(~is_second_of_two, axis=1) <= _SKETCH_SIZE) & (together != _NO_HASH)
    return (is_lowest & is_second_of_two).sum(axis=1) / (is_lowest & ~is_second_of_two).sum(axis=1)


class LargestRow(TypedDict):
    row: int
    bytes: int
    share: float


class Checks(TypedDict):
    """The report's `checks`."""

    duplicate_share: float
    repetitive_share: float
    largest_row: LargestRow
    likeness: list[float | None]  # for each target. None if it picked nothing, or is too small to tell
    rows_measured: int


class Evidence(NamedTuple):
    """What one batch shows. The first two are for all its picks, and the others for those in the sample."""

    text_hashes: NDArray[np.uint64]
    text_bytes: NDArray[np.int64]
    sketches: Sketches
    mean_log_ratios: NDArray[np.float64]  # [rows, targets]


def gather_evidence(picked_texts: pa.Array, sampled: Features, yardsticks: Sequence[Yardstick]) -> Evidence:
    data, offsets = text_buffers(picked_texts)
    view = data.data
    hashes = [xxhash.xxh3_64_intdigest(view[start:end]) for start, end in pairwise(offsets.tolist())]
    return Evidence(
        text_hashes=np.array(hashes, np.uint64),
        text_bytes=np.diff(offsets).astype(np.int64),
        sketches=sketch_rows(sampled),
        mean_log_ratios=np.stack([yardstick.weigher.weigh(sampled) for yardstick in yardsticks], axis=1),
    )


class Verdict(NamedTuple):
    checks: Checks
    warnings: list[str]


def judge_picks(
    evidence: Sequence[Evidence],
    picked_rows: NDArray[np.int64],
    sampled_rows: NDArray[np.int64],
    yardsticks: Sequence[Yardstick],
    rows_per_target: Sequence[int],
) -> Verdict:
    """`evidence` is in the order of the rows."""
    text_hashes = np.concatenate([some.text_hashes for some in evidence])
    text_bytes = np.concatenate([some.text_bytes for some in evidence])
    sketches = Sketches(*map(np.concatenate, zip(*(some.sketches for some in evidence), strict=True)))
    mean_log_ratios = np.concatenate([some.mean_log_ratios for some in evidence])

    # A sample seldom holds both rows of a pair, so exact copies are counted among all the picks.
    is_copy = np.ones(len(text_hashes), bool)
    is_copy[np.unique(text_hashes, return_index=True)[1]] = False
    is_only_near_copy = _find_near_copies(sketches) & ~is_copy[np.searchsorted(picked_rows, sampled_rows)]

    largest = int(text_bytes.argmax())
    checks = Checks(
        duplicate_share=min(float(is_copy.mean() + is_only_near_copy.mean()), 1.0),
        repetitive_share=float(sketches.is_repetitive.mean()),
        largest_row=LargestRow(
            row=int(picked_rows[largest]),
            bytes=int(text_bytes[largest]),
            share=float(text_bytes[largest] / text_bytes.sum()),
        ),
        likeness=[
            yardstick.likeness(ratios) if num_picks else None
            for yardstick, ratios, num_picks in zip(yardsticks, mean_log_ratios.T, rows_per_target, strict=True)
        ],
        rows_measured=len(sampled_rows),
    )
    return Verdict(checks, _warnings(checks, len(picked_rows)))


def _warnings(checks: Checks, num_picks: int) -> list[str]:
    """A card shows these as they are, so they must hold nothing of the user's but numbers."""
    warnings = []
    if checks["duplicate_share"] >= _MOST_DUPLICATES:
        warnings.append(
            f"{checks['duplicate_share']:.0%} of the picks are duplicates of other picks. "
            "Run `clean` on the corpus, and select from its result."
        )
    if checks["repetitive_share"] >= _MOST_REPETITIVE:
        warnings.append(
            f"{checks['repetitive_share']:.0%} of the picks repeat a few words or sentences, as spam does. "
            "Run `clean` on the corpus, with the target as the text to be like, and select from its result."
        )

    share = checks["largest_row"]["share"]
    if num_picks > 1 and share >= max(_LARGEST_SHARE, _LARGEST_TIMES_USUAL * (1 - share) / (num_picks - 1)):
        warnings.append(
            f"One pick, row {checks['largest_row']['row']:,} (counted from 0), is {share:.0%} of the picked bytes. "
            "Run `clean` on the corpus with a passage length, which cuts long rows, and select from its result."
        )

    for number, likeness in enumerate(checks["likeness"]):
        if likeness is not None and likeness < _LEAST_LIKENESS:
            target = "the target" if len(checks["likeness"]) == 1 else f"target {number} (counted from 0)"
            warnings.append(
                f"Nothing that was picked resembles {target}: the best picks have a likeness of {likeness:.2f}, where "
                "its own text has 1. Check that the corpus has text in its language and on its subject, and that the "
                "right columns are read."
            )
    return warnings
