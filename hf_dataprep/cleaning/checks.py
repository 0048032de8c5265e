"""Our own filters: what each measures, their order, and their limits, which a sample of good text can set."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.filters import Filter, Scores, Texts
from hf_dataprep.cleaning.overlap import BenchmarkIndex
from hf_dataprep.cleaning.quality import Profile, garbling, variety
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.core.languages import check_languages as check_languages
from hf_dataprep.core.languages import shares_in
from hf_dataprep.io.rows import NO_TEXT

logger = logging.getLogger(__name__)

# These catch only what is junk in any domain.
_USUAL_GARBLING_LIMIT = 0.01
_USUAL_VARIETY_LIMIT = 0.3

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


def our_filters(
    min_length: int | None,
    max_length: int | None,
    languages: Sequence[str] | None,
    like: "Standard | None",
    benchmark: BenchmarkIndex | None,
) -> list[Filter]:
    """In their order. A text is removed by the first that it fails."""
    filters = [
        NoText(),
        TooShort(min_length) if min_length else None,
        TooLong(max_length) if max_length else None,
        like.garbled if like else Garbled(_USUAL_GARBLING_LIMIT),
        like.repetitive if like else Repetitive(_USUAL_VARIETY_LIMIT),
        OtherLanguage(languages) if languages else None,
        like.few_common_words if like else None,
        like.disordered if like else None,
        Overlap(benchmark) if benchmark else None,
    ]
    return [one for one in filters if one is not None]


class NoText(Filter):
    reason = NO_TEXT
    least = 1

    def _measure(self, texts: Texts) -> Scores:
        return texts.words.counts.astype(np.float64)


class _Length(Filter):
    def _measure(self, texts: Texts) -> Scores:
        return np.from_dlpack(pc.utf8_length(texts.array)).astype(np.float64)  # `to_numpy` would import pandas


@dataclass
class TooShort(_Length):
    reason = "too short"
    least: float


@dataclass
class TooLong(_Length):
    reason = "too long"
    most: float


@dataclass
class Garbled(Filter):
    reason = "garbled"
    figure = "encoding faults per byte"
    most: float

    def _measure(self, texts: Texts) -> Scores:
        return garbling(texts.array)


@dataclass
class Repetitive(Filter):
    reason = "repetitive"
    figure = "share of new word 3-grams"
    _is_for_prose = True
    least: float

    def _measure(self, texts: Texts) -> Scores:
        return variety(texts.words)


@dataclass
class OtherLanguage(Filter):
    reason = "other language"
    least = 0.5
    _is_for_prose = True
    languages: Sequence[str]

    def score(self, texts: list[str]) -> Sequence[float]:
        return list(shares_in(texts, self.languages))


@dataclass
class FewCommonWords(Filter):
    reason = "few common words"
    figure = "share of the sample's 20 commonest words"
    _is_for_prose = True
    profile: Profile
    least: float

    def _measure(self, texts: Texts) -> Scores:
        common_shares, _ = texts.from_words(self.profile.measure)
        return common_shares


@dataclass
class Disordered(Filter):
    reason = "words out of order"
    figure = "word order, above chance"
    _is_for_prose = True
    profile: Profile
    least: float

    def _measure(self, texts: Texts) -> Scores:
        _, orders = texts.from_words(self.profile.measure)
        return orders


@dataclass
class Overlap(Filter):
    reason = "benchmark overlap"
    most = 0.5
    _match_in = "exclude"
    index: BenchmarkIndex

    def _measure(self, texts: Texts) -> Scores:
        shares, _ = texts.from_words(self.index.find)
        return shares

    def _matches(self, texts: Texts) -> NDArray[np.int64]:
        _, rows = texts.from_words(self.index.find)
        return rows


class Standard:
    """The filters whose limits a sample sets.

    It learns the words from one half, and sets the limits by the other, whose figures are then those of unseen text.
    """

    def __init__(self, sample: pa.Array) -> None:
        self.num_texts = len(sample)
        half = len(sample) // 2
        profile = Profile.fit(hash_words(sample[:half]))
        measured = Texts(sample[half:])
        common_shares, orders = measured.from_words(profile.measure)

        self.garbled = Garbled(_rounded(_most_garbling(garbling(measured.array))))
        self.repetitive = Repetitive(_rounded(_least_variety(variety(measured.words))))
        self.few_common_words = FewCommonWords(profile, _rounded(_least_common_share(common_shares)))
        self.disordered = Disordered(profile, _rounded(_least_order(orders)))

        filters = [self.garbled, self.repetitive, self.few_common_words, self.disordered]
        self.scores = {one.reason: one._measure(measured) for one in filters}
        fails = np.any([one._margins(self.scores[one.reason]) < 0 for one in filters], axis=0)
        self.share_failing = float(fails.mean())
        if self.share_failing > _MOST_SAMPLE_FAILING:
            logger.warning("%.0f%% of `like` fails its own limits. Check that it is all good text.", 100 * fails.mean())
        for one in filters:
            if one._limit <= 0:
                logger.warning("`like` is too varied or too small for %r to remove much.", one.reason)


def _most_garbling(figures: Scores) -> float:
    return max(2 * float(np.percentile(figures, 100 - _LOW_PERCENTILE)), _LEAST_GARBLING_LIMIT)


def _least_variety(figures: Scores) -> float:
    # A sample that is more repetitive than the usual limit allows can lower it, but a wide spread alone does not.
    usual = min(_USUAL_VARIETY_LIMIT, float(np.percentile(figures, _LOW_PERCENTILE)) / 2)
    return max(min(_well_below(figures) - _VARIETY_MARGIN, _HIGHEST_VARIETY_LIMIT), usual)


def _least_common_share(figures: Scores) -> float:
    return min(_well_below(figures), _HIGHEST_COMMON_LIMIT * float(np.median(figures)))


def _least_order(figures: Scores) -> float:
    return min(
        _ORDER_SHARE_OF_LOWEST * float(np.percentile(figures, 1)),
        _ORDER_SHARE_OF_MEDIAN * float(np.median(figures)),
        _HIGHEST_ORDER_LIMIT,
    )


def _well_below(figures: Scores) -> float:
    """Below the lowest few, by half their distance to the median."""
    low, median = np.percentile(figures, [_LOW_PERCENTILE, 50])
    return float(low - (median - low) / 2)


def _rounded(limit: float) -> float:
    return round(limit, 4)
