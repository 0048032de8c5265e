"""Proof, on the user's own model, that packed chats do not see each other."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedModel

Collator = Callable[[list[dict[str, list[int]]]], Mapping[str, object]]
_Chats = list[list[int]]  # the ids of each chat in a pack

_CHAT_LENGTHS = ((9, 6, 5), (7, 8))  # two packs, so that the second is padded
_FIX = (
    "Give the model position_ids with no attention_mask and use_cache=False, as PackedCollator does. If it ignores "
    "position_ids, use PackedCollator(tokenizer, mask_dtype=model.dtype). A recurrent model cannot be packed this way."
)


def check_isolation(model: "PreTrainedModel", collator: Collator, *, tolerance: float | None = None) -> float:
    """Compare each chat's logits in a batch from `collator` with its logits alone, and raise if they differ.

    Returns the largest difference. `tolerance` is relative to the largest logit, and by default follows the dtype. As
    half precision can hide a leak, the first chat is also replaced, which must change nothing after it.

    Example:
        hd.check_isolation(model, hd.PackedCollator(tokenizer))
    """
    vocab_size = model.get_input_embeddings().num_embeddings
    generator = torch.Generator().manual_seed(0)

    def random_chat(length: int) -> list[int]:
        # The middle of a vocabulary has no control tokens.
        return list(torch.randint(vocab_size // 4, vocab_size // 2, (length,), generator=generator).tolist())

    packs = [[random_chat(length) for length in lengths] for lengths in _CHAT_LENGTHS]
    altered_packs = [[random_chat(len(first)), *others] for first, *others in packs]
    with _evaluating(model):
        packed = _packed_logits(model, collator, packs)
        altered = _packed_logits(model, collator, altered_packs)
        alone = [_logits_alone(model, chats) for chats in packs]

    # torch's own maximum is used throughout, because it keeps a NaN, which must fail the check.
    gaps = []
    leaks = []
    for number, chats in enumerate(packs):
        gaps.append(packed[number] - alone[number])
        after_first_chat = slice(len(chats[0]), None)
        leaks.append(packed[number][after_first_chat] - altered[number][after_first_chat])
    gap = _largest(gaps)
    leak = _largest(leaks)

    scale = _largest(alone)
    precision = torch.finfo(model.dtype).eps
    allowed_gap = scale * (tolerance or max(1e-4, 16 * precision))
    allowed_leak = scale * (tolerance or max(1e-5, precision))
    if gap <= allowed_gap and leak <= allowed_leak:
        return gap
    raise DataprepError(f"Packed chats are not kept apart: their logits move by up to {max(gap, leak):.2g}. {_FIX}")


@contextmanager
def _evaluating(model: "PreTrainedModel") -> Iterator[None]:
    """Turn off dropout and gradients, and afterwards give each module its own mode back."""
    was_training = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in was_training.items():
            module.training = training


def _as_pack(chats: _Chats) -> dict[str, list[int]]:
    ids = [token for chat in chats for token in chat]
    return {
        "input_ids": ids,
        "labels": ids,
        "position_ids": [position for chat in chats for position in range(len(chat))],
        "seq_lengths": [len(chat) for chat in chats],
    }


def _logits(model: "PreTrainedModel", batch: Mapping[str, object]) -> torch.Tensor:
    if "input_ids" not in batch:
        raise DataprepError('check_isolation needs batches that a transformers model takes, not style="megatron".')
    arguments = {
        name: value.to(model.device) if isinstance(value, torch.Tensor) else value
        for name, value in batch.items()
        if name != "labels"
    }
    return model(**arguments).logits.float().cpu()


def _packed_logits(model: "PreTrainedModel", collator: Collator, packs: list[_Chats]) -> list[torch.Tensor]:
    """Each pack's logits, without its padding."""
    rows = [_as_pack(chats) for chats in packs]
    lengths = [len(row["input_ids"]) for row in rows]
    logits = _logits(model, collator(rows))
    if len(logits) == 1:  # the collator joined the packs into one row
        return list(logits[0, : sum(lengths)].split(lengths))
    return [row[:length] for row, length in zip(logits, lengths, strict=True)]


def _logits_alone(model: "PreTrainedModel", chats: _Chats) -> torch.Tensor:
    """The logits of each chat from a pass of its own, end to end."""
    return torch.cat([_logits(model, {"input_ids": torch.tensor([ids])})[0] for ids in chats])


def _largest(tensors: list[torch.Tensor]) -> float:
    return float(torch.cat(tensors).abs().max())
