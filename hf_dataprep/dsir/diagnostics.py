"""Figures that show whether a selection worked. They compare a sample of the picks with a random sample."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.dsir.featurizing import featurize
from hf_dataprep.dsir.model.features import Features
from hf_dataprep.dsir.model.settings import Settings
from hf_dataprep.dsir.model.weights import Weigher, normalize, witten_bell
from hf_dataprep.dsir.model.words import Words, words_of_documents
from hf_dataprep.dsir.storage import Counts
from hf_dataprep.io.rows.arrow import number_array
from hf_dataprep.io.scan.batch import NumberedBatch

_SAMPLE_ROWS = 5000
_NAMING_WORDS = 30_000  # a hash cannot be reversed, so this much of a sample's text is kept to name buckets by
_NAMING_CHARACTERS = 10 * _NAMING_WORDS  # of any one text
_TELLING_NGRAMS = 15
_OCCURRENCES_COMPARED = 40  # to find a bucket's commonest n-gram
_LONGEST_NAME = 80
_HISTOGRAM_BINS = 50
_BLEND_HALVINGS = 14
_QUANTILES = {"min": 0, "p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "max": 1}


class TellingNgram(TypedDict):
    ngram: str
    log_ratio: float


class Sighting(NamedTuple):
    """What one batch holds of a sample."""

    buckets: NDArray[np.uint32]
    naming_texts: dict[int, str]  # by row number


@dataclass(frozen=True)
class Sample:
    """Rows whose texts are looked at while the picks are being fetched. Both arrays ascend."""

    rows: NDArray[np.int64]
    naming_rows: NDArray[np.int64]  # the few of them whose texts are kept

    @classmethod
    def draw(cls, population: NDArray[np.int64], size: int, word_counts: NDArray[np.int32], seed: int) -> Self:
        generator = np.random.default_rng([seed, len(population), 1])
        drawn = generator.choice(population, min(size, _SAMPLE_ROWS), replace=False)
        num_naming = np.searchsorted(np.cumsum(word_counts[drawn]), _NAMING_WORDS) + 1
        return cls(rows=np.sort(drawn), naming_rows=np.sort(drawn[:num_naming]))

    def featurize(self, batch: NumberedBatch, settings: Settings) -> Features:
        """Hash those of a batch's texts that are in the sample."""
        return featurize(batch.texts.filter(number_array(batch.is_among(self.rows))), settings)

    def look(self, batch: NumberedBatch, features: Features) -> Sighting:
        """`features` is what `featurize` gave for the batch."""
        naming = np.flatnonzero(batch.is_among(self.naming_rows)).tolist()
        texts = {int(batch.row_numbers[index]): batch.texts[index].as_py()[:_NAMING_CHARACTERS] for index in naming}
        return Sighting(features.buckets.ravel(), texts)


class SampleContent:
    """All that the batches held of a sample."""

    def __init__(self, sample: Sample, settings: Settings) -> None:
        self.sample = sample
        self._counts = np.zeros(settings.num_buckets + 1, np.int64)  # with the spare bucket
        self._naming_texts: dict[int, str] = {}

    def add(self, sighting: Sighting) -> None:
        np.add.at(self._counts, sighting.buckets, 1)
        self._naming_texts |= sighting.naming_texts

    def kl_reduction(self, target: NDArray[np.float64], raw: NDArray[np.float64]) -> float:
        """KL(target ‖ raw) - KL(target ‖ sample). The sample is smoothed, or any empty bucket would decide it."""
        shares = witten_bell(self._counts[:-1], background=raw)
        used = np.flatnonzero(target)
        return float((target[used] * np.log(shares[used] / raw[used])).sum())

    def blended_kl_reduction(self, target: NDArray[np.float64], raw: NDArray[np.float64]) -> float:
        """The same, for the blend of the sample and the corpus that is closest to the target.

        A fixed smoothing trusts a small sample's noise, which puts a random pick far below zero. Here a sample that
        knows nothing of the target gets no part in the blend, and so scores zero.
        """
        used = np.flatnonzero(target)
        target = target[used]
        excess = self._counts[used] / self._counts[:-1].sum() / raw[used] - 1
        # The reduction is concave in the sample's part, so the best part is where its slope is zero.
        low, high = 0.0, 1.0
        for _ in range(_BLEND_HALVINGS):
            part = (low + high) / 2
            if (target * excess / (1 + part * excess)).sum() > 0:
                low = part
            else:
                high = part
        return float((target * np.log1p(low * excess)).sum())

    def telling_ngrams(self, evidence: NDArray[np.float64], weigher: Weigher) -> list[TellingNgram]:
        """The buckets of the kept texts that have the most `evidence` above zero."""
        texts = [self._naming_texts[row] for row in sorted(self._naming_texts)]
        words = words_of_documents(texts, weigher.settings.splitter)
        buckets = Features(words, weigher.settings).buckets

        occurs = np.zeros(len(evidence) + 1, bool)
        occurs[buckets] = True
        candidates = np.flatnonzero(occurs[:-1] & (evidence > 0))
        strongest = candidates[np.argsort(-evidence[candidates], kind="stable")[:_TELLING_NGRAMS]]
        return [
            TellingNgram(ngram=_commonest_ngram(words, buckets == bucket), log_ratio=float(weigher.log_ratios[bucket]))
            for bucket in strongest
        ]


def _commonest_ngram(words: Words, is_in_bucket: NDArray[np.bool_]) -> str:
    """`is_in_bucket` is laid out as `Features.buckets` is."""
    ngrams: Counter[str] = Counter()
    for position in np.flatnonzero(is_in_bucket)[:_OCCURRENCES_COMPARED].tolist():
        further_words, first_word = divmod(position, is_in_bucket.shape[1])
        ngrams[words.ngram(first_word, size=1 + further_words)] += 1
    [(commonest, _)] = ngrams.most_common(1)
    return commonest[:_LONGEST_NAME]


def compare_samples(picked: SampleContent, random: SampleContent, counts: Counts) -> dict[str, object]:
    """The report's `kl_reduction` and `ngrams`."""
    weigher = counts.pooled_weigher
    target = normalize(counts.targets.sum(axis=0))
    raw = witten_bell(counts.raw)
    evidence = np.abs(target - raw) * weigher.log_ratios  # a bucket matters if it is both common and lopsided
    return {
        "kl_reduction": {
            "selected": picked.kl_reduction(target, raw),
            "random": random.kl_reduction(target, raw),
            "rows_measured": len(picked.sample.rows),
            "blended": {
                "selected": picked.blended_kl_reduction(target, raw),
                "random": random.blended_kl_reduction(target, raw),
            },
        },
        "ngrams": {
            "favoured": picked.telling_ngrams(evidence, weigher),
            "disfavoured": random.telling_ngrams(-evidence, weigher),
        },
    }


def describe_weights(eligible: NDArray[np.float64], selected: NDArray[np.float64]) -> dict[str, object]:
    """The report's `weights`."""
    low, high = np.quantile(eligible, [0.001, 0.999])  # a few outliers would squeeze the plot into one bar
    # Those outliers may be the picks, if few are picked, so the card's plot reaches further.
    plot_low = min(low, selected.min())
    plot_high = max(high, float(np.quantile(selected, 0.99)))
    return {
        "eligible": _spread(eligible),
        "selected": _spread(selected),
        "cut_off": float(selected.min()),
        "histogram": _histogram(eligible, selected, low, high),
        "plot": _histogram(eligible, selected, plot_low, plot_high),
    }


def _histogram(
    eligible: NDArray[np.float64], selected: NDArray[np.float64], low: float, high: float
) -> dict[str, object]:
    """The first and last bars also hold the weights beyond them."""
    eligible_bars, edges = np.histogram(np.clip(eligible, low, high), _HISTOGRAM_BINS, (low, high))
    selected_bars, _ = np.histogram(np.clip(selected, low, high), _HISTOGRAM_BINS, (low, high))
    return {"edges": edges.tolist(), "eligible": eligible_bars.tolist(), "selected": selected_bars.tolist()}


def describe_lengths(eligible: NDArray[np.int32], selected: NDArray[np.int32]) -> dict[str, object]:
    """The report's `words`."""
    return {
        "eligible": {"total": int(eligible.sum(dtype=np.int64)), **_spread(eligible)},
        "selected": {"total": int(selected.sum(dtype=np.int64)), **_spread(selected)},
    }


def _spread(values: NDArray[np.float64] | NDArray[np.int32]) -> dict[str, float]:
    quantiles = np.quantile(values, list(_QUANTILES.values())).tolist()
    return {"mean": float(values.mean()), **dict(zip(_QUANTILES, quantiles, strict=True))}
