import pytest
import torch
from datasets import Dataset
from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments, default_data_collator
from trl import SFTConfig, SFTTrainer

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer, chat, encode, random_chats
from tests.support.files import golden
from tests.support.tokenizers import tiny_mistral

ROWS, GOLDEN = random_chats(6), golden("pack.json")


@pytest.fixture
def tokenizer():
    return byte_tokenizer()


@pytest.mark.parametrize("case", GOLDEN["cases"])
def test_golden_megatron_batches(tokenizer, case):
    options = dict(case["options"])
    length = options.pop("max_padding_length")
    packs = list(hd.pack(GOLDEN["rows"], tokenizer, length, strategy="in_order").dataset)
    collator = hd.PackedCollator(tokenizer, style="megatron", max_length=length, **options)
    for pack, expected in zip(packs, case["packs"], strict=True):
        found = {
            name: (values if name == "actual_seq_len" else values[0]).tolist()
            for name, values in collator([pack]).items()
        }
        for name in ("tokens", "labels"):
            found[name] = [None if token < 0 else tokenizer.convert_ids_to_tokens(token) for token in found[name]]
        assert found == expected
    assert collator(packs)["actual_seq_len"].tolist() == [7, 20, 32, 40]


def test_other_megatron_options(tokenizer):
    packs = list(hd.pack([chat("a", "b"), chat("c", "d")], tokenizer, 16).dataset)

    def collate(**options):
        return hd.PackedCollator(tokenizer, style="megatron", max_length=14, **options)(packs)

    joined = collate(reset_position_ids=False, reset_attention_mask=False, create_attention_mask_2d=True)
    assert tokenizer.decode(joined["tokens"][0]) == "<s>[INST]a[/INST]b</s>[INST]c[/INST]d</s>" + "<pad>" * 3
    assert joined["position_ids"][0].tolist() == [*range(11), 10, 10, 10]
    assert joined["attention_mask"][0, 0, 12].tolist() == [False] * 11 + [True] * 3
    assert "actual_seq_len" not in joined
    bare = collate(
        variable_length=True,
        shift_token=True,
        create_position_ids=False,
        create_attention_mask=False,
        create_loss_mask=True,
    )
    assert {name: (values.dtype, values.shape[-1]) for name, values in bare.items()} == {
        "tokens": (torch.int64, 11),
        "labels": (torch.int64, 11),
        "loss_mask": (torch.float32, 11),
        "actual_seq_len": (torch.int64, 2),
    }
    with pytest.raises(hd.DataprepError, match="over the collator's max_length"):
        hd.PackedCollator(tokenizer, style="megatron", max_length=8)(packs)


@pytest.mark.parametrize("pad_token", ["</s>", None])
def test_every_end_token_is_learned_whatever_the_padding(tokenizer, pad_token):
    tokenizer.pad_token = pad_token
    batch = hd.PackedCollator(tokenizer, unpack=False)(
        list(hd.pack([chat("a", "b"), chat("c", "d"), chat("e", "ffff")], tokenizer, 12).dataset)
    )
    assert (batch["labels"] == tokenizer.eos_token_id).sum() == 3
    assert "attention_mask" not in batch
    assert sorted(batch["cu_seq_lens_q"].diff().tolist()) == [3, 6, 6, 9] and batch["max_length_q"] == 9


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_check_isolation_passes_our_batches_and_fails_leaks(tokenizer, attention, dtype):
    model = tiny_mistral(len(tokenizer), attn_implementation=attention).to(dtype).train()
    ours = hd.PackedCollator(tokenizer, model=model)
    for collator in (ours, hd.PackedCollator(tokenizer, model=model, mask_dtype=dtype, pad_to_multiple_of=8)):
        assert hd.check_isolation(model, collator) < (1e-5 if dtype == torch.float32 else 0.1)
    assert model.training
    for leak in ({"use_cache": True}, {"attention_mask": torch.ones(2, 20, dtype=torch.long)}):
        with pytest.raises(hd.DataprepError, match="not kept apart"):
            hd.check_isolation(model, lambda packs, leak=leak: ours(packs) | leak)


def first_loss(trainer):
    trainer.train()
    return trainer.state.log_history[-1]["train_loss"]


def test_packed_loss_equals_unpacked_under_trainer_and_trl(tokenizer, tmp_path):
    packs = hd.pack(ROWS, tokenizer, 200).dataset
    alone = Dataset.from_list(encode(ROWS, tokenizer)).remove_columns("skip_reason")
    assert 1 < len(packs) < len(alone)
    settings = {"output_dir": tmp_path, "max_steps": 1, "report_to": [], "use_cpu": True, "save_strategy": "no"}

    def trainer(rows, collator):
        return Trainer(tiny_mistral(len(tokenizer)), TrainingArguments(**settings), collator, rows)

    expected = first_loss(trainer(alone, DataCollatorForSeq2Seq(tokenizer)))
    assert first_loss(trainer(packs, hd.PackedCollator(tokenizer))) == pytest.approx(expected, abs=1e-5)
    config = SFTConfig(max_length=None, bf16=False, **settings)
    trl = SFTTrainer(tiny_mistral(len(tokenizer)), config, train_dataset=packs, processing_class=tokenizer)
    assert first_loss(trl) == pytest.approx(expected, abs=1e-5)
    leaking = hd.pack(ROWS, tokenizer, 2000).dataset.remove_columns("position_ids")
    assert first_loss(trainer(leaking, default_data_collator)) != pytest.approx(expected, abs=1e-4)


def test_the_second_chats_logits_under_a_default_trainer(tokenizer, tmp_path):
    packs, model = hd.pack(ROWS[:2], tokenizer, 400).dataset, tiny_mistral(len(tokenizer))
    trainer = Trainer(model, TrainingArguments(tmp_path, use_cpu=True), hd.PackedCollator(tokenizer, model=model))
    start = packs[0]["seq_lengths"][0]
    alone = model(torch.tensor([packs[0]["input_ids"][start:]])).logits[0]
    assert torch.allclose(torch.tensor(trainer.predict(packs).predictions[0, start:]), alone, atol=1e-5)
