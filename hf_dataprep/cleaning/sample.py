"""`like`: reading a sample of good text, and setting limits that nearly all of it passes."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash

from hf_dataprep.cleaning.checks import Disordered, Formulaic, Garbled, OtherLanguage, Prose, SampleFilters, Unnatural
from hf_dataprep.cleaning.editing import Editor
from hf_dataprep.cleaning.filters import Scores, Texts
from hf_dataprep.cleaning.garbling import garbling
from hf_dataprep.cleaning.junk import LEAST_WORDS, Ratings
from hf_dataprep.cleaning.word_order import Profile
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.core.languages import UNKNOWN
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import number_array, text_array
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.stage import Batch, Outcome, Stage

logger = logging.getLogger(__name__)

_LEAST_TEXTS = 100  # in a sample
_MOST_TEXTS = 4000
_MOST_CHARACTERS = 20_000  # of each

_HIGH_PERCENTILE = 99
_LEAST_GARBLING_LIMIT = 0.002
_MOST_SAMPLE_FAILING = 0.05
_LEAST_PROSE = 50  # texts in a sample, to set limits for prose by
_LEAST_SHARE_OF_LANGUAGE = 0.01  # in a sample
_MOST_UNKNOWN = 0.2  # a sample with more is in a language that the detector lacks

# A uniform sample, such as novels, would set limits that good text of any other kind fails. So none is below these.
_LEAST_JUNK_LIMIT = 0.6
_LEAST_FORMULAIC_LIMIT = 0.6

# Shuffled words score about 0, so this limit lies between that and the sample.
_ORDER_SHARE_OF_MEDIAN = 0.25
_ORDER_SHARE_OF_LOWEST = 0.8  # of its first percentile
_HIGHEST_ORDER_LIMIT = 0.15  # for the same reason
_LEAST_ORDER_LIMIT = 0.01  # below it, the sample shows too little order to judge by


class Sample:
    """Some good texts, the filters that they set, and their own scores by those."""

    def __init__(self, texts: pa.Array) -> None:
        self.num_texts = len(texts)
        measured = Texts(texts)
        self.filters = _filters_for(measured)

        garbled, other_language, for_prose = self.filters
        filters = [one for one in (garbled, other_language, *for_prose) if one]
        self.scores = {one.reason: one._measure(measured) for one in filters}
        fails = np.any([one._margins(self.scores[one.reason]) < 0 for one in filters], axis=0)
        self.share_failing = float(fails.mean())
        if self.share_failing > _MOST_SAMPLE_FAILING:
            logger.warning("%.0f%% of `like` fails its own limits. Check that it is all good text.", 100 * fails.mean())


def _filters_for(sample: Texts) -> SampleFilters:
    garbled = Garbled(_high(2 * garbling(sample.array), _LEAST_GARBLING_LIMIT))
    prose = sample.once(Prose)
    ratings = prose.ratings[prose.is_judged]
    if len(ratings.texts) < _LEAST_PROSE:
        logger.warning("`like` is nearly all code, so it sets no limits for prose. Add some prose to it.")
        return SampleFilters(garbled, None, [])

    other_language = _language_filter(prose.reading.languages()[prose.has_language].tolist())
    medians = ratings.medians()
    for_prose = [
        Formulaic(_high(prose.repeated_shares[prose.is_judged], _LEAST_FORMULAIC_LIMIT)),
        Unnatural(medians, _high(ratings.scores(medians), _LEAST_JUNK_LIMIT)),
        _order_filter(sample.array, ratings),
    ]
    return SampleFilters(garbled, other_language, for_prose)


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


@dataclass(frozen=True)
class _ReadTexts(Stage[Batch, list[str]]):
    label = "Reading the sample"
    editor: Editor

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[list[str]]:
        texts = [text[:_MOST_CHARACTERS] for text in self.editor.edit(batch).texts.to_pylist()]
        long_enough = np.flatnonzero(hash_words(text_array(texts)).counts >= LEAST_WORDS)
        return Outcome([texts[index] for index in long_enough])


def read_sample(like: Corpus, editor: Editor) -> Sample:
    """Its distinct texts, edited as the data will be. A hash orders them, so the rows' order does not matter."""
    texts: dict[int, str] = {}
    for scanned in like.scan(_ReadTexts(editor)):
        texts |= {xxhash.xxh3_64_intdigest(text.encode()): text for text in scanned.value}
        texts = dict(sorted(texts.items())[:_MOST_TEXTS])
    if len(texts) < _LEAST_TEXTS:
        raise DataprepError(
            f"`like` is too small to set limits from: it has {len(texts)} different texts of {LEAST_WORDS} words or "
            f"more, and needs {_LEAST_TEXTS}. Add some, cut long ones with `passage_length`, or leave `like` out."
        )
    return Sample(text_array(list(texts.values())))
