"""The stage of `clean`: it edits a batch's texts, and judges each by itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.duplicates.finding import EXACT, NEAR
from hf_dataprep.cleaning.duplicates.shingles import StoredShingles, store_shingles
from hf_dataprep.cleaning.editing import Editor
from hf_dataprep.cleaning.languages import share_in_languages
from hf_dataprep.cleaning.overlap.index import BenchmarkIndex
from hf_dataprep.cleaning.quality.limits import DISORDERED, FEW_COMMON_WORDS, GARBLED, REPETITIVE, Standard
from hf_dataprep.cleaning.words import hash_words, utf8_of
from hf_dataprep.io.row_text import NO_TEXT
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.scratch import Scratch, StoredTable
from hf_dataprep.io.scan.stage import Outcome, Stage
from hf_dataprep.jobs.removals import as_numpy

TOO_SHORT = "too short"
TOO_LONG = "too long"
OTHER_LANGUAGE = "other language"
OVERLAP = "benchmark overlap"

# In the order of the checks: a text gets the first reason that holds. Arrays hold a reason's place in this list.
REASONS = [
    "kept",
    NO_TEXT,
    TOO_SHORT,
    TOO_LONG,
    GARBLED,
    REPETITIVE,
    OTHER_LANGUAGE,
    FEW_COMMON_WORDS,
    DISORDERED,
    OVERLAP,
    EXACT,
    NEAR,
]
KEPT = 0

_LEAST_LANGUAGE_SHARE = 0.5


@dataclass(frozen=True)
class Verdicts:
    """One for each text."""

    reasons: np.ndarray
    figures: np.ndarray  # the one that failed, or NaN
    matches: np.ndarray  # or -1

    @classmethod
    def all_kept(cls, count: int) -> "Verdicts":
        return cls(np.full(count, KEPT, np.uint8), np.full(count, np.nan), np.full(count, -1, np.int64))

    def remove(
        self, indices: NDArray[np.int64], reason: str, figures: np.ndarray, matches: np.ndarray | None = None
    ) -> None:
        """A text that is already removed keeps its reason."""
        is_new = self.reasons[indices] == KEPT
        self.reasons[indices[is_new]] = REASONS.index(reason)
        self.figures[indices[is_new]] = figures[is_new]
        if matches is not None:
            self.matches[indices[is_new]] = matches[is_new]

    def remove_where(self, fails: NDArray[np.bool_], reason: str, figures: np.ndarray) -> None:
        self.remove(np.flatnonzero(fails), reason, figures[fails])


@dataclass(frozen=True)
class Judged:
    rows: np.ndarray  # each text's row in the batch
    verdicts: Verdicts
    figures: dict[str, np.ndarray]
    stripped_bytes: np.ndarray  # by row
    shingles: StoredShingles
    passed: StoredTable


@dataclass(frozen=True)
class Judge(Stage[Batch, Judged]):
    label = "Cleaning"
    editor: Editor
    standard: Standard
    min_length: int | None
    max_length: int | None
    languages: Sequence[str] | None
    benchmark: BenchmarkIndex | None

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Judged]:
        edited = self.editor.edit(batch.texts)
        texts = edited.texts
        words = hash_words(texts)
        figures = self.standard.measure(texts, words)

        verdicts = Verdicts.all_kept(len(texts))
        verdicts.remove_where(words.counts == 0, NO_TEXT, words.counts)
        self._check_lengths(texts, verdicts)
        self._check_limits([GARBLED, REPETITIVE], figures, verdicts)
        self._check_languages(texts, verdicts)
        self._check_limits([FEW_COMMON_WORDS, DISORDERED], figures, verdicts)
        if self.benchmark:
            found = self.benchmark.find(words)
            verdicts.remove(found.indices, OVERLAP, found.shares, found.matches)

        shingles = store_shingles(texts, scratch, words)
        bytes_left = np.bincount(edited.rows, weights=shingles.text_bytes).astype(np.int64)
        stripped_bytes = np.diff(utf8_of(batch.texts)[1]) - bytes_left
        passed = scratch.store_table(self.editor.table(batch, edited, np.flatnonzero(verdicts.reasons == KEPT)))
        small_figures = {reason: values.astype(np.float32) for reason, values in figures.items()}
        return Outcome(Judged(edited.rows, verdicts, small_figures, stripped_bytes, shingles, passed))

    def _check_lengths(self, texts: pa.Array, verdicts: Verdicts) -> None:
        if self.min_length or self.max_length:
            lengths = as_numpy(pc.utf8_length(texts))
            verdicts.remove_where(lengths < (self.min_length or 0), TOO_SHORT, lengths)
            verdicts.remove_where(lengths > (self.max_length or np.inf), TOO_LONG, lengths)

    def _check_limits(self, reasons: list[str], figures: dict[str, np.ndarray], verdicts: Verdicts) -> None:
        for limit in self.standard.limits:
            if limit.reason in reasons:
                verdicts.remove_where(limit.margins(figures[limit.reason]) < 0, limit.reason, figures[limit.reason])

    def _check_languages(self, texts: pa.Array, verdicts: Verdicts) -> None:
        if self.languages:
            shares = np.full(len(texts), np.nan)
            for index in np.flatnonzero(verdicts.reasons == KEPT).tolist():
                shares[index] = share_in_languages(texts[index].as_py(), self.languages)
            verdicts.remove_where(shares < _LEAST_LANGUAGE_SHARE, OTHER_LANGUAGE, shares)
