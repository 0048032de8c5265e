import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given, settings
from hypothesis import strategies as st

import hf_dataprep as hd
from hf_dataprep.meaning import map as map_file
from hf_dataprep.meaning.options import MapOptions
from hf_dataprep.meaning.trees import Hierarchy, _generator_after
from tests.reference.meaning import plain_children, plain_lengths, plain_sequences, plain_truth
from tests.support.files import FIXTURES, golden

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(0, 2000))
@example(1, 312)
@example(1, 0)
def test_skipping_equals_drawing(seed, num_doubles):
    expected = np.random.RandomState(seed)
    expected.random_sample(num_doubles)
    skipped = _generator_after(num_doubles, seed)
    assert np.array_equal(skipped.random_sample(700), expected.random_sample(700))
    assert np.array_equal(skipped.randint(0, 1000, 700), expected.randint(0, 1000, 700))


def test_golden_map():
    expected = golden("meaning.json")["map"]
    meanings = hd.MeaningMap(expected["size"], expected["vocab_size"], expected["max_subitem"], expected["seed"])
    assert [meanings.sequence(meaning) for meaning in range(len(meanings))] == expected["sequences"]


@settings(max_examples=40)
@given(st.integers(0, 200), st.integers(1, 30), st.integers(2, 20), SEEDS)
@example(0, 5, 2, 0)
@example(400, 3, 150, 0)
def test_map_equals_its_twin(composites, vocab_size, max_subitem, seed):
    count = vocab_size + composites
    meanings = hd.MeaningMap(count, vocab_size, max_subitem, seed)
    children = plain_children(np.random.RandomState(seed), count, vocab_size, max_subitem)
    sequences = plain_sequences(children, vocab_size)
    depths = []
    for meaning in range(count):
        assert meanings.children(meaning) == children[meaning]
        assert meanings.sequence(meaning) == sequences[meaning]
        assert meanings.length(meaning) == len(sequences[meaning])
        truth = meanings.ground_truth(meaning)
        assert list(zip(*truth.values(), strict=True)) == plain_truth(children, vocab_size, meaning)
        depths += truth["depth"]
    assert (meanings.max_length, meanings.max_depth) == (max(map(len, sequences)), max(depths))


@pytest.mark.parametrize("max_subitem", [2, 10])
def test_lengths_across_chunks(max_subitem):
    expected = plain_lengths(100_000, 50, max_subitem, 7, step=5000)
    assert np.array_equal(hd.MeaningMap(100_000, 50, max_subitem, 7).lengths, expected)


def test_lengths_past_16_bits():
    children = [[], [], *([meaning - 1] * 2 for meaning in range(2, 20)), *([1] for _ in range(9000)), [19, 1]]
    offsets = np.cumsum([0, *map(len, children)])
    joined = np.array([child for own in children for child in own], np.int32)
    lengths = Hierarchy.from_children(offsets, joined, vocab_size=2).lengths
    assert (lengths[19], lengths[5000], lengths[-1]) == (2**18, 1, 2**18 + 1)


def test_a_large_map_is_never_expanded():
    meanings = hd.MeaningMap(2**24)
    assert round(meanings.lengths.sum() / 1e9) == 11
    hierarchy = meanings._hierarchy
    assert hierarchy.offsets.nbytes + hierarchy.children.nbytes + hierarchy.lengths.nbytes < 700e6

    def leaves(tree):
        return [tree.meaning] if tree.meaning < 4096 else [leaf for child in tree.children for leaf in leaves(child)]

    for meaning in int(meanings.lengths.argmax()), 2**24 - 1:
        assert leaves(meanings.tree(meaning)) == meanings.sequence(meaning)


def test_drawing():
    meanings = hd.MeaningMap(40, 8, 4)
    assert meanings.tree(9) == (9, ((1, ()), (4, ())))
    lines = ["<38>", "├── 2", "├── <9> 1 4", "└── <20>", "    ├── <9> 1 4", "    ├── 6", "    └── 3"]
    assert meanings.draw(38).splitlines() == lines
    assert meanings.draw(38, max_depth=1).splitlines() == [*lines[:3], "└── <20> 1 4 6 3"]
    assert (meanings.draw(8), meanings.draw(3)) == ("<8> (empty)", "3")


@pytest.mark.parametrize("meaning", [-1, 40, 1.5, None])
def test_a_meaning_must_be_in_the_map(meaning):
    meanings = hd.MeaningMap(40, 8, 4)
    for method in "sequence length children tree draw ground_truth".split():
        with pytest.raises(hd.DataprepError, match="meaning`? must be a whole number from 0 to 39"):
            getattr(meanings, method)(meaning)


def test_copies_are_small_and_the_same():
    meanings = hd.MeaningMap(5000, 8, 4)
    before = pickle.dumps(meanings)
    assert meanings.max_depth > 0
    assert len(before) < 300 and pickle.dumps(meanings) == before
    assert np.array_equal(pickle.loads(before).lengths, meanings.lengths)
    assert copy.deepcopy(meanings) is meanings
    with pytest.raises(ValueError, match="read-only"):
        meanings.lengths[9] = 0


def rewrite(path, header_changes=None, last_child=None, sign=False):
    with safetensors.safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["meaning_map"]) | (header_changes or {})
    arrays = safetensors.numpy.load(path.read_bytes())
    if last_child is not None:
        arrays["children"] = np.append(arrays["children"][:-1], np.int32(last_child))
    if sign:
        header["digest"] = map_file._digest(MapOptions(40, 8, 4, 42), arrays["offsets"], arrays["children"])
    path.write_bytes(safetensors.numpy.save(arrays, {"meaning_map": json.dumps(header)}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "has no meaning_map.safetensors"),
        (lambda path: shutil.rmtree(path.parent), "is not the folder"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (lambda path: path.write_bytes(safetensors.numpy.save({"a": np.zeros(1)})), "no format version"),
        (lambda path: rewrite(path, {"format_version": 2}), "Upgrade hf_dataprep"),
        (lambda path: rewrite(path, {"num_meanings": 41}), "do not fit"),
        (lambda path: rewrite(path, {"vocab_size": None}), "cannot be opened. `vocab_size`"),
        (lambda path: rewrite(path, {"vocab_size": 7}), "digest"),
        (lambda path: rewrite(path, last_child=2), "digest"),
        (lambda path: rewrite(path, last_child=39, sign=True), "do not form trees"),
        (lambda path: rewrite(path, last_child=-5, sign=True), "do not form trees"),
    ],
)
def test_damaged_and_newer_maps_are_refused(tmp_path, damage, message):
    folder = shutil.copytree(FIXTURES / "meaning-v1", tmp_path / "copy")
    damage(folder / map_file.MAP_FILE)
    with pytest.raises(hd.DataprepError, match=message):
        hd.MeaningMap.from_pretrained(str(folder))
