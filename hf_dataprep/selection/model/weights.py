"""From bucket counts to importance weights. Higher means more like the target."""

import numpy as np
from numpy.typing import NDArray

from .errors import DataprepError
from .features import Features
from .settings import Settings


def normalize(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each row as shares of its sum. An empty row stays zero."""
    return counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)


def witten_bell(counts: NDArray[np.int64], background: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
    """Shares of `counts`, smoothed toward `background`, or toward even shares.

    The background weighs as many n-grams as the text has distinct buckets. A text that kept meeting new buckets has
    probably missed many more.
    """
    prior = 1 / len(counts) if background is None else background
    distinct = max(int(np.count_nonzero(counts)), 1)
    return (counts + distinct * prior) / (counts.sum() + distinct)


def _log_ratios(
    settings: Settings, target_counts: NDArray[np.int64], raw_counts: NDArray[np.int64]
) -> NDArray[np.float64]:
    if settings.smoothing == "epsilon":
        raw = normalize(raw_counts) + settings.epsilon
        target = normalize(target_counts) + settings.epsilon
    else:
        raw = witten_bell(raw_counts)
        target = witten_bell(target_counts, background=raw)
    return np.log(target / raw)


class Weigher:
    """Scores documents against one target."""

    def __init__(self, settings: Settings, target_counts: NDArray[np.int64], raw_counts: NDArray[np.int64]) -> None:
        if not target_counts.any():
            raise DataprepError("The target is not fitted. Call fit(target_texts, raw_texts) first.")
        if not raw_counts.any():
            raise DataprepError("Only the target is fitted. Call fit_raw_dataset(your_corpus) before scoring.")
        self.settings = settings
        self._values = np.append(_log_ratios(settings, target_counts, raw_counts), 0.0)  # with the spare bucket
        self.raw_mean = float((normalize(raw_counts) * self.log_ratios).sum())  # of an average raw n-gram

    @property
    def log_ratios(self) -> NDArray[np.float64]:
        """ln(target share / raw share) for each bucket."""
        return self._values[:-1]

    def weigh(self, features: Features) -> NDArray[np.float64]:
        """Each document's weight."""
        settings = self.settings
        sums = features.sums(self._values)
        if settings.weighting == "sum":
            return sums
        if settings.weighting == "mean":
            return sums / np.maximum(features.ngram_counts, 1)
        # A short document's mean is noisy, so each document is padded with some average raw n-grams.
        means = (sums + settings.shrink_ngrams * self.raw_mean) / (features.ngram_counts + settings.shrink_ngrams)
        return settings.scale_ngrams * means
