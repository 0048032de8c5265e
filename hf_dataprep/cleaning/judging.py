"""The stage of `clean`, which edits a batch's texts and judges each, and the totals that follow."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray

from hf_dataprep.cleaning.duplicates import EXACT, NEAR
from hf_dataprep.cleaning.editing import PASSAGE_COLUMN, Editor, passage_numbers
from hf_dataprep.cleaning.minhash import StoredShingles, store_shingles
from hf_dataprep.cleaning.overlap import BenchmarkIndex
from hf_dataprep.cleaning.quality import DISORDERED, FEW_COMMON_WORDS, GARBLED, REPETITIVE, Standard
from hf_dataprep.cleaning.words import hash_words, utf8_of
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows import NO_TEXT
from hf_dataprep.pipeline.corpus import Scanned
from hf_dataprep.pipeline.filters import REMOVED_SCHEMA, as_numpy, removal_table
from hf_dataprep.pipeline.scratch import Scratch, StoredTable
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.pipeline.tables import Tables
from hf_dataprep.publish.cards import ISO_CODES, REFUSED_BY_CLD2
from hf_dataprep.publish.reports import Report

# ---
# The language of a text, by CLD2.


_EXCERPTS = 4
_EXCERPT_CHARACTERS = 100
_BEYOND_DOUBT = 0.95


def _cld2() -> ModuleType:
    try:
        import pycld2
    except ImportError:
        raise DataprepError('`languages` needs pycld2. Run: pip install "hf_dataprep[languages]"') from None
    module: ModuleType = pycld2
    return module


def _iso_code(code: str) -> str:
    return ISO_CODES.get(code, code).lower()


def check_languages(wanted: Collection[str]) -> None:
    cld2 = _cld2()
    codes = {name.lower(): _iso_code(code) for name, code in cld2.LANGUAGES if name in cld2.DETECTED_LANGUAGES}
    for code in wanted:
        if code not in codes.values():
            meant = codes.get(code) or _iso_code(regex.split("[-_]", code)[0])
            fix = f"Write {meant!r}." if meant in codes.values() else "Use ISO 639-1 codes, such as en, fa or zh."
            raise DataprepError(f"`languages` has {code!r}, which is not the code of a language that CLD2 knows. {fix}")


def share_in_languages(text: str, wanted: Collection[str]) -> float:
    """How much of the text is in those languages. CLD2 is slow, so excerpts that leave no doubt stand for the whole."""
    if len(text) > 2 * _EXCERPTS * _EXCERPT_CHARACTERS:
        step = len(text) // _EXCERPTS
        starts = range(step // 4, step * _EXCERPTS, step)
        share = _measure(" ".join(text[start : start + _EXCERPT_CHARACTERS] for start in starts), wanted)
        if share >= _BEYOND_DOUBT:
            return share
    return _measure(text, wanted)


def _measure(text: str, wanted: Collection[str]) -> float:
    cld2 = _cld2()
    try:
        _, _, found = cld2.detect(text, isPlainText=True, bestEffort=True)
    except cld2.error:
        _, _, found = cld2.detect(REFUSED_BY_CLD2.sub(" ", text), isPlainText=True, bestEffort=True)
    return float(sum(percent for _, code, percent, _ in found if _iso_code(code) in wanted)) / 100


# ---
# The stage of `clean`: it edits a batch's texts, and judges each by itself.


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


# ---
# What the driver knows of each text, and the totals that follow. A text is a row, or a passage of one.


@dataclass(frozen=True)
class Accounts:
    """Each array is by text, but for `stripped_bytes`."""

    rows: NDArray[np.int64]  # ascending
    text_bytes: NDArray[np.int64]
    verdicts: Verdicts  # a duplicate's match is the number of a text
    figures: dict[str, NDArray[np.float32]]
    stripped_bytes: NDArray[np.int64]  # of each row that lost any

    @classmethod
    def gather(cls, batches: Sequence[Scanned[Judged]], figure_names: Sequence[str]) -> "Accounts":
        values = [batch.value for batch in batches]
        verdicts = Verdicts(
            _joined([value.verdicts.reasons for value in values], np.uint8),
            _joined([value.verdicts.figures for value in values], np.float64),
            _joined([value.verdicts.matches for value in values], np.int64),
        )
        return cls(
            rows=_joined([batch.row_numbers[batch.value.rows] for batch in batches], np.int64),
            text_bytes=_joined([value.shingles.text_bytes for value in values], np.int64),
            verdicts=verdicts,
            figures={name: _joined([value.figures[name] for value in values], np.float32) for name in figure_names},
            stripped_bytes=_joined([value.stripped_bytes[value.stripped_bytes > 0] for value in values], np.int64),
        )

    @property
    def is_kept(self) -> NDArray[np.bool_]:
        return np.asarray(self.verdicts.reasons == KEPT)

    def rows_left_out(self) -> Counter[str]:
        """A row that was cut is left out only if all its passages are, and then for the reason of its first."""
        firsts = np.flatnonzero(np.diff(self.rows, prepend=-1))
        is_lost = ~np.isin(self.rows[firsts], self.rows[self.is_kept])
        return Counter(_by_reason(self.verdicts.reasons[firsts[is_lost]]))

    def bytes_report(self) -> Report:
        stripped = int(self.stripped_bytes.sum())
        return {
            "bytes_in": int(self.text_bytes.sum()) + stripped,
            "bytes_out": int(self.text_bytes[self.is_kept].sum()),
            "bytes_left_out": _by_reason(self.verdicts.reasons, self.text_bytes),
            "bytes_stripped": stripped,
            "rows_stripped": len(self.stripped_bytes),
        }

    def passages_report(self) -> Report:
        return {
            "rows_cut": int((passage_numbers(self.rows) == 1).sum()),
            "in": len(self.rows),
            "out": int(self.is_kept.sum()),
            "left_out": _by_reason(self.verdicts.reasons),
        }

    def removed(self, with_passages: bool) -> Tables:
        passages = passage_numbers(self.rows) if with_passages else None
        empty = np.zeros(0, np.int64)
        tables = [self._removals(empty, REASONS[KEPT], passages)]
        for reason in _by_reason(self.verdicts.reasons):
            texts = np.flatnonzero(self.verdicts.reasons == REASONS.index(reason))
            tables.append(self._removals(texts, reason, passages))
        order = ["row", PASSAGE_COLUMN] if with_passages else ["row"]
        removed = Tables(REMOVED_SCHEMA)
        removed.add(pa.concat_tables(tables).sort_by([(name, "ascending") for name in order]))
        return removed

    def _removals(self, texts: NDArray[np.int64], reason: str, passages: NDArray[np.int64] | None) -> pa.Table:
        rows = self.rows[texts]
        figures = self.verdicts.figures[texts]
        matches = self.verdicts.matches[texts]
        is_duplicate = reason != OVERLAP and (matches >= 0).any()
        if is_duplicate:
            table = removal_table(rows, reason, figures=figures, matches=self.rows[matches], match_in="data")
        elif reason == OVERLAP:
            table = removal_table(rows, reason, figures=figures, matches=matches, match_in="exclude")
        else:
            table = removal_table(rows, reason, figures=figures)
        if passages is None:
            return table
        match_passages = pa.array(passages[matches]) if is_duplicate else pa.nulls(len(texts), pa.int64())
        table = table.append_column(PASSAGE_COLUMN, pa.array(passages[texts]))
        return table.append_column("match_passage", match_passages)


def _joined(arrays: list[np.ndarray], kind: type[np.generic]) -> np.ndarray:
    return np.concatenate([np.zeros(0, kind), *arrays])


def _by_reason(reasons: NDArray[np.uint8], weights: NDArray[np.int64] | None = None) -> dict[str, int]:
    totals = np.bincount(reasons, weights)
    present = np.flatnonzero(np.bincount(reasons))
    return dict(sorted((REASONS[code], int(totals[code])) for code in present if code != KEPT))
