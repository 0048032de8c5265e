"""A template does not make rows alike, and yet the copies of a page go."""

import random

import numpy as np
import pyarrow as pa
import pytest

import hf_dataprep as hd
from hf_dataprep.cleaning.minhash import ShingleStore, store_shingles
from hf_dataprep.cleaning.templates import find_forks, mark_own_tokens
from hf_dataprep.pipeline.checkpoints import Workspace
from hf_dataprep.pipeline.options import CorpusOptions
from tests.reference.duplicates import own_words
from tests.support.duplicates import edited, removed_rows, words

LONG = " ".join(words(random.Random(0), 200)) + "."
EXCHANGES = [
    ("What is the capital of France?", "Paris."),
    ("What is the capital of Spain?", "Madrid."),
    ("Who wrote Emma?", "Jane Austen."),
    ("Name a metal.", "Tin."),
]

LAYOUTS = {
    "system prompt": lambda question, answer: {"system": LONG, "prompt": question, "completion": answer},
    "instruction": lambda question, answer: {"instruction": LONG, "input": question, "output": answer},
    "instruction, and one answer": lambda question, _: {"instruction": LONG, "input": question, "output": "Easy."},
    "before": lambda question, answer: {"text": f"{LONG} {question} {answer}"},
    "after": lambda question, answer: {"text": f"{question} {answer} {LONG}"},
    "between": lambda question, answer: {"text": f"{question} {LONG} {answer}"},
    "around": lambda question, answer: {"text": f"{LONG} {answer} {question} {LONG[::-1]}"},
}


@pytest.mark.parametrize("job", [hd.dedup, hd.clean])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_four_rows_of_one_template_stay_and_their_copies_go(layout, job):
    exchanges = [*EXCHANGES, EXCHANGES[2], ("name a metal", "tin")]
    result = job([LAYOUTS[layout](*exchange) for exchange in exchanges])
    assert [(removal["row"], removal["match"]) for removal in result.removed] == [(4, 2), (5, 3)]


@pytest.mark.parametrize(
    "endings",
    [
        ["84 + 12", "84 - 12", "(2+3)*4", "2+(3*4)", "10³", "103", "2½", "212"],
        [f"What is the square root of {number}?" for number in range(50)],
        [f"{number}" for number in range(50)],
        [f"Sort {number} 7 {number % 3} 9" for number in range(50)],
        [f"Say {one} in {other}" for one in ("cat", "dog", "cow", "hen") for other in ("Thai", "Urdu", "Zulu", "Igbo")],
        ["Yes", "No", " ".join(words(random.Random(1), 400)), " ".join(words(random.Random(2), 400))],
    ],
    ids=["formulas", "questions", "numbers", "lists", "a grid", "beside long rows"],
)
def test_small_differences_under_one_instruction_count(endings):
    assert removed_rows(f"{LONG} {ending}" for ending in endings) == []


def test_duplicates_are_found_among_many_rows_of_one_template():
    rng = random.Random(5)
    template = words(rng, 600)
    contents = [words(rng, 70) for _ in range(400)]
    copies = [edited(rng, content, 1) for content in contents[200:300]]
    removed = removed_rows(" ".join(template + content) for content in contents + copies)
    assert min(removed) >= 400 and len(removed) >= 98


@pytest.mark.parametrize("num_copies", [3, 5, 10, 300])
def test_a_page_with_scattered_edits_is_no_template(num_copies):
    rng = random.Random(num_copies)
    pages = [words(rng, 250) for _ in range(300 // num_copies)]
    copies = [edited(rng, page, rng.randint(1, 2)) for page in pages for _ in range(num_copies)]
    removed = removed_rows(map(" ".join, pages + copies))
    assert min(removed) >= len(pages) and len(removed) >= 0.97 * len(copies)


@pytest.mark.parametrize("stamp", ["Visitor {}", "{} views\n", "Updated 2024-05-{} 10:{}."])
def test_nor_is_a_page_with_a_counter_or_a_date(stamp):
    stamps = [stamp.format(number, number) for number in range(10, 40)]
    assert len(removed_rows(f"{LONG}\n{one}" for one in stamps)) == 29
    assert len(removed_rows(f"{one}\n{LONG}" for one in stamps)) == 29


@pytest.mark.parametrize("seed", range(5))
def test_the_kernels_agree_with_their_twin(seed):
    rng = random.Random(seed)
    shared = [words(rng, rng.choice([3, 10, 40, 60])) for _ in range(4)]
    pieces = [[*shared, *(words(rng, rng.randrange(1, 25)) for _ in range(3))] for _ in range(80)]
    texts = [" ".join(word for piece in rng.sample(some, 3) for word in piece) for some in pieces]

    workspace = Workspace(CorpusOptions().runner)
    file = store_shingles(pa.array(texts), workspace.scratch).file
    forks = find_forks(workspace, ShingleStore([file], np.zeros(1, np.int64)), np.ones(len(texts), bool))
    tokens = file.load()
    expected = own_words(texts)
    for row, count in enumerate(tokens.counts):
        is_own = np.ones(count, bool)
        mark_own_tokens(tokens.row(row), forks, is_own)
        assert is_own.tolist() == expected[row]
    assert any(True in mask and False in mask for mask in expected)
