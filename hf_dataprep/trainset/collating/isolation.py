"""Proof, on the user's own model, that packed chats do not see each other."""

from typing import Any

import torch

from hf_dataprep.errors import DataprepError

_CHAT_LENGTHS = ((9, 6, 5), (7, 8))  # two packs, so that the second is padded
_FIX = (
    "Give the model position_ids with no attention_mask and use_cache=False, as PackedCollator does. If it ignores "
    "position_ids, use PackedCollator(tokenizer, mask_dtype=model.dtype). A recurrent model cannot be packed this way."
)


def _pack(chats: list[list[int]]) -> dict[str, list[int]]:
    ids = [token for chat in chats for token in chat]
    positions = [place for chat in chats for place in range(len(chat))]
    return {"input_ids": ids, "labels": ids, "position_ids": positions, "seq_lengths": list(map(len, chats))}


def _logits(model: Any, batch: dict[str, Any]) -> torch.Tensor:
    if "input_ids" not in batch:
        raise DataprepError('check_isolation needs batches that a transformers model takes, not style="megatron".')
    moved = {name: value.to(model.device) if torch.is_tensor(value) else value for name, value in batch.items()}
    moved.pop("labels", None)
    return model(**moved).logits.float().cpu()


def check_isolation(model: Any, collator: Any, *, tolerance: float | None = None) -> float:
    """Compare each chat's logits in a batch from `collator` with its logits alone, and raise if they differ.

    Returns the largest difference. `tolerance` is relative to the largest logit, and by default follows the dtype. As
    half precision can hide a leak, the first chat is also replaced, which must change nothing after it.

    Example:
        hd.check_isolation(model, hd.PackedCollator(tokenizer))
    """
    size, generator = model.get_input_embeddings().num_embeddings, torch.Generator().manual_seed(0)

    def chat(length: int) -> list[int]:  # from the middle of the vocabulary, where no control tokens are
        return list(torch.randint(size // 4, size // 2, (length,), generator=generator).tolist())

    packs = [[chat(length) for length in lengths] for lengths in _CHAT_LENGTHS]
    changed = [[chat(len(chats[0])), *chats[1:]] for chats in packs]
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            packed, repacked = (_logits(model, dict(collator(list(map(_pack, one))))) for one in (packs, changed))
            alone = [
                torch.cat([_logits(model, {"input_ids": torch.tensor([ids])})[0] for ids in chats]) for chats in packs
            ]
    finally:
        for module, mode in modes.items():
            module.training = mode
    if len(packed) == 1:  # the collator joined the packs into one row
        packed, repacked = (
            logits[0].split([len(alone[0]), logits.shape[1] - len(alone[0])]) for logits in (packed, repacked)
        )
    gap = max(float((row[: len(solo)] - solo).abs().max()) for row, solo in zip(packed, alone, strict=True))
    later = [slice(len(chats[0]), len(solo)) for chats, solo in zip(packs, alone, strict=True)]
    leak = max(
        float((one[span] - other[span]).abs().max()) for one, other, span in zip(packed, repacked, later, strict=True)
    )
    scale, precision = max(float(solo.abs().max()) for solo in alone), torch.finfo(model.dtype).eps
    if not (
        gap <= scale * (tolerance or max(1e-4, 16 * precision)) and leak <= scale * (tolerance or max(1e-5, precision))
    ):
        raise DataprepError(f"Packed chats are not kept apart: their logits move by up to {max(gap, leak):.2g}. {_FIX}")
    return gap
