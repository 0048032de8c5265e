import runpy
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import hf_dataprep as hd
from tests.reference.meaning import plain_batches, plain_dataset
from tests.support.files import ROOT, golden

GOLDEN = golden("meaning.json")["small"]
SMALL = GOLDEN["options"]


@pytest.fixture(scope="module")
def dataset():
    return hd.MeaningDataset(**SMALL, ground_truth=True)


def test_golden_rows_and_batches(dataset):
    assert [row["input_ids"].tolist() for row in dataset] == GOLDEN["input_ids"]
    assert dataset[-1]["labels"].tolist() == GOLDEN["input_ids"][-1]
    assert len(dataset) + sum(dataset.rows_left_out.values()) == SMALL["size"]
    for _ in range(2):  # one sampler does not use up the generator of the next
        assert list(hd.EqualLengthBatchSampler(dataset, 4, drop_last=True)) == GOLDEN["batches_of_4"]
    with pytest.raises(IndexError):
        dataset[len(dataset)]


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 6))
def test_batches_equal_the_twins(seed, batch_size):
    options = SMALL | {"seed": seed, "end": 400}
    expected = plain_batches(*plain_dataset(**options), batch_size)
    assert list(hd.EqualLengthBatchSampler(hd.MeaningDataset(**options), batch_size, drop_last=True)) == expected


def test_batch_look_up(dataset):
    indices = GOLDEN["batches_of_4"][0]
    loaded = next(iter(DataLoader(dataset, batch_sampler=hd.EqualLengthBatchSampler(dataset, 4, drop_last=True))))
    for batch in dataset.get_batch(indices), dataset[indices], dataset[torch.tensor(indices)]:
        torch.testing.assert_close(batch, loaded)
    assert {tensor.dtype for tensor in loaded.values()} == {torch.int64}
    with pytest.raises(hd.DataprepError, match="pad=True"):
        dataset[:2]
    padded = dataset.get_batch([0, 1], pad=True)
    tokens = GOLDEN["input_ids"][1]
    extra = len(GOLDEN["input_ids"][0]) - len(tokens)
    assert padded["labels"][1].tolist() == tokens + [-100] * extra
    assert padded["attention_mask"][1].tolist() == [1] * len(tokens) + [0] * extra
    ancestors = [[meaning for meaning in token if meaning >= 0] for token in padded["ancestors"][1].tolist()]
    assert ancestors == dataset.map.ground_truth(padded["meaning"][1])["ancestors"] + [[]] * extra


def test_split(dataset):
    first, second = dataset.split(0.9, disjoint=False)
    assert len(first) == 173
    assert [row["input_ids"].tolist() for part in (first, second) for row in part] == GOLDEN["input_ids"]
    for disjoint in False, True:
        first, second = (
            [tuple(row["labels"].tolist()) for row in part] for part in dataset.split(0.5, disjoint=disjoint)
        )
        assert len(first + second) == len(dataset) and set(first).isdisjoint(second) == disjoint
        assert [len(part) for part in dataset.split(1, disjoint=disjoint)] == [len(dataset), 0]
    with pytest.raises(hd.DataprepError, match="ratio"):
        dataset.split(95)


def test_by_default_no_sequence_is_on_both_sides_and_no_row_is_left_out(dataset):
    first, second = ({tuple(row["labels"].tolist()) for row in part} for part in dataset.split(0.5))
    assert first and second and first.isdisjoint(second)
    batches = hd.EqualLengthBatchSampler(dataset, 4)
    assert sorted(row for batch in batches for row in batch) == list(range(len(dataset)))


def test_epochs_reshuffle_and_resume(dataset):
    sampler, resumed = (hd.EqualLengthBatchSampler(dataset, 4, drop_last=True) for _ in range(2))
    iter(sampler)
    epochs = [list(sampler) for _ in range(3)]
    assert epochs[0] == GOLDEN["batches_of_4"] and len({str(sorted(epoch)) for epoch in epochs}) == 3
    resumed.set_epoch(2)
    assert list(resumed) == epochs[2]
    still = hd.EqualLengthBatchSampler(dataset, 4, shuffle=False)
    assert list(still) == list(still) == sorted(still, key=lambda batch: (dataset.lengths[batch[0]], batch))


@settings(max_examples=40)
@given(st.lists(st.integers(1, 4), min_size=45, max_size=80), st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_ranks_get_equal_shares(lengths, batch_size, ranks, drop_last):
    rows = [{"input_ids": [0] * length} for length in lengths]
    samplers = [
        hd.EqualLengthBatchSampler(rows, batch_size, True, drop_last, 3, num_replicas=ranks, rank=rank)
        for rank in range(ranks)
    ]
    shares = [list(sampler) for sampler in samplers]
    assert {len(share) for share in shares} == {len(samplers[0])}
    batches = [tuple(batch) for share in shares for batch in share]
    assert all(len({lengths[index] for index in batch}) == 1 for batch in batches)
    seen = [index for batch in set(batches) for index in batch]
    assert len(seen) == len(set(seen)) == len(rows) - sum(samplers[0].rows_left_out.values())
    assert len(batches) - len(set(batches)) < (1 if drop_last else ranks)
    assert all(len(batch) == batch_size if drop_last else len(batch) <= batch_size for batch in batches)


def test_sampler_takes_a_hugging_face_dataset(dataset):
    rows = hd.generate_meaning(**SMALL).dataset
    ours, theirs, other = (
        hd.EqualLengthBatchSampler(data, 4, seed=s) for data, s in [(dataset, 1), (rows, 1), (rows, 2)]
    )
    assert list(ours) == list(theirs) != list(other)
    for arguments, options, message in [
        ((dataset, 500), {"drop_last": True}, "leave `drop_last` off"),
        ((dataset, 0), {}, "batch_size"),
        ((dataset, 4), {"rank": 1}, "rank"),
        ((rows.remove_columns("input_ids"), 4), {}, "input_ids"),
        (([], 4), {}, "no rows"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.EqualLengthBatchSampler(*arguments, **options)


def test_accuracy_of_a_worked_example():
    row = {"input_ids": [2, 1, 4, 1, 4, 6, 3], "meaning": 38}  # depths 1 2 2 3 3 2 2, positions 0 0 1 0 1 1 2
    result = hd.meaning_accuracy([[0, 4, 0, 4, 6, 0]], [row], meaning_map=hd.MeaningMap(40, 8, 4))
    assert (result.overall, result.by_depth) == (0.5, {2: 0.5, 3: 0.5})
    assert (result.by_position, result.tokens_by_position) == ({0: 0, 1: 1, 2: 0}, {0: 2, 1: 3, 2: 1})
    with pytest.raises(hd.DataprepError, match="spells these meanings differently"):
        hd.meaning_accuracy([[0] * 7], [row], meaning_map=hd.MeaningMap(40, 8, 4, seed=1))


def test_accuracy_is_the_same_from_every_form(dataset):
    batch = dataset.get_batch(range(len(dataset)), pad=True)
    guesses = torch.where(batch["sibling_position"] == 1, 0, batch["input_ids"])  # 0 is never right
    causal = guesses.roll(-1, 1)
    table = hd.generate_meaning(**SMALL, ground_truth=True).dataset
    expected = hd.meaning_accuracy(causal, batch)
    assert expected.by_position == {position: float(position != 1) for position in range(10)}
    assert expected.tokens_by_depth == Counter(depth for depths in table["depth"] for depth in depths[1:])
    logits = torch.nn.functional.one_hot(causal, 64).bfloat16().requires_grad_()
    for predictions, rows in (logits, batch), (causal.numpy(), dataset), (causal.tolist(), table):
        assert hd.meaning_accuracy(predictions, rows) == expected
    assert hd.meaning_accuracy(causal, table.data.table) == expected
    assert sum(hd.meaning_accuracy([causal[i]], [row]) for i, row in enumerate(dataset)) == expected
    assert hd.meaning_accuracy(guesses, batch, shift=False).scored.total() == dataset.lengths.sum()
    for predictions, rows, message in [
        (causal[:3], batch, "predictions ran out after 3"),
        (causal[:, :3], batch, "Row 0 needs 45 predictions"),
        (np.full(causal.shape, 0.5), batch, "ids .* or logits"),
        (causal, {"input_ids": batch["input_ids"]}, "ground_truth=True"),
        (causal[0], dataset[0], "single row"),
    ]:
        with pytest.raises(hd.DataprepError, match=message):
            hd.meaning_accuracy(predictions, rows)


def test_the_script_trains_and_plots(dataset, tmp_path):
    script = runpy.run_path(str(ROOT / "scripts" / "train_meaning.py"))
    model = script["TinyTransformer"](64, dataset.map.max_length)
    rows = hd.MeaningDataset(**SMALL | {"size": 2000})
    before = model.tokens.weight.clone()
    assert list(script["train"](model, rows, 1e-9, [1])) == [1]
    assert not torch.equal(before, model.tokens.weight)
    script["plot"](tmp_path / "plot.png", [("1 step", script["evaluate"](model, dataset.split(0.2)[0]))])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
