"""`train_model`, on tiny models."""

import json
import random
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    ByT5Tokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    MistralModel,
    Trainer,
    TrainingArguments,
    set_seed,
)

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, random_chats
from tests.support.files import FIXTURES, FOOD, corpus_rows, folder_bytes, target_rows
from tests.support.processes import cli, command
from tests.support.tokenizers import mana, tiny_mistral

VOCAB_SIZE = 300
EXACT = {"precision": "float32", "device": "cpu"}


@pytest.fixture(scope="module")
def tokenizer():
    return mana(VOCAB_SIZE)


@pytest.fixture(scope="module")
def packs(tokenizer):
    """Their sequences differ in length, so that batches have padding."""
    rows = [{"text": row["text"][: 20 + 3 * number]} for number, row in enumerate(corpus_rows(40))]
    return hd.pack(rows, tokenizer, 96, validation_share=0.15)


@pytest.fixture
def saved(tmp_path, monkeypatch, tokenizer, packs):
    """The working folder holds `base` and `packs`."""
    monkeypatch.chdir(tmp_path)
    tokenizer.save_pretrained("base")
    tiny_mistral(VOCAB_SIZE).save_pretrained("base")
    packs.save("packs")
    return tmp_path


def train(packs, tokenizer, model=None, **options):
    return hd.train_model(packs, (model or tiny_mistral(VOCAB_SIZE), tokenizer), **EXACT | options)


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def tiny_gpt2(**options):
    """It has dropout."""
    torch.manual_seed(0)
    ids = {"bos_token_id": 0, "eos_token_id": 0}
    return GPT2LMHeadModel(GPT2Config(vocab_size=VOCAB_SIZE, n_embd=16, n_layer=1, n_head=2, **ids, **options))


def loss_of_sequences_alone(model, dataset):
    total = count = 0
    for pack in dataset:
        ids = torch.tensor(pack["input_ids"]).split(pack["seq_lengths"])
        labels = torch.tensor(pack["labels"]).split(pack["seq_lengths"])
        for sequence, wanted in zip(ids, labels, strict=True):
            logits = model(sequence[None]).logits[0, :-1]
            total += torch.nn.functional.cross_entropy(logits, wanted[1:], reduction="sum").item()
            count += int((wanted[1:] != -100).sum())
    return total / count


def test_the_loss_falls_and_is_that_of_each_sequence_alone(packs, tokenizer):
    result = train(packs, tokenizer, epochs=3, batch_size=4, learning_rate=0.01)
    validation = result.report["training"]["validation"]
    assert validation["packs"] == len(packs.validation) > 1
    assert validation["loss_after"] < validation["loss_before"] - 1
    for key, model in [("loss_before", tiny_mistral(VOCAB_SIZE)), ("loss_after", result.model)]:
        assert validation[key] == pytest.approx(loss_of_sequences_alone(model, packs.validation), rel=1e-4)


def test_the_validation_loss_does_not_depend_on_the_batch_size(packs, tokenizer):
    expected = loss_of_sequences_alone(tiny_mistral(VOCAB_SIZE), packs.validation)
    for batch_size in (1, 2):
        run = train(packs, tokenizer, steps=1, batch_size=batch_size).report["training"]
        assert run["validation"]["loss_before"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("epochs", "batch_size", "accumulate"), [(1, 4, 1), (2, 3, 2), (1, 100, 1)])
def test_whole_epochs_count_every_token_and_no_padding(packs, tokenizer, epochs, batch_size, accumulate):
    report = train(packs, tokenizer, epochs=epochs, batch_size=batch_size, accumulate=accumulate).report
    assert report["training"]["tokens"] == epochs * packs.report["tokens"]
    assert (report["training"]["epochs"], report["rows_out"]) == (epochs, packs.report["packs"])


def test_a_few_steps_count_only_what_the_model_saw(tokenizer):
    full = hd.pack(corpus_rows(20), tokenizer, 32, strategy="concatenate")
    report = train(full, tokenizer, steps=3, batch_size=2, accumulate=2).report
    assert (report["training"]["steps"], report["training"]["tokens"], report["rows_out"]) == (3, 12 * 32, 12)
    assert report["rows_left_out"] == {"not reached in these steps": full.report["packs"] - 12}
    assert report["training"]["validation"] is None


def test_a_long_run_records_few_losses_and_the_last(packs, tokenizer, monkeypatch):
    monkeypatch.setattr("hf_dataprep.model.trainer._LOSSES_RECORDED", 3)
    losses = train(packs, tokenizer, steps=7, batch_size=1).report["training"]["losses"]
    assert [point["step"] for point in losses] == [3, 6, 7]


def test_the_seed_alone_decides_the_weights(packs, tokenizer):
    def trained(**options):
        return weights(train(packs, tokenizer, tiny_gpt2(), steps=3, batch_size=2, **options).model)

    first = trained(seed=1)
    assert not torch.equal(first, trained(seed=2))
    assert not torch.equal(first, trained(seed=1, precision="bfloat16"))
    assert torch.equal(first, trained(seed=1))


def test_a_plain_trainer_gives_the_same_weights(packs, tokenizer, tmp_path):
    ours = train(packs, tokenizer, steps=10, batch_size=2, accumulate=2, learning_rate=0.01, warmup_share=0.2, seed=5)
    arguments = TrainingArguments(
        tmp_path,
        max_steps=10,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        warmup_steps=2,
        seed=5,
        use_cpu=True,
        remove_unused_columns=False,
        save_strategy="no",
    )
    model = tiny_mistral(VOCAB_SIZE)
    plain = Trainer(model, arguments, hd.PackedCollator(tokenizer, model=model), packs.dataset)
    plain.accelerator.gradient_accumulation_steps = 1  # as new releases have it; older ones divide the loss twice
    plain.train()
    assert torch.equal(weights(ours.model), weights(model))
    assert not torch.equal(weights(model), weights(tiny_mistral(VOCAB_SIZE)))


def test_of_chats_only_the_answers_are_learned():
    tokenizer = byte_tokenizer()
    chats = hd.pack(random_chats(20), tokenizer, 256, validation_share=0.2)
    assert chats.report["learned_share"] < 0.9
    run = train(chats, tokenizer, tiny_mistral(len(tokenizer)), steps=1).report["training"]
    expected = loss_of_sequences_alone(tiny_mistral(len(tokenizer)), chats.validation)
    assert run["validation"]["loss_before"] == pytest.approx(expected, rel=1e-4)


def test_mixed_precision_leaves_an_ordinary_model(packs, tokenizer):
    model = train(packs, tokenizer, steps=1, precision="bfloat16").model
    fresh = tiny_mistral(VOCAB_SIZE).eval()
    fresh.load_state_dict(model.state_dict())
    ids = torch.arange(9)[None]
    assert model.config.use_cache and not model.training
    assert torch.equal(model(ids).logits, fresh(ids).logits)

    for start in (model, fresh):
        train(packs, tokenizer, start, steps=2, precision="bfloat16")
    assert torch.equal(weights(model), weights(fresh))


def test_the_loss_after_is_that_of_the_weights_in_their_own_dtype(packs, tokenizer):
    result = train(packs, tokenizer, tiny_mistral(VOCAB_SIZE).bfloat16(), steps=2)
    assert result.model.dtype == torch.bfloat16
    expected = loss_of_sequences_alone(result.model.float(), packs.validation)
    assert result.report["training"]["validation"]["loss_after"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("learning_rate", [0.01, 1e30])
def test_a_run_leaves_the_process_as_it_was_even_if_it_fails(packs, tokenizer, learning_rate):
    def draws():
        return random.random(), np.random.random(), torch.rand(1).item()

    model = tiny_mistral(VOCAB_SIZE)
    config = model.config.to_dict()
    set_seed(7)
    expected = draws()
    set_seed(7)
    AcceleratorState._reset_state(reset_partial_state=True)
    users_own = Accelerator(cpu=True, mixed_precision="no")
    with nullcontext() if learning_rate < 1 else pytest.raises(hd.DataprepError, match="not finite"):
        train(packs, tokenizer, model, steps=4, learning_rate=learning_rate, precision="bfloat16")
    assert draws() == expected
    assert users_own.mixed_precision == Accelerator(cpu=True, mixed_precision="no").mixed_precision == "no"
    assert model.config.to_dict() == config and model(torch.arange(9)[None]).logits.dtype == torch.float32


def test_the_command_saves_what_python_gives_and_the_folder_evaluates(saved, packs, tokenizer):
    command("train packs --model base --steps 12 --learning-rate 0.01 --precision float32 --device cpu --out trained")
    in_python = train(packs, tokenizer, steps=12, learning_rate=0.01)
    assert torch.equal(weights(AutoModelForCausalLM.from_pretrained("trained")), weights(in_python.model))
    assert AutoTokenizer.from_pretrained("trained", trust_remote_code=False).encode("a b") == tokenizer.encode("a b")

    models = {"base": "base", "saved": "trained", "result": in_python}
    bits = hd.evaluate(models, {"text": target_rows(FOOD, 5)}).report["bits_per_byte"]
    assert bits["saved"]["text"] == pytest.approx(bits["result"]["text"])
    assert bits["saved"]["text"] < 0.9 * bits["base"]["text"]


def test_the_command_prints_its_summary_and_nothing_else(saved):
    tiny_gpt2().save_pretrained("base")
    result = cli(*"train packs --model base --steps 2 --out trained".split())
    assert result.stderr == ""
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["2", "Training", "Validation", "Wrote"]


def test_a_tokenizer_that_was_loaded_and_saved_again_is_accepted(saved):
    AutoTokenizer.from_pretrained("base", trust_remote_code=False).save_pretrained("again")
    assert hd.train_model("packs", ("base", "again"), steps=1, **EXACT).report["training"]["steps"] == 1


@pytest.mark.parametrize("check_tokenizer", [True, False])
@pytest.mark.parametrize("make_other", [lambda: mana(VOCAB_SIZE - 1), ByT5Tokenizer])
def test_packs_whose_ids_are_other_tokens_are_always_refused(packs, make_other, check_tokenizer):
    with pytest.raises(hd.DataprepError, match="not the tokenizer of .*its ids are other tokens"):
        train(packs, make_other(), tiny_mistral(400), check_tokenizer=check_tokenizer)


def test_a_tokenizer_with_further_tokens_is_refused_unless_allowed(saved, packs):
    longer = AutoTokenizer.from_pretrained("base", trust_remote_code=False)
    longer.add_tokens(["<new>"])
    with pytest.raises(hd.DataprepError, match="not the tokenizer of .*check_tokenizer=False"):
        train(packs, longer)
    assert train(packs, longer, steps=1, check_tokenizer=False).report["training"]["steps"] == 1


def test_packs_of_a_tokenizer_without_a_file_are_checked_too():
    packs = hd.pack(corpus_rows(3), ByT5Tokenizer(), 64)
    assert train(packs, ByT5Tokenizer(), tiny_mistral(400), steps=1).report["training"]["steps"] == 1
    with pytest.raises(hd.DataprepError, match="not the tokenizer of"):
        train(packs, ByT5Tokenizer(extra_ids=5), tiny_mistral(400))


def test_stored_packs_are_accepted_with_their_tokenizer_alone(tokenizer):
    own = byte_tokenizer()
    run = train(FIXTURES / "document-packs-v1", own, tiny_mistral(len(own)), steps=1).report["training"]
    assert run["steps"] == 1
    with pytest.raises(hd.DataprepError, match="not the tokenizer of"):
        train(FIXTURES / "document-packs-v1", tokenizer)


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda: tiny_gpt2(n_positions=32), "takes 32 tokens.*max_length of at most 32"),
        (lambda: tiny_mistral(270), "has 270 embedding rows.*Resize"),
        (lambda: MistralModel(tiny_mistral(VOCAB_SIZE).config), "Give a causal language model"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_unchanged(packs, tokenizer, make_model, message):
    model = make_model()
    before = weights(model)
    with pytest.raises(hd.DataprepError, match=message):
        train(packs, tokenizer, model)
    assert torch.equal(before, weights(model))


def test_a_run_that_diverges_writes_nothing(saved):
    with pytest.raises(hd.DataprepError, match="not finite.* Lower --learning-rate"):
        command("train packs --model base --steps 6 --learning-rate 1e30 --out trained")
    assert not (saved / "trained").exists()


def flip_a_byte(content):
    return content[:200] + bytes([content[200] ^ 1]) + content[201:]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("data/train-00000-of-00001.parquet", lambda content: content[:-40], "cannot be read"),
        ("data/train-00000-of-00001.parquet", flip_a_byte, "cannot be read.*checksum"),
        ("data/validation-00000-of-00001.parquet", None, "validation-00000.* it is missing"),
        ("report.json", None, "has no report.json"),
        ("report.json", lambda content: content.replace(b'"packs": ', b'"packs": 1'), "not those that its report"),
        ("report.json", lambda content: content.replace(b'"pack"', b'"select"'), "made by select.*Pack it first"),
    ],
)
def test_a_damaged_folder_is_refused(saved, name, damage, message):
    file = saved / "packs" / name
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(hd.DataprepError, match=message):
        hd.train_model("packs", "base")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("packs --model base --steps 1 --epochs 1 --out x", "--steps or --epochs, not both"),
        ("packs --model base --out base --overwrite", "input"),
        ("base/config.json --model base --out x", "not the folder of a set of packs"),
        (f"{FIXTURES}/packs-v1 --model base --out x", "holds pictures"),
    ],
)
def test_a_mistaken_command_changes_nothing(saved, line, message):
    before = folder_bytes(saved)
    with pytest.raises(hd.DataprepError, match=message):
        command(f"train {line}")
    assert folder_bytes(saved) == before


def test_a_stored_model_opens_and_hands_on_its_history(tmp_path):
    folder = shutil.copytree(FIXTURES / "trained-v1", tmp_path / "stored")
    report = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    packs = hd.pack(
        [{"text": "ab cd " * count + str(count)} for count in range(1, 9)], folder, 32, validation_share=0.2
    )
    again = hd.train_model(packs, folder, steps=1, **EXACT).report
    expected = loss_of_sequences_alone(AutoModelForCausalLM.from_pretrained(folder).float(), packs.validation)
    assert again["training"]["validation"]["loss_before"] == pytest.approx(expected, rel=1e-4)
    assert [step["command"] for step in again["history"]] == ["dedup", "pack", "train", "pack"]
    assert again["history"][:2] == report["history"]
