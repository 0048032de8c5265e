"""Figures that show whether a selection worked."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.dsir.model.features import Features, add_counts
from hf_dataprep.dsir.model.weights import Weigher, normalize, witten_bell
from hf_dataprep.dsir.model.words import words_of_documents
from hf_dataprep.dsir.stages import featurize
from hf_dataprep.dsir.storage import Counts

_KL_ROWS = 5000
_NAMING_WORDS = 30_000
_TELLING_NGRAMS = 15
_QUANTILES = {"min": 0, "p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "max": 1}


class Sample:
    """Some rows whose texts are looked at while the picks are being fetched."""

    def __init__(self, rows: np.ndarray, size: int, words: np.ndarray, counts: Counts, seed: int) -> None:
        chosen = np.random.default_rng([seed, len(rows), 1]).choice(rows, min(size, _KL_ROWS), replace=False)
        self.rows = np.sort(chosen)
        # Hashes cannot be reversed, so a few texts are kept to name buckets by.
        self._kept_rows = set(chosen[: np.searchsorted(np.cumsum(words[chosen]), _NAMING_WORDS) + 1].tolist())
        self._texts: dict[int, str] = {}
        self._settings, self._counts = counts.settings, np.zeros(counts.settings.num_buckets + 1, np.int64)

    def look(self, rows: np.ndarray, texts: pa.Array) -> list[Any]:
        """A worker's part: the buckets of those texts that are in the sample, and the few to keep."""
        mine = self.rows[np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)] == rows
        kept = {
            row: texts[i].as_py()[: 10 * _NAMING_WORDS] for i, row in enumerate(rows.tolist()) if row in self._kept_rows
        }
        return [featurize(texts.filter(mine), self._settings).buckets.ravel(), kept]

    def add(self, buckets: np.ndarray, texts: dict[int, str]) -> None:
        add_counts(buckets, self._counts)
        self._texts |= texts

    def kl_reduction(self, target: np.ndarray, raw: np.ndarray) -> float:
        """KL(target ‖ raw) - KL(target ‖ sample). The sample is smoothed, or any empty bucket would decide it."""
        used = np.flatnonzero(target)
        return float((target[used] * np.log(witten_bell(self._counts[:-1], raw)[used] / raw[used])).sum())

    def telling_ngrams(self, evidence: np.ndarray, weigher: Weigher) -> list[dict[str, Any]]:
        """This sample's buckets with the most positive `evidence`, each named by its commonest n-gram here."""
        words = words_of_documents([self._texts[row] for row in sorted(self._texts)], weigher.settings.splitter)
        buckets = Features(words, weigher.settings).buckets
        occurs = np.zeros(len(evidence) + 1, bool)
        occurs[buckets] = True
        present = np.flatnonzero(occurs[:-1] & (evidence > 0))
        found = []
        for bucket in present[np.argsort(-evidence[present], kind="stable")[:_TELLING_NGRAMS]]:
            places = [divmod(place, buckets.shape[1]) for place in np.flatnonzero(buckets == bucket)[:40].tolist()]
            ngram = Counter(words.ngram(word, k + 1) for k, word in places).most_common(1)[0][0]
            found.append({"ngram": ngram[:80], "log_ratio": float(weigher.log_ratios[bucket])})
        return found


def compare_samples(picked: Sample, random: Sample, counts: Counts, weigher: Weigher) -> dict[str, Any]:
    target = normalize(counts.targets.sum(axis=0))
    raw = witten_bell(counts.raw)
    evidence = np.abs(target - raw) * weigher.log_ratios  # a bucket matters if it is both common and lopsided
    return {
        "kl_reduction": {
            "selected": picked.kl_reduction(target, raw),
            "random": random.kl_reduction(target, raw),
            "rows_measured": len(picked.rows),
        },
        "ngrams": {
            "favoured": picked.telling_ngrams(evidence, weigher),
            "disfavoured": random.telling_ngrams(-evidence, weigher),
        },
    }


def _spread(values: np.ndarray) -> dict[str, float]:
    quantiles = np.quantile(values, list(_QUANTILES.values())).tolist()
    return {"mean": float(values.mean()), **dict(zip(_QUANTILES, quantiles, strict=True))}


def describe_weights(eligible: np.ndarray, selected: np.ndarray) -> dict[str, Any]:
    low, high = np.quantile(eligible, [0.001, 0.999])  # a few outliers would squeeze the plot into one bar
    edges = np.histogram_bin_edges([], 50, (low, high))
    histogram = {
        name: np.histogram(np.clip(weights, low, high), 50, (low, high))[0].tolist()
        for name, weights in (("eligible", eligible), ("selected", selected))
    }
    return {
        "eligible": _spread(eligible),
        "selected": _spread(selected),
        "cut_off": float(selected.min()),
        "histogram": {"edges": edges.tolist(), **histogram},
    }


def describe_lengths(eligible: np.ndarray, selected: np.ndarray) -> dict[str, Any]:
    return {
        name: {"total": int(words.sum(dtype=np.int64)), **_spread(words)}
        for name, words in (("eligible", eligible), ("selected", selected))
    }
