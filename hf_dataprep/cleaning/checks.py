"""Our own filters: what each measures, their order, and their limits, which a sample of good text can set."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.filters import Filter, Scores, Texts
from hf_dataprep.cleaning.garbling import Garbled, garbling
from hf_dataprep.cleaning.junk import LEAST_WORDS, Ratings
from hf_dataprep.cleaning.junk_statistics import STATISTICS, statistics
from hf_dataprep.cleaning.prose import is_grid, reads_as_code, without_code
from hf_dataprep.cleaning.quality import Profile, looping
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.core.languages import UNKNOWN, Reading
from hf_dataprep.core.workers import unlocked_cached_property
from hf_dataprep.io.arrow import number_array
from hf_dataprep.io.rows import NO_TEXT

logger = logging.getLogger(__name__)

_HIGH_PERCENTILE = 99
_LEAST_GARBLING_LIMIT = 0.002
_MOST_SAMPLE_FAILING = 0.05
_LEAST_PROSE = 50  # texts in a sample, to set limits for prose by
_LEAST_SHARE_OF_LANGUAGE = 0.01  # in a sample
_MOST_UNKNOWN = 0.2  # a sample with more is in a language that the detector lacks
_LEAST_CHARACTERS_AROUND_CODE = 80

# A uniform sample, such as novels, would set limits that good text of any other kind fails. So none is below these.
_LEAST_JUNK_LIMIT = 0.6
_LEAST_FORMULAIC_LIMIT = 0.6

# Shuffled words score about 0, so this limit lies between that and the sample.
_ORDER_SHARE_OF_MEDIAN = 0.25
_ORDER_SHARE_OF_LOWEST = 0.8  # of its first percentile
_HIGHEST_ORDER_LIMIT = 0.15  # for the same reason
_LEAST_ORDER_LIMIT = 0.01  # below it, the sample shows too little order to judge by


def our_filters(
    min_length: int | None,
    max_length: int | None,
    languages: Sequence[str] | None,
    like: "Standard | None",
) -> list[Filter]:
    """In their order. A text is removed by the first that it fails."""
    filters = [
        NoText(),
        TooShort(min_length) if min_length else None,
        TooLong(max_length) if max_length else None,
        like.garbled if like else Garbled(),
        Repetitive(),
        OtherLanguage(languages) if languages else (like.other_language if like else None),
        *(like.for_prose if like else []),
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


class Repetitive(Filter):
    reason = "repetitive"
    figure = "share of words in loops"
    most = 0.7
    _is_for_prose = True

    def _measure(self, texts: Texts) -> Scores:
        shares = looping(texts.words)
        failing = np.flatnonzero(shares > self.most)
        if len(failing):
            some = texts.array.take(number_array(failing))
            shares[failing[reads_as_code(some) | is_grid(some)]] = np.nan  # a matrix of zeros is a loop too
        return shares


def is_repetitive(texts: pa.Array) -> NDArray[np.bool_]:
    return Repetitive()._measure(Texts(texts)) > Repetitive.most


class _Prose:
    """What the filters of prose share about a batch. Of a text that reads as code, only its sentences are read."""

    def __init__(self, texts: Texts) -> None:
        self.is_code = reads_as_code(texts.array)
        self._texts: list[str] = texts.array.to_pylist()
        for index in np.flatnonzero(self.is_code):
            sentences = without_code(self._texts[index])
            self._texts[index] = sentences if len(sentences) >= _LEAST_CHARACTERS_AROUND_CODE else ""
        self.reading = Reading(self._texts)
        self.has_language = np.array([bool(text) for text in self._texts], bool)
        self.is_judged = ~self.is_code & (texts.words.counts >= LEAST_WORDS)

    @unlocked_cached_property
    def statistics(self) -> Scores:
        return statistics(self._texts, self.reading)

    @property
    def repeated_shares(self) -> Scores:
        return self.statistics[:, STATISTICS.index("repeated runs of 10 characters")] ** 2

    @unlocked_cached_property
    def ratings(self) -> Ratings:
        return Ratings.of(np.arange(len(self._texts)), self._texts, self.reading, self.statistics)


@dataclass
class OtherLanguage(Filter):
    reason = "other language"
    least = 0.5
    _is_for_prose = True
    languages: Sequence[str]

    def _measure(self, texts: Texts) -> Scores:
        prose = texts.once(_Prose)
        return np.where(prose.has_language, prose.reading.shares_in(self.languages), np.nan)


@dataclass
class Formulaic(Filter):
    """One line with a word changed each time. Only a sample can say that this is spam, and no song or table."""

    reason = "formulaic"
    figure = "share of repeated runs of 10 characters"
    _is_for_prose = True
    most: float

    def _measure(self, texts: Texts) -> Scores:
        prose = texts.once(_Prose)
        return np.where(prose.is_judged, prose.repeated_shares, np.nan)


@dataclass
class Unnatural(Filter):
    reason = "unnatural"
    figure = "junk score"
    _is_for_prose = True
    medians: dict[bytes, float]  # of the sample
    most: float

    def _measure(self, texts: Texts) -> Scores:
        prose = texts.once(_Prose)
        return np.where(prose.is_judged, prose.ratings.scores(self.medians), np.nan)


@dataclass
class Disordered(Filter):
    reason = "words out of order"
    figure = "word order, above chance"
    _is_for_prose = True
    profile: Profile
    language: bytes  # the profile's
    least: float

    def _measure(self, texts: Texts) -> Scores:
        prose = texts.once(_Prose)
        is_judged = prose.is_judged & np.isin(prose.ratings.languages, [self.language, UNKNOWN.encode()])
        return np.where(is_judged, self.profile.order(texts.words), np.nan)


class Standard:
    """The filters that a sample sets. One that the sample cannot support is None."""

    def __init__(self, sample: pa.Array) -> None:
        self.num_texts = len(sample)
        measured = Texts(sample)
        prose = measured.once(_Prose)
        ratings = prose.ratings[prose.is_judged]
        self.garbled = Garbled(_high(2 * garbling(sample), _LEAST_GARBLING_LIMIT))
        self.other_language: OtherLanguage | None = None
        self.for_prose: list[Filter | None] = []
        if len(ratings.texts) >= _LEAST_PROSE:
            self.other_language = _language_filter(prose.reading.languages()[prose.has_language].tolist())
            medians = ratings.medians()
            self.for_prose = [
                Formulaic(_high(prose.repeated_shares[prose.is_judged], _LEAST_FORMULAIC_LIMIT)),
                Unnatural(medians, _high(ratings.scores(medians), _LEAST_JUNK_LIMIT)),
                _order_filter(sample, ratings),
            ]
        else:
            logger.warning("`like` is nearly all code, so it sets no limits for prose. Add some prose to it.")

        filters = [one for one in (self.garbled, self.other_language, *self.for_prose) if one]
        self.scores = {one.reason: one._measure(measured) for one in filters}
        fails = np.any([one._margins(self.scores[one.reason]) < 0 for one in filters], axis=0)
        self.share_failing = float(fails.mean())
        if self.share_failing > _MOST_SAMPLE_FAILING:
            logger.warning("%.0f%% of `like` fails its own limits. Check that it is all good text.", 100 * fails.mean())


def _language_filter(languages: Sequence[str]) -> OtherLanguage | None:
    counts = Counter(languages)
    if counts.pop(UNKNOWN, 0) > _MOST_UNKNOWN * len(languages):
        logger.warning("The language detector does not know the language of `like`, so other languages stay.")
        return None
    least = _LEAST_SHARE_OF_LANGUAGE * len(languages)
    return OtherLanguage(sorted(language for language, count in counts.items() if count >= least))


def _order_filter(sample: pa.Array, ratings: Ratings) -> Disordered | None:
    """For the main language. One half gives the words, and the other the limit, as its figures are of unseen text."""
    [(language, count)] = Counter(ratings.languages.tolist()).most_common(1)
    if count < _LEAST_PROSE:
        return None
    texts = sample.take(number_array(ratings.texts[ratings.languages == language]))
    profile = Profile.fit(hash_words(texts[: count // 2]))
    orders = profile.order(hash_words(texts[count // 2 :]))
    lowest, median = np.percentile(orders, [1, 50])
    limit = min(_ORDER_SHARE_OF_LOWEST * lowest, _ORDER_SHARE_OF_MEDIAN * median, _HIGHEST_ORDER_LIMIT)
    return Disordered(profile, language, round(float(limit), 4)) if limit >= _LEAST_ORDER_LIMIT else None


def _high(figures: Scores, least: float) -> float:
    return round(max(float(np.percentile(figures, _HIGH_PERCENTILE)), least), 4)
