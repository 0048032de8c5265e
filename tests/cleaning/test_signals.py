"""The kernels of `clean` against their twins."""

import random

import numpy as np
import pytest

from hf_dataprep.cleaning.editing import _mark_best_runs
from hf_dataprep.cleaning.quality import WINDOW_WORDS, Profile, garbling, variety
from hf_dataprep.cleaning.words import hash_words
from hf_dataprep.io.arrow import text_array
from tests.reference import quality
from tests.support.crawls import prose


def test_variety_agrees_with_its_twin():
    rng = random.Random(0)
    texts = [" ".join(rng.choices("abcdefghijkl"[: rng.randint(1, 12)], k=size)) for size in [0, 1, 3, 4, 90, 1500] * 3]
    expected = [quality.variety(text, WINDOW_WORDS) for text in texts]
    assert variety(hash_words(text_array(texts))).tolist() == pytest.approx(expected)


def test_garbling_agrees_with_its_twin():
    rng = random.Random(0)
    texts = ["".join(rng.choices("a \n\t\0Ã©â€™Üßé\ufffd\x85中😀", k=rng.randint(0, 40))) for _ in range(400)]
    assert garbling(text_array(texts)).tolist() == pytest.approx([quality.garbling(text) for text in texts])


def test_the_profile_agrees_with_its_twin():
    profile = Profile.fit(hash_words(text_array(prose(50))))
    ranks = dict(zip(profile.slot_words.tolist(), profile.slot_ranks.tolist(), strict=True))
    words = hash_words(text_array(prose(5, seed=1)))
    for row, figures in enumerate(zip(*profile.measure(words), strict=True)):
        text = [ranks.get(word, 255) for word in words.row(row).tolist()]
        assert figures == pytest.approx(quality.common_share_and_order(text, profile.affinities))


def test_the_chosen_runs_are_the_best_of_all():
    rng = random.Random(0)
    for _ in range(100):
        scores = [rng.randint(-9, 9) for _ in range(7)]
        is_kept = np.zeros(7, bool)
        _mark_best_runs(np.array(scores), 5, is_kept)
        assert quality.total_of_runs(scores, is_kept.tolist(), 5) == quality.best_total_of_runs(scores, 5)
