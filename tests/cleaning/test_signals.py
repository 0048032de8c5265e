"""The kernels of `clean` against their twins."""

import random

import numpy as np
import pytest
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from hf_dataprep.cleaning.boilerplate import _mark_best_runs
from hf_dataprep.cleaning.junk_statistics import statistics
from hf_dataprep.cleaning.word_order import Profile, looping
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.core.languages import Reading
from hf_dataprep.io.arrow import text_array
from tests.reference import quality
from tests.support.crawls import prose


def measured(texts):
    return statistics(texts, Reading(texts)) ** 2


def test_looping_agrees_with_its_twin():
    rng = random.Random(0)
    texts = ["", "a", "a a a"]
    for text in prose(40):
        words = text.split()
        loop = words[60 : 60 + rng.choice([1, 2, 5, 11, 30])] * rng.choice([2, 3, 6, 15])
        texts.append(" ".join(words[:50] + loop + words[100:]))
    expected = [quality.looping(text) for text in texts]
    assert min(expected[3:]) == 0 and max(expected) > 0.5
    assert looping(hash_words(text_array(texts))).tolist() == pytest.approx(expected, abs=0.02)


def test_the_profile_agrees_with_its_twin():
    profile = Profile.fit(hash_words(text_array(prose(50))))
    ranks = dict(zip(profile.slot_words.tolist(), profile.slot_ranks.tolist(), strict=True))
    words = hash_words(text_array(prose(5, seed=1)))
    for row, order in enumerate(profile.order(words)):
        text = [ranks.get(word, 255) for word in words.row(row).tolist()]
        assert order == pytest.approx(quality.order(text, profile.affinities))


def test_repeated_runs_agree_with_their_twin():
    texts = [f"{text[:size]}\n\n {text[:size].upper()}" for text in prose(3) for size in (30, 200, 480)]
    expected = [[quality.repeated_share(text, size) for size in (5, 10)] for text in texts]
    assert measured(texts)[:, 2:4] == pytest.approx(np.array(expected), abs=0.02)


@pytest.mark.parametrize(
    ("text", "breaks", "longest"),
    [
        ("It rained, so we left. The well-worn road was wet.", 0, 27),
        ("Home | Shop - prices... from 12 euros", 4 / 6, 24),
        ("今天下雨。首页 商店", 1 / 8, 5),
    ],
)
def test_breaks_and_sentences(text, breaks, longest):
    assert measured([text])[0, :2] == pytest.approx([breaks, longest / 1000])


def test_languages_agree_with_the_librarys_own_code():
    library = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
    texts = [text[:size] for text in prose(10) for size in (12, 100)] + ["Vi gjekk heim.", "Мы шли домой", "回家"]
    odds = [dict(library.rank(text)) for text in texts]
    for code in ("en", "sw", "nn", "ru"):
        expected = [5 * one[code] / (5 * one[code] + max(one[other] for other in one if other != code)) for one in odds]
        assert Reading(texts).shares_in([code]).tolist() == pytest.approx(expected, abs=0.03)


def test_the_chosen_runs_are_the_best_of_all():
    rng = random.Random(0)
    for _ in range(100):
        scores = [rng.randint(-9, 9) for _ in range(7)]
        is_kept = np.zeros(7, bool)
        _mark_best_runs(np.array(scores), 5, is_kept)
        assert quality.total_of_runs(scores, is_kept.tolist(), 5) == quality.best_total_of_runs(scores, 5)
