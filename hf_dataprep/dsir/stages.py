"""DSIR's passes over a corpus: counting and scoring."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from hf_dataprep.dsir.model.features import Features
from hf_dataprep.dsir.model.settings import Settings
from hf_dataprep.dsir.model.weights import Weigher
from hf_dataprep.dsir.model.words import words_of_utf8
from hf_dataprep.dsir.storage import load_counts
from hf_dataprep.io.arrow_types import text_buffers
from hf_dataprep.io.map_batches import add_columns, batch_texts
from hf_dataprep.io.row_text import as_column_list

WEIGHT_COLUMN = "dsir_weight"


@cache
def _keep_scratch_memory() -> None:
    """glibc holds on to twice the largest allocation yet freed, up to 32 MB, and gives the rest back.

    A block's arrays add up to more than twice their largest, so without this one each block would fault them in anew.
    """
    np.empty(30 << 20, np.uint8)


def featurize(texts: pa.Array, settings: Settings) -> Features:
    _keep_scratch_memory()
    return Features(words_of_utf8(*text_buffers(texts), settings.splitter), settings)


class CountNgrams:
    """Gives bucket counts and word counts for each sampling level.

    With a seed, a hash of a text gives it level k or more with chance 2^-k, so the levels from k up are an even
    sample of the corpus however it is cut into files. Raising `lowest_level` halves that sample, and the work.
    """

    def __init__(self, settings: Settings, sample_seed: int | None = None) -> None:
        self.settings, self.sample_seed = settings, sample_seed
        self.lowest_level = 0

    def _by_level(self, texts: pa.Array) -> dict[int, pa.Array]:
        if self.sample_seed is None:
            return {0: texts}
        data, offsets = text_buffers(texts)
        view, seed = data.data, self.sample_seed
        hashes = (xxhash.xxh3_64_intdigest(view[start:end], seed) for start, end in pairwise(offsets.tolist()))
        levels = np.array([64 - value.bit_length() for value in hashes])
        return {level: texts.filter(levels == level) for level in set(levels.tolist()) if level >= self.lowest_level}

    def __call__(self, texts: pa.Array) -> dict[int, np.ndarray]:
        """The last entry of a level's counts is its number of words."""
        found = {}
        for level, part in self._by_level(texts).items():
            features, found[level] = featurize(part, self.settings), np.zeros(self.settings.num_buckets + 1, np.int64)
            features.count_into(found[level])
            found[level][-1] = features.first_words[-1]
        return found


def add_levels(results: Iterable[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
    """Into the first arrays met."""
    total: dict[int, np.ndarray] = {}
    for level, counts in (item for result in results for item in result.items()):
        total[level] = np.add(total[level], counts, out=total[level]) if level in total else counts
    return total


class ScoreTexts:
    """Gives weights, [texts, targets], and word counts."""

    def __init__(self, weighers: Sequence[Weigher]) -> None:
        self.weighers = weighers

    def __call__(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        features = featurize(texts, self.weighers[0].settings)
        weights = np.stack([weigher.weigh(features) for weigher in self.weighers], axis=1)
        return weights, features.word_counts.astype(np.int32)


class DSIRScorer:
    """A batched `.map` function that adds `dsir_weight`. `model` is a fitted `DSIRModel`, its folder or its Hub id.

    Example:
        scored = dataset.map(hd.DSIRScorer(model), batched=True, num_proc=4)
    """

    def __init__(self, model: Any, *, text_columns: str | Sequence[str] | None = None) -> None:
        counts = load_counts(model)
        self._score = ScoreTexts([Weigher(counts.settings, counts.targets.sum(axis=0), counts.raw)])
        self._text_columns = as_column_list(text_columns)
        self._version = 1  # `.map` caches by pickled state: raise this when results change

    def __call__(self, batch: Any) -> Any:
        weights, _ = self._score(batch_texts(batch, self._text_columns))
        return add_columns(batch, {WEIGHT_COLUMN: pa.array(weights[:, 0])})
