"""The `clean` job. One scan puts each text through the filters and stores those that pass. Their duplicates then go."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hf_dataprep.cleaning.benchmark import BenchmarkIndex, read_benchmark
from hf_dataprep.cleaning.boilerplate import find_repeated_lines
from hf_dataprep.cleaning.checks import Standard, our_filters
from hf_dataprep.cleaning.column_rules import ColumnRules
from hf_dataprep.cleaning.comparing import store_compared
from hf_dataprep.cleaning.duplicates import EXACT, NEAR, find_duplicates
from hf_dataprep.cleaning.editing import Changes, Editor, report_changes
from hf_dataprep.cleaning.filters import Filter, Scores, Texts, UsersFilter, loaded_filters
from hf_dataprep.cleaning.junk import JUNK_SCORE, Ranking, Ratings, rate
from hf_dataprep.cleaning.minhash import StoredShingles
from hf_dataprep.cleaning.options import CleanOptions
from hf_dataprep.cleaning.overlap import OVERLAP, Found, overlap_removals, search
from hf_dataprep.cleaning.quality import read_sample
from hf_dataprep.cleaning.result import Cleaned, describe_limit
from hf_dataprep.cleaning.words import utf8_of
from hf_dataprep.core.languages import check_languages
from hf_dataprep.core.options import as_column_list, takes
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import number_array
from hf_dataprep.io.rows import Preferred
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.corpus import Corpus, Scanned
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN, Judged, Removal, Verdicts, joined
from hf_dataprep.pipeline.origins import chats_in, origins_in
from hf_dataprep.pipeline.results import records_history
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage
from hf_dataprep.publish.reports import Report

logger = logging.getLogger(__name__)

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@takes(CleanOptions)
@records_history(text_from=["data"])
def clean(options: CleanOptions) -> Cleaned:
    """Remove junk, rows that hold a benchmark's items, and duplicates.

    Example:
        result = hd.clean("crawl/", like="target.jsonl", exclude="eval.jsonl")
        print(result.examples(3))  # of each reason, and of the rows that only just passed
        hd.select(result, "target.jsonl", count=10_000)
    """
    with loaded_filters(options.filters or ()) as users_filters:
        return _clean(options, users_filters)


def _clean(options: CleanOptions, users_filters: Sequence[UsersFilter]) -> Cleaned:
    languages = as_column_list(options.languages)
    if languages:
        check_languages(languages)
    rules = ColumnRules.parse(options.keep, options.drop)
    corpus = options.open(options.data, other_columns=rules.required_columns)
    corpus.require_columns(rules.required_columns)
    no_lines = np.zeros(0, np.uint64) if options.strip_boilerplate else None
    editor = Editor(
        no_lines, options.passage_length, as_column_list(options.text_columns), options.repair, options.redact
    )

    others: dict[str, Corpus] = {}
    sections: Report = {}
    like = index = None
    if options.like is not None:
        others["like"] = _open_sample(options.like, options)
        like = Standard(read_sample(others["like"], editor))
        sections["like"] = {
            "texts": like.num_texts,
            "unreadable_rows": others["like"].ledger.left_out.total(),
            "share_failing": like.share_failing,
        }
    if options.exclude is not None:
        benchmark = read_benchmark(options.exclude, options)
        others["exclude"] = benchmark.corpus
        sections["exclude"] = benchmark.figures
        index = benchmark.index

    filters = [*our_filters(options.min_length, options.max_length, languages, like), *users_filters]
    added_columns = [PASSAGE_COLUMN] if options.passage_length else []
    added_columns += [one.column for one in filters if one.column]
    _check_distinct("reason", [EXACT, NEAR, OVERLAP, JUNK_SCORE, *(one.reason for one in filters)])
    _check_distinct("column", added_columns)

    if options.strip_boilerplate:
        editor = replace(editor, repeated_lines=find_repeated_lines(corpus, options.repair))
    ranking = Ranking(options.drop_worst, sum(one.size or 0 for one in corpus.inputs))
    scanned = list(corpus.scan(_ApplyFilters(editor, filters, ranking, rules, options.drop_refusals, index)))
    batches = [one.value for one in scanned]
    verdicts = Verdicts([Scanned(one.value.judged, one.row_numbers) for one in scanned], bool(options.passage_length))
    if index:
        found = [Scanned(one.value.found, one.row_numbers) for one in scanned if one.value.found is not None]
        verdicts.remove(overlap_removals(index, corpus, found, verdicts, "exclude"))
    ratings = Ratings.join((batch.ratings, len(batch.judged.rows)) for batch in batches)
    verdicts.remove(ranking.removals(ratings, verdicts.is_kept))

    # Only texts that passed are compared, so that none is removed for repeating junk.
    shingles = [batch.shingles for batch in batches]
    verdicts.remove(find_duplicates(corpus.workspace, shingles, verdicts.is_kept, options.threshold))
    if 2 * verdicts.is_kept.sum() < len(verdicts.rows):
        logger.warning("Most of the data was removed. Check the reasons, and look at some examples.")

    listed = [one for one in filters if one.figure]
    scores = {one.reason: joined((batch.scores[one.reason] for batch in batches), np.float32) for one in listed}
    result = Cleaned(options, corpus, verdicts, editor, scores, added_columns, others)
    stripped = joined((batch.stripped_bytes for batch in batches), np.int64)
    report = result.report
    report["options"]["filters"] = [one.name for one in users_filters] or None  # a path or a module may be private
    report["bytes_in"] += int(stripped.sum())
    report |= {"bytes_stripped": int(stripped.sum()), "rows_stripped": len(stripped), **sections}
    report |= report_changes([batch.changes for batch in batches], verdicts.is_kept)
    report |= ranking.report(ratings, verdicts.is_kept)
    sample_scores = like.scores if like else {}
    report["limits"] = {
        one.reason: describe_limit(one, scores[one.reason], sample_scores.get(one.reason)) for one in listed
    }
    return result


def _open_sample(like: Data, options: CleanOptions) -> Corpus:
    text_columns = Preferred(options.text_columns) if options.text_columns else None
    runner = options.runner.in_process()
    return Corpus(like, runner=runner, on_error=options.on_error, text_columns=text_columns, read_once=True)


def _check_distinct(attribute: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataprepError(f"A filter has the {attribute} {name!r}, which is taken. Give it another.")


@dataclass(frozen=True)
class _Filtered:
    judged: Judged
    shingles: StoredShingles
    scores: dict[str, np.ndarray]  # by reason, for the filters that the report lists
    stripped_bytes: np.ndarray  # of each row that lost any
    ratings: Ratings
    changes: Changes
    found: Found | None  # of the benchmark


@dataclass(frozen=True)
class _ApplyFilters(Stage[Batch, _Filtered]):
    label = "Cleaning"
    editor: Editor
    filters: Sequence[Filter]
    ranking: Ranking
    rules: ColumnRules
    drop_refusals: bool
    benchmark: BenchmarkIndex | None

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Filtered]:
        edited = self.editor.edit(batch)
        texts = Texts(edited.texts)
        found = search(self.benchmark, batch, edited.texts, edited.rows, texts.words) if self.benchmark else None
        batch = edited.batch
        try:
            chats = [] if self.editor.text_columns else chats_in(batch)
            scores, removals = self._judge(texts, batch, edited.rows, chats)
            passed = np.flatnonzero(texts.is_kept)
            columns = self._score_columns(batch, scores, passed)
        except DataprepError as error:
            names = batch.segments[0].input_name + (" or a file after it" if len(batch.segments) > 1 else "")
            raise DataprepError(f"{names}: {error}") from error.__cause__
        table, changes = self.editor.finish(self.editor.table(batch, edited, passed), edited, passed)
        for name, column in columns.items():
            table = table.append_column(name, column)

        pictures: set[str] = set()
        shingles = store_compared(batch, scratch, texts.array, edited.rows, files_sought=pictures)
        bytes_left = np.bincount(edited.rows, weights=shingles.text_bytes).astype(np.int64)
        stripped = np.diff(utf8_of(batch.texts)[1]) - bytes_left
        judged = Judged(edited.rows, shingles.text_bytes, removals, scratch.store_table(table))
        ratings = self._rate(texts, batch, edited.rows, chats)
        listed = {one.reason: _in_less_room(scores[one.reason]) for one in self.filters if one.figure}
        return Outcome(
            _Filtered(judged, shingles, listed, stripped[stripped > 0], ratings, changes, found), other_files=pictures
        )

    def _rate(self, texts: Texts, batch: Batch, rows: np.ndarray, chats: Sequence[int]) -> Ratings:
        wanted = self.ranking.wanted(texts) & ~np.isin(rows, chats)
        if wanted.any():
            wanted[wanted] = ~_is_code(batch, rows[wanted])
        return rate(texts.array, wanted)

    def _judge(
        self, texts: Texts, batch: Batch, rows: np.ndarray, chats: Sequence[int]
    ) -> tuple[dict[str, Scores], list[Removal]]:
        scores = {}
        removals = []
        is_chat = np.isin(rows, chats)
        for reason, figures_of_rows in self._faults_of_rows(batch, chats):
            figures = figures_of_rows[rows]
            failed = np.flatnonzero(texts.is_kept & ~np.isnan(figures))
            texts.is_kept[failed] = False
            removals.append(Removal(reason, failed, figures[failed]))

        for one in self.filters:
            figures = scores[one.reason] = one._measure(texts)
            if one._is_for_prose and one.reason != "other language":
                figures[is_chat] = np.nan
            failed = np.flatnonzero(texts.is_kept & (one._margins(figures) < 0))
            if len(failed) and one._is_for_prose:
                is_code = _is_code(batch, rows[failed])
                figures[failed[is_code]] = np.nan
                failed = failed[~is_code]
            if len(failed):
                texts.is_kept[failed] = False
                matches = one._matches(texts)[failed] if one._match_in else None
                removals.append(Removal(one.reason, failed, figures[failed], matches, one._match_in))
        return scores, removals

    def _faults_of_rows(self, batch: Batch, chats: Sequence[int]) -> Iterator[tuple[str, Scores]]:
        """What goes whatever its text is. Each reason comes with a figure for the rows that have it, and else NaN."""
        for reason, has_failed in self.rules.failures(batch):
            yield reason, np.where(has_failed, 0, np.nan)

        if chats:
            from hf_dataprep.cleaning.turn_checks import find_faults  # reading chats takes slow imports

            turns: dict[str, Scores] = defaultdict(lambda: np.full(len(batch), np.nan))
            for row, fault in find_faults(batch, chats, self.drop_refusals).items():
                turns[fault.reason][row] = fault.turn
            yield from turns.items()

    def _score_columns(self, batch: Batch, scores: dict[str, Scores], passed: np.ndarray) -> dict[str, pa.Array]:
        columns = {one.column: number_array(scores[one.reason][passed]) for one in self.filters if one.column}
        for name in columns:
            if name in batch.columns:
                raise DataprepError(f"A filter adds the column {name!r}, which the data has. Change its `column`.")
        return columns


def _is_code(batch: Batch, rows: np.ndarray) -> np.ndarray:
    """`rows` may repeat."""
    distinct, places = np.unique(rows, return_inverse=True)
    return np.array([origin.kind == "code" for origin in origins_in(batch, distinct)])[places]


def _in_less_room(scores: Scores) -> np.ndarray:
    """The driver holds these for every text, to plot them and to find the closest."""
    return scores.clip(-_LARGEST_FLOAT32, _LARGEST_FLOAT32).astype(np.float32)
