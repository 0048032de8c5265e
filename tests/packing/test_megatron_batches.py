"""The collator's Megatron style against the function with which Megatron's `GPTDataset` builds its own samples."""

import pytest
import torch

import hf_dataprep as hd
from tests.support.chats import byte_tokenizer

TOKENIZER = byte_tokenizer()
END = TOKENIZER.eos_token_id
LENGTH = 16
LIKE_MEGATRON = {"shift_token": True, "create_attention_mask_2d": True, "create_loss_mask": True}


def pack_of(*lengths):
    """Documents as Megatron's own are: every token is learned, and each has one end token."""
    ids = [token for length in lengths for token in [*range(100, 99 + length), END]]
    return {"input_ids": ids, "labels": ids, "seq_lengths": list(lengths)}


def collate(packs, **options):
    return hd.PackedCollator(TOKENIZER, style="megatron", max_length=LENGTH, **options)(packs)


@pytest.mark.parametrize("reset_position_ids", [True, False])
@pytest.mark.parametrize("reset_attention_mask", [True, False])
@pytest.mark.parametrize("lengths", [(5, 1, 7, 4), (17,), (3, 6)], ids=["full", "one document", "padded"])
def test_a_batch_is_megatrons_sample(megatron, lengths, reset_position_ids, reset_attention_mask):
    resets = {"reset_position_ids": reset_position_ids, "reset_attention_mask": reset_attention_mask}
    pack = pack_of(*lengths)
    batch = collate([pack], **LIKE_MEGATRON, **resets)
    text = torch.tensor(pack["input_ids"])
    tokens = text[:-1]
    mask, loss_mask, positions = megatron.gpt_dataset._get_ltor_masks_and_position_ids(
        tokens, END, eod_mask_loss=True, create_attention_mask=True, **resets
    )

    count = len(tokens)
    is_learned = loss_mask.bool()
    pairs = [
        (batch["tokens"][0, :count], tokens),
        (batch["position_ids"][0, :count], positions),
        (batch["attention_mask"][0, :, :count, :count], mask),
        (batch["loss_mask"][0, :count], loss_mask),
        (batch["labels"][0, :count][is_learned], text[1:][is_learned]),
    ]
    for ours, theirs in pairs:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)  # shapes and types too
    assert not batch["loss_mask"][0, count:].any()
    assert batch["attention_mask"][0, :, :, count:].all()


def test_megatrons_loss_ignores_labels_only_through_the_loss_mask(megatron):
    from megatron.core.tensor_parallel.cross_entropy import VocabParallelCrossEntropy

    batch = collate([pack_of(5, 7), pack_of(3, 6, 8)], **LIKE_MEGATRON)
    logits = torch.randn(2, LENGTH, len(TOKENIZER), generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), reduction="sum")

    # The steps of `vocab_parallel_cross_entropy`, without its exchanges between GPUs.
    logits, highest = VocabParallelCrossEntropy.calculate_logits_max(logits)
    _, _, predicted, sum_exp, exp = VocabParallelCrossEntropy.calculate_predicted_logits(
        logits, batch["labels"], highest, 0, len(TOKENIZER)
    )
    _, losses = VocabParallelCrossEntropy.calculate_cross_entropy_loss(exp, predicted, sum_exp)
    torch.testing.assert_close((losses * batch["loss_mask"]).sum(), expected)
    assert losses.sum() > expected + 1  # so without the mask, -100 is not ignored
