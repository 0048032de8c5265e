"""Giving texts their weights: in a scan of a corpus, or in `.map`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.dsir.featurizing import featurize, featurize_batch
from hf_dataprep.dsir.model.weights import Weigher
from hf_dataprep.dsir.options import ModelLike
from hf_dataprep.dsir.storage import Counts, load_counts
from hf_dataprep.io.scan.batch import Batch
from hf_dataprep.io.scan.corpus import Corpus
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.io.scan.stage import Outcome, Stage
from hf_dataprep.io.sources.map_batches import add_columns, batch_texts
from hf_dataprep.options.common import as_column_list

WEIGHT_COLUMN = "dsir_weight"


class Scores(NamedTuple):
    weights: NDArray[np.float64]  # [rows, targets]
    word_counts: NDArray[np.int32]


@dataclass(frozen=True)
class ScoreTexts(Stage[Batch, Scores]):
    label = "Scoring"
    is_kept = True
    may_skip_texts = True
    counts: Counts
    separate_targets: bool

    @cached_property
    def weighers(self) -> list[Weigher]:
        counts = self.counts
        if not self.separate_targets:
            return [counts.pooled_weigher]
        return [Weigher(counts.settings, target, counts.raw) for target in counts.targets]

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[Scores]:
        features = featurize_batch(batch, self.counts.settings)
        weights = np.stack([weigher.weigh(features) for weigher in self.weighers], axis=1)
        return Outcome(Scores(weights, features.word_counts.astype(np.int32)))


def score_corpus(corpus: Corpus, counts: Counts, separate_targets: bool) -> Scores:
    """The scores of every row, by its number. An unreadable row has no words."""
    stage = ScoreTexts(counts, separate_targets)
    num_targets = len(stage.weighers)  # this also builds them, before the threads start
    batches = list(corpus.scan(stage))

    num_rows = corpus.ledger.num_rows
    scores = Scores(np.zeros((num_rows, num_targets)), np.zeros(num_rows, np.int32))
    for batch in batches:
        scores.weights[batch.row_numbers] = batch.value.weights
        scores.word_counts[batch.row_numbers] = batch.value.word_counts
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
