"""What `clean` does to one batch: it edits the texts, judges them, and stores those that pass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hf_dataprep.cleaning.benchmark import BenchmarkIndex
from hf_dataprep.cleaning.checks import OtherLanguage
from hf_dataprep.cleaning.column_rules import ColumnRules
from hf_dataprep.cleaning.comparing import store_compared
from hf_dataprep.cleaning.editing import Changes, Editor
from hf_dataprep.cleaning.filters import Filter, Scores, Texts
from hf_dataprep.cleaning.junk import Ranking, Ratings, rate
from hf_dataprep.cleaning.minhash import StoredShingles
from hf_dataprep.cleaning.overlap import Found, search
from hf_dataprep.cleaning.words import sizes_of
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import number_array
from hf_dataprep.pipeline.kept import Judged, Removal
from hf_dataprep.pipeline.origins import chats_in, origins_in
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

if TYPE_CHECKING:
    from hf_dataprep.cleaning.parsed_rows import ParsedRow

_Chats = Mapping[int, "ParsedRow"]  # by their rows in the batch

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Filtered:
    judged: Judged
    shingles: StoredShingles
    scores: dict[str, np.ndarray]  # by reason, for the filters that the report lists
    stripped_bytes: np.ndarray  # of each row that lost any
    ratings: Ratings
    changes: Changes
    found: Found | None  # of the benchmark


@dataclass(frozen=True)
class ApplyFilters(Stage[Batch, Filtered]):
    label = "Cleaning"
    editor: Editor
    filters: Sequence[Filter]
    ranking: Ranking
    rules: ColumnRules
    drop_refusals: bool
    benchmark: BenchmarkIndex | None

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Filtered]:
        edited = self.editor.edit(batch)
        texts = Texts(edited.texts)
        found = search(self.benchmark, batch, edited.texts, edited.rows, texts.words) if self.benchmark else None
        batch = edited.batch
        try:
            chats = {} if self.editor.text_columns else _parse_chats(batch)
            scores, removals = self._judge(texts, batch, edited.rows, chats)
            passed = np.flatnonzero(texts.is_kept)
            columns = self._score_columns(batch, scores, passed)
        except DataprepError as error:
            names = batch.segments[0].input_name + (" or a file after it" if len(batch.segments) > 1 else "")
            raise DataprepError(f"{names}: {error}") from error.__cause__
        table, changes = self.editor.finish(self.editor.table(edited, passed), edited, passed)
        for name, column in columns.items():
            table = table.append_column(name, column)

        pictures: set[str] = set()
        shingles = store_compared(
            batch, scratch, texts.array, edited.rows, words=texts.located_words, parsed=chats, files_sought=pictures
        )
        bytes_left = np.bincount(edited.rows, weights=shingles.text_bytes).astype(np.int64)
        stripped = sizes_of(batch.texts) - bytes_left
        judged = Judged(edited.rows, shingles.text_bytes, removals, scratch.store_table(table))
        ratings = self._rate(texts, batch, edited.rows, list(chats))
        listed = {one.reason: _in_less_room(scores[one.reason]) for one in self.filters if one.figure}
        filtered = Filtered(judged, shingles, listed, stripped[stripped > 0], ratings, changes, found)
        return Outcome(filtered, other_files=pictures)

    def _rate(self, texts: Texts, batch: Batch, rows: np.ndarray, chats: Sequence[int]) -> Ratings:
        wanted = self.ranking.wanted(texts) & ~np.isin(rows, chats)
        if wanted.any():
            wanted[wanted] = ~_is_code(batch, rows[wanted])
        return rate(texts.array, wanted)

    def _judge(
        self, texts: Texts, batch: Batch, rows: np.ndarray, chats: _Chats
    ) -> tuple[dict[str, Scores], list[Removal]]:
        scores = {}
        removals = []
        is_chat = np.isin(rows, list(chats))
        for reason, figures_of_rows in self._faults_of_rows(batch, chats):
            figures = figures_of_rows[rows]
            failed = np.flatnonzero(texts.is_kept & ~np.isnan(figures))
            texts.is_kept[failed] = False
            removals.append(Removal(reason, failed, figures[failed]))

        for one in self.filters:
            figures = scores[one.reason] = one._measure(texts)
            if one._is_for_prose and not isinstance(one, OtherLanguage):
                figures[is_chat] = np.nan
            failed = np.flatnonzero(texts.is_kept & (one._margins(figures) < 0))
            if len(failed) and one._is_for_prose:
                is_code = _is_code(batch, rows[failed])
                figures[failed[is_code]] = np.nan
                failed = failed[~is_code]
            if len(failed):
                texts.is_kept[failed] = False
                removals.append(Removal(one.reason, failed, figures[failed]))
        return scores, removals

    def _faults_of_rows(self, batch: Batch, chats: _Chats) -> Iterator[tuple[str, Scores]]:
        """What goes whatever its text is. Each reason comes with a figure for the rows that have it, and else NaN."""
        for reason, has_failed in self.rules.failures(batch):
            yield reason, np.where(has_failed, 0, np.nan)

        if chats:
            from hf_dataprep.cleaning.turn_checks import find_faults  # reading chats takes slow imports

            turns: dict[str, Scores] = defaultdict(lambda: np.full(len(batch), np.nan))
            for row, fault in find_faults(chats, self.drop_refusals).items():
                turns[fault.reason][row] = fault.turn
            yield from turns.items()

    def _score_columns(self, batch: Batch, scores: dict[str, Scores], passed: np.ndarray) -> dict[str, pa.Array]:
        columns = {one.column: number_array(scores[one.reason][passed]) for one in self.filters if one.column}
        for name in columns:
            if name in batch.columns:
                raise DataprepError(f"A filter adds the column {name!r}, which the data has. Change its `column`.")
        return columns


def _parse_chats(batch: Batch) -> _Chats:
    if not (indices := chats_in(batch)):
        return {}
    from hf_dataprep.cleaning.parsed_rows import parse_rows

    return parse_rows(batch, indices)


def _is_code(batch: Batch, rows: np.ndarray) -> np.ndarray:
    """`rows` may repeat."""
    distinct, places = np.unique(rows, return_inverse=True)
    return np.array([origin.kind == "code" for origin in origins_in(batch, distinct)])[places]


def _in_less_room(scores: Scores) -> np.ndarray:
    """The driver holds these for every text, to plot them and to find the closest."""
    return scores.clip(-_LARGEST_FLOAT32, _LARGEST_FLOAT32).astype(np.float32)
