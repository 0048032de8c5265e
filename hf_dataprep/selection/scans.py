"""The scans that count a corpus's n-grams and give its texts their weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.chat.preferences import InputHints, once_labels_are_clear
from hf_dataprep.core.options import as_column_list
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import number_array, text_buffers
from hf_dataprep.io.inputs import add_columns, batch_texts
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, CombiningStage, Outcome, Stage
from hf_dataprep.remote.dsir import Features, Weigher
from hf_dataprep.remote.dsir_settings import Settings
from hf_dataprep.selection.counts import Counts, load_counts
from hf_dataprep.selection.features import FeatureMemory, featurize
from hf_dataprep.selection.labels import read_labels
from hf_dataprep.selection.likeness import weights_are_scaled_means
from hf_dataprep.selection.options import ModelLike

WEIGHT_COLUMN = "dsir_weight"
_BYTES_PER_WORD = 8  # of input. It is generous for most text, since a second scan costs more than a level too many
_NO_MEMORY = FeatureMemory(is_on=False)


class Counted(NamedTuple):
    """A corpus that has been scanned, and what was counted of it."""

    corpus: Corpus
    counts: NDArray[np.int64]  # for each bucket
    words: int


@dataclass
class _Tally:
    """The n-grams of some texts. A few are only listed, which is far cheaper than a table of every bucket."""

    words: int = 0
    table: NDArray[np.int64] | None = None  # a count for each bucket, and for the spare one
    listed: NDArray[np.uint32] | None = None  # the buckets of n-grams that are not in the table

    def add(self, other: "_Tally", num_buckets: int) -> None:
        """Add the other's n-grams to this one's table."""
        if self.table is None:
            self.table = np.zeros(num_buckets + 1, np.int64)
        if other.table is not None:
            self.table += other.table
        if other.listed is not None:
            np.add.at(self.table, other.listed, 1)
        self.words += other.words


@dataclass
class _Levels:
    """A tally for each level that has any text, from `lowest` up."""

    lowest: int = 0
    tallies: dict[int, _Tally] = field(default_factory=dict)

    def words_from(self, start: int) -> int:
        return sum(tally.words for level, tally in self.tallies.items() if level >= start)


@dataclass(frozen=True)
class _CountNgrams(CombiningStage[Batch, _Levels]):
    """Counts every text, as level 0."""

    label = "Counting"
    is_kept = True
    may_skip_texts = True
    settings: Settings
    memory: FeatureMemory = field(default=_NO_MEMORY, kw_only=True)

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Levels]:
        features = featurize(batch.texts, self.settings)
        self.memory.keep(batch, self.settings, features)
        return Outcome(_Levels(0, {0: self.tally(features)}))

    def tally(self, features: Features) -> _Tally:
        if features.buckets.size < self.settings.num_buckets:
            return _Tally(features.num_words, listed=features.buckets.ravel())
        table = np.zeros(self.settings.num_buckets + 1, np.int64)
        features.count_into(table)
        return _Tally(features.num_words, table)

    def combine(self, values: Sequence[_Levels]) -> _Levels:
        """Add the counts in place, into the first tally of each level. A level that any value skipped is dropped."""
        total = _Levels(max(value.lowest for value in values))
        for value in values:
            for level, tally in value.tallies.items():
                if level < total.lowest:
                    continue
                if level in total.tallies:
                    total.tallies[level].add(tally, self.settings.num_buckets)
                else:
                    total.tallies[level] = tally
        return total


@dataclass(frozen=True)
class _CountSample(_CountNgrams):
    """Counts each level apart, and skips the low ones.

    A seeded hash gives each text a level: k or more with chance 2^-k. So the levels from k up are an even sample,
    however the corpus is cut into files. The sample that is used starts at the lowest level that is within the limit:

        level                      0     1     2     3     4
        words at that level        810   390   220   90    70
        words from that level up   1580  770   380   160   70     with a limit of 400, the sample starts at level 2

    Lower levels hold most of the text, and hashing their n-grams is wasted. A scan skips those that the corpus's size
    should rule out. That guess never decides the sample: it stands only if the levels that were counted are over the
    limit, which proves that the lower ones are too. Otherwise the corpus is scanned again, from a lower level.
    """

    label = "Counting a sample"
    seed: int
    max_words: int
    corpus_bytes: int  # as far as they are known beforehand
    lowest_level: int | None  # None is to guess it from the size

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_Levels]:
        lowest = self._guess_lowest_level(batch) if self.lowest_level is None else self.lowest_level
        levels = self._levels(batch.texts)
        wanted = np.unique(levels[levels >= lowest]).tolist()
        tallies = {}
        for level in wanted:
            texts = batch.texts.filter(number_array(levels == level))
            tallies[level] = self.tally(featurize(texts, self.settings))
        return Outcome(_Levels(lowest, tallies))

    def _guess_lowest_level(self, batch: Batch) -> int:
        """The highest level from which the sample should still be over the limit."""
        # A stream, or a compressed file, shows its size only as it is read.
        size = max(self.corpus_bytes, batch.segments[0].offset)
        times_over = size // (_BYTES_PER_WORD * self.max_words)
        return max(times_over.bit_length() - 1, 0)

    def _levels(self, texts: pa.Array) -> NDArray[np.int64]:
        """A text's level is the number of leading zeros in its hash."""
        data, offsets = text_buffers(texts)
        view = data.data
        hashes = (xxhash.xxh3_64_intdigest(view[start:end], self.seed) for start, end in pairwise(offsets.tolist()))
        return np.array([64 - value.bit_length() for value in hashes])


def count_whole(corpus: Corpus, settings: Settings, memory: FeatureMemory | None = None) -> Counted:
    """Count every text of the corpus."""
    return _sum_levels(corpus, _scan(corpus, _CountNgrams(settings, memory=memory or _NO_MEMORY)), 0, settings)


def count_sample(corpus: Corpus, settings: Settings, max_words: int, seed: int) -> Counted:
    """Count an even sample of the corpus, which is halved until it has at most `max_words` words."""
    corpus_bytes = sum(one.size or 0 for one in corpus.inputs)
    may_guess = all(one.can_be_read_again for one in corpus.inputs)
    levels = _scan(corpus, _CountSample(settings, seed, max_words, corpus_bytes, None if may_guess else 0))
    while levels.lowest > 0 and levels.words_from(levels.lowest) <= max_words:
        # The guess was too high. Each level down doubles the sample, so go down to about twice the limit.
        times_under = max_words // max(levels.words_from(levels.lowest), 1)
        lowest = max(levels.lowest - times_under.bit_length() - 1, 0)
        levels = _scan(corpus, _CountSample(settings, seed, max_words, corpus_bytes, lowest))

    start = levels.lowest
    while levels.words_from(start) > max_words:
        start += 1
    if start > 0 and levels.words_from(start) == 0:
        raise DataprepError(f"`max_raw_words={max_words}` leaves no document in the sample. Raise it.")
    return _sum_levels(corpus, levels, start, settings)


def _scan(corpus: Corpus, stage: _CountNgrams) -> _Levels:
    total = _Levels()
    for scanned in corpus.scan(stage):
        total = stage.combine([total, scanned.value])
    return total


def _sum_levels(corpus: Corpus, levels: _Levels, start: int, settings: Settings) -> Counted:
    table = np.zeros(settings.num_buckets + 1, np.int64)
    total = _Tally(table=table)
    for level, tally in levels.tallies.items():
        if level >= start:
            total.add(tally, settings.num_buckets)
    return Counted(corpus, table[:-1], total.words)


class Scores(NamedTuple):
    weights: NDArray[np.float64]  # [rows, targets]
    word_counts: NDArray[np.int32]
    mean_log_ratios: NDArray[np.float64]  # [rows, targets]; with no column where they follow from the weights
    is_labelled_bad: NDArray[np.bool_]


class _ScoredBatch(NamedTuple):
    scores: Scores
    label_hints: InputHints


@dataclass(frozen=True)
class _ScoreTexts(Stage[Batch, _ScoredBatch]):
    label = "Scoring"
    is_kept = True
    may_skip_texts = True
    counts: Counts
    separate_targets: bool
    label_column: str | None
    memory: FeatureMemory

    @cached_property
    def weighers(self) -> list[Weigher]:
        counts = self.counts
        if not self.separate_targets:
            return [counts.pooled_weigher]
        return [Weigher(counts.settings, target, counts.raw) for target in counts.targets]

    @cached_property
    def mean_weighers(self) -> list[Weigher]:
        if weights_are_scaled_means(self.counts.settings):
            return []
        return [yardstick.weigher for yardstick in self.counts.yardsticks(self.separate_targets)]

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[_ScoredBatch]:
        settings = self.counts.settings
        features = self.memory.recall(batch, settings) or featurize(batch.texts, settings)
        labels = read_labels(batch, self.label_column)
        scores = Scores(
            weights=_weigh(features, self.weighers),
            word_counts=features.word_counts.astype(np.int32),
            mean_log_ratios=_weigh(features, self.mean_weighers),
            is_labelled_bad=labels.is_bad,
        )
        return Outcome(_ScoredBatch(scores, labels.hints))


def _weigh(features: Features, weighers: Sequence[Weigher]) -> NDArray[np.float64]:
    weights = np.empty((len(features.word_counts), len(weighers)))
    for number, weigher in enumerate(weighers):
        weights[:, number] = weigher.weigh(features)
    return weights


def score_corpus(
    corpus: Corpus, counts: Counts, separate_targets: bool, label_column: str | None, memory: FeatureMemory
) -> Scores:
    """The scores of every row, by its number. An unreadable row has no words."""
    stage = _ScoreTexts(counts, separate_targets, label_column, memory)
    num_targets, num_means = len(stage.weighers), len(stage.mean_weighers)  # built here, before the threads start
    input_labels = [one.label for one in corpus.inputs]
    batches = list(once_labels_are_clear(corpus.scan(stage), lambda batch: batch.value.label_hints, input_labels))

    num_rows = corpus.ledger.num_rows
    scores = Scores(
        weights=np.zeros((num_rows, num_targets)),
        word_counts=np.zeros(num_rows, np.int32),
        mean_log_ratios=np.zeros((num_rows, num_means)),
        is_labelled_bad=np.zeros(num_rows, bool),
    )
    for batch in batches:
        for name in Scores._fields:
            getattr(scores, name)[batch.row_numbers] = getattr(batch.value.scores, name)
    return scores


class DSIRScorer:
    """A batched `.map` function that adds `dsir_weight`.

    `model` is a fitted `DSIRModel`, its folder, its Hub id, or the result of `fit_dsir` or `select`.

    Example:
        scored = dataset.map(hd.DSIRScorer(model), batched=True, num_proc=4)
    """

    def __init__(self, model: ModelLike, *, text_columns: str | Sequence[str] | None = None) -> None:
        self._weigher = load_counts(model).pooled_weigher
        self._text_columns = as_column_list(text_columns)
        self._version = 1  # `.map` caches by pickled state: raise this when results change

    def __call__(self, batch: object) -> pa.Table | dict[str, list[object]]:
        features = featurize(batch_texts(batch, self._text_columns), self._weigher.settings)
        return add_columns(batch, {WEIGHT_COLUMN: pa.array(self._weigher.weigh(features))})
