import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hf_dataprep.packing.bins import assign
from tests.reference.bins import best_fit_fills


@st.composite
def lengths_and_capacity(draw):
    capacity = draw(st.sampled_from([5, 64, 9000]))
    return draw(st.lists(st.integers(1, capacity), min_size=1, max_size=80)), capacity


@given(lengths_and_capacity())
def test_best_fit_agrees_with_its_plain_twin(case):
    lengths, capacity = case
    packs = assign(np.array(lengths), np.zeros(len(lengths), np.int64), capacity, None, "best_fit")
    assert sorted(np.bincount(packs, lengths)) == best_fit_fills(lengths, capacity)


def test_the_example_in_the_docstring():
    packs = assign(np.array([3, 7, 2, 6, 4]), np.zeros(5, np.int64), 10, None, "best_fit")
    assert packs.tolist() == [0, 0, 2, 1, 1]


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(0, 4)), min_size=1, max_size=80),
    st.sampled_from(["best_fit", "in_order"]),
)
def test_both_limits_hold_and_no_two_packs_could_be_one(sequences, strategy):
    lengths, tiles = np.array(sequences).T.copy()
    packs = assign(lengths, tiles, 40, 4, strategy)
    tokens_held = np.bincount(packs, lengths)
    tiles_held = np.bincount(packs, tiles)
    assert 0 < tokens_held.min() <= tokens_held.max() <= 40
    assert tiles_held.max() <= 4
    too_many_tokens = tokens_held[1:] + tokens_held[:-1] > 40
    too_many_tiles = tiles_held[1:] + tiles_held[:-1] > 4
    assert (too_many_tokens | too_many_tiles).all()
