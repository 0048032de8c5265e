"""Our own filters, and their order. To add one, write its class here and name it in `our_filters`.

Its removals then reach the summary, the report, the card and `removed/`. With a `figure`, its limit is listed and
plotted too. For speed, write `_measure` in place of `score`. Its limit and its instance's attributes are its cache key,
so they must hold all that its scores depend on: a model's digest, and not its path. Add its reason to the table in the
docstring of `clean`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dataprep.cleaning.filters import Filter, Scores, Texts
from hf_dataprep.cleaning.garbling import garbling
from hf_dataprep.cleaning.junk import LEAST_WORDS, Ratings
from hf_dataprep.cleaning.junk_statistics import STATISTICS, statistics
from hf_dataprep.cleaning.prose import is_grid, reads_as_code, without_code
from hf_dataprep.cleaning.word_order import Profile, looping
from hf_dataprep.core.languages import UNKNOWN, Reading
from hf_dataprep.core.workers import unlocked_cached_property
from hf_dataprep.io.arrow import number_array
from hf_dataprep.io.rows import NO_TEXT

_LEAST_CHARACTERS_AROUND_CODE = 80


class SampleFilters(NamedTuple):
    """Those that a sample sets. One that it cannot support is None."""

    garbled: "Garbled"
    other_language: "OtherLanguage | None"
    for_prose: Sequence[Filter | None]


def our_filters(
    min_length: int | None,
    max_length: int | None,
    languages: Sequence[str] | None,
    like: SampleFilters | None,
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


@dataclass
class Garbled(Filter):
    reason = "garbled"
    figure = "encoding faults per byte"
    most: float = 0.01

    def _measure(self, texts: Texts) -> Scores:
        return garbling(texts.array)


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


class Prose:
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
        prose = texts.once(Prose)
        return np.where(prose.has_language, prose.reading.shares_in(self.languages), np.nan)


@dataclass
class Formulaic(Filter):
    """One line with a word changed each time. Only a sample can say that this is spam, and no song or table."""

    reason = "formulaic"
    figure = "share of repeated runs of 10 characters"
    _is_for_prose = True
    most: float

    def _measure(self, texts: Texts) -> Scores:
        prose = texts.once(Prose)
        return np.where(prose.is_judged, prose.repeated_shares, np.nan)


@dataclass
class Unnatural(Filter):
    reason = "unnatural"
    figure = "junk score"
    _is_for_prose = True
    medians: dict[bytes, float]  # of the sample
    most: float

    def _measure(self, texts: Texts) -> Scores:
        prose = texts.once(Prose)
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
        prose = texts.once(Prose)
        is_judged = prose.is_judged & np.isin(prose.ratings.languages, [self.language, UNKNOWN.encode()])
        return np.where(is_judged, self.profile.order(texts.words), np.nan)
