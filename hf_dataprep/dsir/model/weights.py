"""From bucket counts to importance weights. Higher means more like the target."""

import numpy as np

from .errors import DataprepError
from .features import Features
from .settings import Settings


def normalize(counts: np.ndarray) -> np.ndarray:
    """Each row as shares of its sum. An empty row stays zero."""
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1))


def witten_bell(counts: np.ndarray, background: np.ndarray | None = None) -> np.ndarray:
    """Shares of `counts`, leaning on `background` (or on even shares) as far as the text kept bringing new buckets."""
    prior = 1 / len(counts) if background is None else background
    distinct = max(int(np.count_nonzero(counts)), 1)
    return np.asarray((counts + distinct * prior) / (counts.sum() + distinct))


class Weigher:
    """Scores documents against one target."""

    def __init__(self, settings: Settings, target_counts: np.ndarray, raw_counts: np.ndarray) -> None:
        if not target_counts.any():
            raise DataprepError("The target is not fitted. Call fit(target_texts, raw_texts) first.")
        if not raw_counts.any():
            raise DataprepError("Only the target is fitted. Call fit_raw_dataset(your_corpus) before scoring.")
        if settings.smoothing == "epsilon":
            target, raw = normalize(target_counts) + settings.epsilon, normalize(raw_counts) + settings.epsilon
        else:
            raw = witten_bell(raw_counts)
            target = witten_bell(target_counts, raw)
        self.settings = settings
        self._values = np.append(np.log(target / raw), 0.0)
        self.raw_mean = float((normalize(raw_counts) * self.log_ratios).sum())

    @property
    def log_ratios(self) -> np.ndarray:
        return self._values[:-1]

    def weigh(self, features: Features) -> np.ndarray:
        settings, sums = self.settings, features.sums(self._values)
        if settings.weighting == "sum":
            return sums
        if settings.weighting == "mean":
            return np.asarray(sums / np.maximum(features.ngram_counts, 1))
        # A short document's mean is noisy: pull it toward an average raw document's, which zero is not.
        means = (sums + settings.shrink_ngrams * self.raw_mean) / (features.ngram_counts + settings.shrink_ngrams)
        return np.asarray(settings.scale_ngrams * means)
