"""On tiny models of several families, `train_model` follows the next-token loss, however a batch is divided."""

import copy

import pytest
import torch
import transformers
from torch.optim.optimizer import register_optimizer_step_pre_hook

import hf_dataprep as hd
from scripts import sweep_architectures as sweep
from tests.support.chats import byte_tokenizer, chat
from tests.support.releases import from_transformers

DIVISIONS = [(2, 1), (1, 2)]  # of two packs, as `batch_size` and `accumulate`
FAMILIES = [
    "LlamaForCausalLM",
    "Qwen3_5ForConditionalGeneration",
    "Gemma4ForConditionalGeneration",
    "Qwen2_5_VLForConditionalGeneration",
    "MambaForCausalLM",
    "BartForCausalLM",  # it does not shift its labels
]


@pytest.fixture(scope="module")
def packs():
    """Two packs, which learn 110 and 4 tokens."""
    rows = [chat("q", ("a long answer " * 8)[:109]), chat("a long question " * 3, "y"), chat("and another", "n")]
    packed = hd.pack(rows, byte_tokenizer(), 120, strategy="in_order")
    assert sorted(sum(label >= 0 for label in labels) for labels in packed.dataset["labels"]) == [4, 110]
    return packed


@pytest.fixture(scope="module")
def with_validation():
    rows = [chat("q" * number, "answer " * (number % 5 + 1)) for number in range(1, 13)]
    return hd.pack(rows, byte_tokenizer(), 80, validation_share=0.5)


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        for name, value in vars(module).items():
            if "drop" in name and isinstance(value, float):
                setattr(module, name, 0.0)
    return model


def gradient_of(model):
    return torch.cat([(torch.zeros_like(w) if w.grad is None else w.grad).flatten() for w in model.parameters()])


def first_update(model, packs, batch_size, accumulate):
    """The gradient that the optimizer is given, and the report of the run."""
    model = copy.deepcopy(model)
    gradients = []
    options = {"batch_size": batch_size, "accumulate": accumulate, "precision": "float32", "device": "cpu"}
    with register_optimizer_step_pre_hook(lambda *_: gradients.append(gradient_of(model))):
        report = hd.train_model(packs, (model, byte_tokenizer()), steps=1, **options).report
    return gradients[0], report["training"]


def plain_loss(model, dataset):
    """The mean over all learned tokens, with a forward pass for each sequence."""
    losses = []
    for pack in dataset:
        sequences = (torch.tensor(pack[column]).split(pack["seq_lengths"]) for column in ("input_ids", "labels"))
        for ids, labels in zip(*sequences, strict=True):
            mask = torch.ones_like(ids)[None]
            logits = model(input_ids=ids[None], attention_mask=mask, use_cache=False).logits[0, :-1]
            losses.append(torch.nn.functional.cross_entropy(logits, labels[1:], reduction="none")[labels[1:] >= 0])
    return torch.cat(losses).mean()


def clipped_gradient(model, loss):
    model.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    gradient = gradient_of(model)
    model.zero_grad()
    return gradient


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize("name", FAMILIES)
def test_the_gradient_and_the_losses_are_those_of_the_next_token(packs, with_validation, name, caplog, monkeypatch):
    small_heads = {f"linear_{size}": 4 for size in ("key_head_dim", "value_head_dim")}
    monkeypatch.setitem(sweep.SETTINGS, "qwen3_5_text", small_heads)
    sections = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}  # older defaults lack them
    monkeypatch.setitem(sweep.SETTINGS, "qwen2_5_vl_text", {"rope_parameters": sections})
    model = without_dropout(sweep.tiny_model(from_transformers(name).__name__))
    loss = plain_loss(model, packs.dataset)
    expected = clipped_gradient(model, loss)
    for division in DIVISIONS:
        gradient, run = first_update(model, packs, *division)
        assert distance(gradient, expected) < 1e-4
        assert run["losses"][0]["loss"] == pytest.approx(loss.item(), abs=1e-4)

    is_shifted = name != "BartForCausalLM"
    assert (run["loss_check"]["own"] == pytest.approx(run["loss_check"]["used"], rel=1e-5)) == is_shifted
    assert ("is not the next-token loss" not in caplog.text) == is_shifted
    _, run = first_update(model, with_validation, 2, 1)
    assert run["validation"]["loss_before"] == pytest.approx(plain_loss(model, with_validation.validation).item())


def test_the_experts_balancing_loss_is_kept_and_is_in_no_figure(packs, with_validation):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    balancing = {"output_router_logits": True, "router_aux_loss_coef": 2.0}
    config = transformers.MixtralConfig(vocab_size=300, num_hidden_layers=2, **sizes, **balancing)
    model = transformers.MixtralForCausalLM(config)
    collator = hd.PackedCollator(byte_tokenizer(), model=model)
    batches = [collator([pack]) for pack in packs.dataset]
    own_loss = sum(model(**batch).loss * (batch["labels"] >= 0).sum() for batch in batches) / 114
    expected = clipped_gradient(model, own_loss)
    loss = plain_loss(model, packs.dataset)
    assert distance(clipped_gradient(model, loss), expected) > 0.01

    for division in DIVISIONS:
        gradient, run = first_update(model, packs, *division)
        assert distance(gradient, expected) < 1e-4
        assert run["losses"][0]["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert run["loss_check"]["own"] == pytest.approx(run["loss_check"]["used"])
    _, run = first_update(model, with_validation, 2, 1)
    assert run["validation"]["loss_before"] == pytest.approx(plain_loss(model, with_validation.validation).item())


def test_a_model_whose_own_loss_fails_is_trained_all_the_same(packs):
    model = without_dropout(sweep.tiny_model("LlamaForCausalLM"))
    model.loss_function = lambda **_: 1 / 0
    gradient, run = first_update(model, packs, 2, 1)
    assert distance(gradient, clipped_gradient(model, plain_loss(model, packs.dataset))) < 1e-4
    assert run["loss_check"]["own"] is None


@pytest.mark.parametrize("name", ["BertForMaskedLM", "BertLMHeadModel"])  # the second is no decoder by default
def test_a_model_that_sees_later_tokens_is_refused(packs, name):
    with pytest.raises(hd.DataprepError, match="sees later tokens"):
        hd.train_model(packs, (sweep.tiny_model(name), byte_tokenizer()))
