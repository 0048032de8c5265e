"""The limits that a text must keep: those that hold anywhere, and those that a sample sets."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.quality.profile import Profile
from hf_dataprep.cleaning.quality.signals import garbling, variety
from hf_dataprep.cleaning.words import Hashes, hash_words

logger = logging.getLogger(__name__)

GARBLED = "garbled"
REPETITIVE = "repetitive"
FEW_COMMON_WORDS = "few common words"
DISORDERED = "words out of order"

Figures = dict[str, NDArray[np.float64]]  # by the reason that each can give

_LOW_PERCENTILE = 2
_VARIETY_MARGIN = 0.1
_LEAST_GARBLING_LIMIT = 0.002
_MOST_SAMPLE_FAILING = 0.05

# A uniform sample, such as statutes, would set limits that good text of any other kind fails. So none is above these.
_HIGHEST_VARIETY_LIMIT = 0.6
_HIGHEST_COMMON_LIMIT = 0.3  # of the sample's median
_HIGHEST_ORDER_LIMIT = 0.15

# Shuffled words score about 0, so this limit lies between that and the sample.
_ORDER_SHARE_OF_MEDIAN = 0.25
_ORDER_SHARE_OF_LOWEST = 0.8  # of its first percentile


@dataclass(frozen=True)
class Limit:
    reason: str
    figure: str  # what is measured, in words
    value: float
    is_upper: bool = False

    def margins(self, figures: NDArray[np.float64]) -> NDArray[np.float64]:
        """Below 0 where a figure fails. A figure that is NaN does not."""
        return self.value - figures if self.is_upper else figures - self.value


_GARBLING = Limit(GARBLED, "encoding faults per byte", 0.01, is_upper=True)
_VARIETY = Limit(REPETITIVE, "share of new word 3-grams", 0.3)


@dataclass(frozen=True)
class Standard:
    """Without a sample, it holds only what is junk anywhere."""

    limits: tuple[Limit, ...] = (_GARBLING, _VARIETY)
    profile: Profile | None = None

    def measure(self, texts: pa.Array, words: Hashes) -> Figures:
        figures = {GARBLED: garbling(texts), REPETITIVE: variety(words)}
        if self.profile:
            figures[FEW_COMMON_WORDS], figures[DISORDERED] = self.profile.measure(words)
        return figures


@dataclass(frozen=True)
class Fitted:
    standard: Standard
    figures: Figures  # of the half of the sample that was measured
    share_failing: float  # of that half


def fit_standard(texts: pa.Array) -> Fitted:
    """Learn the words from one half, and set the limits by the other, whose figures are then those of unseen text."""
    half = len(texts) // 2
    profile = Profile.fit(hash_words(texts[:half]))
    figures = Standard(profile=profile).measure(texts[half:], hash_words(texts[half:]))

    most_garbling = max(2 * np.percentile(figures[GARBLED], 100 - _LOW_PERCENTILE), _LEAST_GARBLING_LIMIT)
    least_variety = min(_well_below(figures[REPETITIVE]) - _VARIETY_MARGIN, _HIGHEST_VARIETY_LIMIT)
    # A sample that is more repetitive than the usual limit allows can lower it, but a wide spread alone does not.
    usual_variety = min(_VARIETY.value, np.percentile(figures[REPETITIVE], _LOW_PERCENTILE) / 2)
    common = figures[FEW_COMMON_WORDS]
    least_common = min(_well_below(common), _HIGHEST_COMMON_LIMIT * np.median(common))
    orders = figures[DISORDERED]
    least_order = min(
        _ORDER_SHARE_OF_LOWEST * np.percentile(orders, 1),
        _ORDER_SHARE_OF_MEDIAN * np.median(orders),
        _HIGHEST_ORDER_LIMIT,
    )
    limits = (
        replace(_GARBLING, value=_rounded(most_garbling)),
        replace(_VARIETY, value=_rounded(max(least_variety, usual_variety))),
        Limit(FEW_COMMON_WORDS, "share of the sample's 20 commonest words", _rounded(least_common)),
        Limit(DISORDERED, "word order, above chance", _rounded(least_order)),
    )

    fails = np.any([limit.margins(figures[limit.reason]) < 0 for limit in limits], axis=0)
    if fails.mean() > _MOST_SAMPLE_FAILING:
        logger.warning("%.0f%% of `like` fails its own limits. Check that it is all good text.", 100 * fails.mean())
    for limit in limits:
        if limit.value <= 0:
            logger.warning("`like` is too varied or too small for %r to remove much.", limit.reason)
    return Fitted(Standard(limits, profile), figures, float(fails.mean()))


def _well_below(figures: NDArray[np.float64]) -> float:
    """Below the lowest few, by half their distance to the median."""
    low, median = np.percentile(figures, [_LOW_PERCENTILE, 50])
    return float(low - (median - low) / 2)


def _rounded(value: float | np.floating) -> float:
    return round(float(value), 4)
