"""Which texts lie mostly inside another, against a plain count of all their phrases."""

import random
from itertools import combinations

import pytest

from hf_dataprep.cleaning.containment import find_contained
from hf_dataprep.cleaning.minhash import store_shingles
from hf_dataprep.core.workers import Runner
from hf_dataprep.io.arrow import text_array
from hf_dataprep.pipeline.checkpoints import Workspace


def pairs_in(texts, others=()):
    workspace = Workspace(Runner())

    def stored(some):
        batches = [some[start : start + 7] for start in range(0, len(some), 7)]
        return [store_shingles(text_array(list(map(" ".join, batch))), workspace.scratch) for batch in batches]

    found = find_contained(workspace, stored(texts), stored(others))
    return set(zip(found.earlier.tolist(), found.later.tolist(), strict=True))


def words(generator, count):
    return ["".join(generator.choices("abcdefghij", k=5)) for _ in range(count)]


def plain_share(*texts):
    one, other = ({tuple(text[start : start + 8]) for start in range(len(text) - 7)} for text in texts)
    return len(one & other) / min(len(one), len(other))


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_a_plain_count_away_from_the_limit(seed, monkeypatch):
    monkeypatch.setattr("hf_dataprep.pipeline.grouping.PARTITION_BYTES", 4000)
    generator = random.Random(seed)
    books = [words(generator, 600) for _ in range(8)]
    texts = [book[(start := generator.randrange(400)) : start + generator.randrange(80, 300)] for book in books * 5]
    shares = {(one, other): plain_share(texts[one], texts[other]) for one, other in combinations(range(40), 2)}
    sure = {pair for pair, share in shares.items() if share > 0.7}
    found = pairs_in(texts)
    assert len(sure) > 5
    assert sure <= found <= {pair for pair, share in shares.items() if share > 0.35}
    assert pairs_in(texts[20:], texts[:20]) == {(one, other - 20) for one, other in found if one < 20 <= other}


def test_boilerplate_makes_no_pair_but_copies_make_nothing_boilerplate():
    generator = random.Random(0)
    header = words(generator, 200)
    pages = [header + words(generator, 30) for _ in range(12)]
    assert not pairs_in(pages)
    assert not pairs_in(pages[:2], pages[2:])
    assert pairs_in([pages[0]] * 12 + [header]) == {(0, 12)}
    assert pairs_in(pages, [header] * 12) == {(0, page) for page in range(12)}


@pytest.mark.parametrize("texts", [[], [[]], [["few", "words"]] * 2])
def test_texts_with_next_to_no_words(texts):
    assert not pairs_in(texts)
