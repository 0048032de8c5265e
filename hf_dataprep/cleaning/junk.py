"""The junk score of prose: a logistic model of how likely people are to call a text unnatural.

Its statistics differ far more between languages than between good text and junk. So a text is rated by itself, and
then compared with the median rating of its language. That is what lets it work on languages it was not fitted on.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.filters import Scores, Texts
from hf_dataprep.cleaning.junk_statistics import STATISTICS, statistics
from hf_dataprep.cleaning.junk_weights import TYPICAL_LOG_ODDS, WEIGHTS
from hf_dataprep.cleaning.prose import reads_as_code
from hf_dataprep.cleaning.words import BASE
from hf_dataprep.core.languages import UNKNOWN, Reading
from hf_dataprep.core.wording import counted
from hf_dataprep.io.arrow import number_array, text_array
from hf_dataprep.pipeline.kept import Removal, joined
from hf_dataprep.publish.reports import Report

JUNK_SCORE = "junk score"
DOUBTFUL = 0.3  # people called over half of the texts above this unnatural
LEAST_WORDS = 40  # the figures of a shorter text are much chance, so no limit applies to it

_MOST_TIMES_THE_SHARE = 2  # that one language can lose to `drop_worst`
_SAMPLE_BYTES = 600_000
_SIZE_IF_UNKNOWN = 30_000_000
_LEAST_SAMPLE = 30
_OTHER_SCRIPT = b"?"  # stands for the languages of scripts that the detector lacks


@dataclass(frozen=True)
class Ratings:
    """Some texts, before they are compared with others."""

    texts: NDArray[np.int64]  # their numbers, ascending
    values: NDArray[np.float32]
    codes: NDArray[np.uint32]  # the bytes of `languages`, since a checkpoint holds only numbers

    @property
    def languages(self) -> NDArray[np.bytes_]:
        return self.codes.view("S4")

    @classmethod
    def of(cls, numbers: NDArray[np.int64], texts: Sequence[str], reading: Reading, measured: Scores) -> "Ratings":
        """`measured` is their `statistics`."""
        values = (measured * [WEIGHTS[name] for name in STATISTICS]).sum(axis=1)
        languages = reading.languages().astype("S4")
        for index in np.flatnonzero(languages == UNKNOWN.encode()):
            if len(texts[index].encode(errors="replace")) > 1.5 * len(texts[index]):
                languages[index] = _OTHER_SCRIPT
        return cls(numbers, values.astype(np.float32), languages.view(np.uint32))

    @classmethod
    def join(cls, batches: Iterable[tuple["Ratings", int]]) -> "Ratings":
        """Each comes with the number of texts in its batch."""
        parts = list(batches)
        firsts = np.cumsum([0, *(count for _, count in parts)])
        return cls(
            joined((one.texts + first for (one, _), first in zip(parts, firsts, strict=False)), np.int64),
            joined((one.values for one, _ in parts), np.float32),
            joined((one.codes for one, _ in parts), np.uint32),
        )

    def __getitem__(self, which: NDArray[np.bool_]) -> "Ratings":
        return Ratings(self.texts[which], self.values[which], self.codes[which])

    def medians(self) -> dict[bytes, float]:
        """By language. Letters that fit no language are mostly junk, so they are held to the commonest one."""
        languages, counts = np.unique(self.languages, return_counts=True)
        medians = {one: float(np.median(self.values[self.languages == one])) for one in languages.tolist()}
        return medians | {UNKNOWN.encode(): medians[languages[counts.argmax()]]} if medians else {}

    def scores(self, medians: Mapping[bytes, float]) -> Scores:
        """From 0 to 1. It is NaN in a language that has no median."""
        languages, places = np.unique(self.languages, return_inverse=True)
        typical = np.array([medians.get(one, np.nan) for one in languages.tolist()])[places]
        return np.asarray(1 / (1 + np.exp(typical - self.values - TYPICAL_LOG_ODDS)))


def rate(texts: pa.Array, wanted: NDArray[np.bool_]) -> Ratings:
    """Those of the wanted texts that do not read as code."""
    some = texts.filter(number_array(wanted))
    is_prose = ~reads_as_code(some)
    prose = some.filter(number_array(is_prose)).to_pylist()
    reading = Reading(prose)
    return Ratings.of(np.flatnonzero(wanted)[is_prose], prose, reading, statistics(prose, reading))


def junk_scores(texts: Sequence[str]) -> Scores:
    """Each against the others of its language. It is NaN for short texts and for code."""
    measured = Texts(text_array(list(texts)))
    ratings = rate(measured.array, measured.words.counts >= LEAST_WORDS)
    scores = np.full(len(texts), np.nan)
    scores[ratings.texts] = ratings.scores(ratings.medians())
    return scores


@dataclass(frozen=True)
class Ranking:
    """`drop_worst` rates all the prose. Without it a sample is rated, to say how much is doubtful."""

    drop_worst: float | None
    input_bytes: int | None

    def wanted(self, texts: Texts) -> NDArray[np.bool_]:
        """Which of a batch's texts to rate. A text's own words decide, so the batches make no difference."""
        if self.drop_worst:
            return texts.is_kept.copy()
        words = texts.words
        wanted = texts.is_kept & (words.counts >= LEAST_WORDS)
        starts, counts = words.bounds[:-1][wanted], words.counts[wanted]
        digests = np.zeros(len(starts), np.uint64)
        for eighth in range(1, 8):
            digests = digests * BASE + words.values[starts + counts * eighth // 8]
        wanted[wanted] = digests / 2.0**64 <= self._sampled_share
        return wanted

    @property
    def _sampled_share(self) -> float:
        return 1 if self.drop_worst else min(_SAMPLE_BYTES / (self.input_bytes or _SIZE_IF_UNKNOWN), 1)

    def removals(self, ratings: Ratings, is_kept: NDArray[np.bool_]) -> list[Removal]:
        if not self.drop_worst:
            return []
        ratings = ratings[is_kept[ratings.texts]]
        scores = ratings.scores(ratings.medians())
        chosen = worst(scores, ratings.languages, self.drop_worst)
        return [Removal(JUNK_SCORE, ratings.texts[chosen], scores[chosen])]

    def report(self, ratings: Ratings, is_kept: NDArray[np.bool_]) -> Report:
        """How many of the kept texts are doubtful. It is empty after `drop_worst`, or if too few were rated."""
        kept = ratings[is_kept[ratings.texts]]
        if self.drop_worst or len(kept.texts) < _LEAST_SAMPLE:
            return {}
        count = int((kept.scores(kept.medians()) > DOUBTFUL).sum())
        estimate = min(round(count / self._sampled_share), int(is_kept.sum()))
        sample = len(kept.texts) if self._sampled_share < 1 else None
        return {"doubtful": {"texts": estimate, "share": round(estimate / int(is_kept.sum()), 4), "sample": sample}}


def worst(scores: Scores, languages: NDArray[np.bytes_], share: float) -> NDArray[np.int64]:
    """The places of that share with the highest scores, but of no more than twice that share of any language."""
    order = np.argsort(-scores, kind="stable")
    ordered_languages = languages[order]
    may_go = np.ones(len(order), bool)
    for language in set(np.unique(languages).tolist()) - {UNKNOWN.encode()}:
        places = np.flatnonzero(ordered_languages == language)
        may_go[places[int(_MOST_TIMES_THE_SHARE * share * len(places)) :]] = False
    return np.sort(order[may_go][: round(share * len(order))])


def describe_doubts(report: Report, unit: str) -> list[str]:
    """A line for the summary, if there is something to say."""
    doubtful = report.get("doubtful")
    if not doubtful or not doubtful["texts"]:
        return []
    count = counted(doubtful["texts"], f"kept {unit.removesuffix('s')} looks doubtful", f"kept {unit} look doubtful")
    if doubtful["sample"]:
        count = f"About {count}, by a sample of {doubtful['sample']:,}"
    share = max(round(doubtful["share"], 2), 0.01)
    return [f"{count}. To remove the worst, add --drop-worst {share:g}"]
