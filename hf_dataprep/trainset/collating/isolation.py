"""Proof, on the user's own model, that packed chats do not see each other."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from hf_dataprep.errors import DataprepError
from hf_dataprep.trainset.collating.masks import attended, is_square_mask
from hf_dataprep.trainset.collating.model_traits import ModelTraits, traits_of, transformers_models_in
from hf_dataprep.trainset.collating.rows import PackTooLong

Batch = Mapping[str, Any]
Collator = Callable[[list[dict[str, list[int]]]], Batch]
_Chat = list[int]

_CHAT_LENGTHS = ((9, 6, 5), (7, 8))  # two packs, so that the second is padded
_COMPARED_TOKENS = 16  # at the end of a chat, since all the logits of a long one would take gigabytes
_KERNELS_ARE_MISSING = "keep packed sequences apart"  # in transformers' own refusal
_ADVICE = "Use PackedCollator(tokenizer, model=model), with no `flatten`, `mask_dtype` or `unpack`."


class NotKeptApart(DataprepError):
    """A chat's logits depend on the other chats of its pack, or on its place among them."""

    def __init__(self, evidence: str) -> None:
        super().__init__(f"Packed chats are not kept apart: {evidence}. {_ADVICE}")


def check_isolation(
    model: torch.nn.Module, collator: Collator, *, tolerance: float | None = None, max_length: int = 4096
) -> float:
    """Compare each chat's logits in a batch from `collator` with its logits alone, and raise if they differ.

    Returns the largest difference. `tolerance` is relative to the largest logit, and by default follows the dtype. As
    half precision can hide a leak, the first chat is also replaced, which must change nothing after it. If the model
    has a sliding window or chunks, a longer chat is tried too, unless its pack would exceed `max_length` tokens.

    Example:
        hd.check_isolation(model, my_collator)
    """
    check = _Check(model, collator, tolerance)
    with _evaluating(model):
        return max(check.short_chats(), check.long_chat(max_length))


class _Check:
    def __init__(self, model: torch.nn.Module, collator: Collator, tolerance: float | None) -> None:
        self._model = model
        self._unwrapped = transformers_models_in(model)[0]
        self._collator = collator
        self._traits = traits_of(model)
        self._generator = torch.Generator().manual_seed(0)

        # Relative to the largest logit.
        precision = torch.finfo(self._unwrapped.dtype).eps
        self._allowed_gap = tolerance or max(1e-4, 16 * precision)
        self._allowed_leak = tolerance or max(1e-5, precision)

    def short_chats(self) -> float:
        packs = [[self._random_chat(length) for length in lengths] for lengths in _CHAT_LENGTHS]
        chats = [chat for pack in packs for chat in pack]
        batch = self._collate(packs)
        packed = self._logits(batch, chats)
        alone = torch.cat([self._logits_alone(chat) for chat in chats])
        gap = self._compare(packed, alone, self._allowed_gap)

        later_chats = [chat for _, *others in packs for chat in others]
        altered = self._collate([[self._random_chat(len(first)), *others] for first, *others in packs])
        self._compare(self._logits(batch, later_chats), self._logits(altered, later_chats), self._allowed_leak)
        return gap

    def long_chat(self, max_length: int) -> float:
        """Try a chat that is longer than the model's window, behind one that puts it out of step with the row."""
        window = self._traits.window
        if window is None:
            return 0.0
        first = self._random_chat(5)
        room = min(max_length, self._traits.max_positions or max_length) - len(first)
        for length in (window + max(window // 8, _COMPARED_TOKENS), window + 2):
            if length > room:
                continue
            chat = self._random_chat(length)
            try:
                batch = self._collate([[first, chat]])
            except PackTooLong:
                continue
            # A few tokens too many in a wide window move the logits less than rounding does, so read the mask too.
            if _mask_hides_window(self._traits, batch):
                raise NotKeptApart(f"the batch's mask replaces the model's window of {window:,} tokens")
            return self._compare(self._logits(batch, [chat]), self._logits_alone(chat), self._allowed_gap)
        return 0.0

    def _random_chat(self, length: int) -> _Chat:
        """Ids from the middle of the vocabulary, which has no control tokens."""
        size = self._unwrapped.get_input_embeddings().weight.shape[0]
        return list(torch.randint(size // 4, size // 2, (length,), generator=self._generator).tolist())

    def _collate(self, packs: list[list[_Chat]]) -> Batch:
        batch = self._collator([_as_pack(chats) for chats in packs])
        if "input_ids" not in batch:
            raise DataprepError('check_isolation needs batches that a transformers model takes, not style="megatron".')
        return batch

    def _logits_alone(self, chat: _Chat) -> torch.Tensor:
        return self._logits({"input_ids": torch.tensor([chat]), "use_cache": False}, [chat])

    def _logits(self, batch: Batch, chats: list[_Chat]) -> torch.Tensor:
        """The logits of the last tokens of these chats, end to end."""
        rows, columns = torch.cat([_find_end(chat, batch["input_ids"]) for chat in chats]).T
        arguments = {name: _moved(value, self._unwrapped.device) for name, value in batch.items() if name != "labels"}
        length = batch["input_ids"].shape[1]
        if "logits_to_keep" in inspect.signature(self._unwrapped.forward).parameters:
            arguments["logits_to_keep"] = length - int(columns.min())
        try:
            logits = self._model(**arguments).logits
        except ValueError as error:
            if _KERNELS_ARE_MISSING not in str(error):
                raise
            raise NotKeptApart("the model's kernels are missing") from error
        return logits[rows, columns - length].float().cpu()  # counted from the end, whatever was kept

    def _compare(self, found: torch.Tensor, expected: torch.Tensor, allowed: float) -> float:
        if not expected.isfinite().all():
            raise DataprepError("The model's logits are not finite, so nothing can be compared. Check its weights.")
        gap = float((found - expected).abs().max())
        if gap <= allowed * float(expected.abs().max()):  # a NaN fails this
            return gap
        raise NotKeptApart(f"their logits move by up to {gap:.2g}")


def _mask_hides_window(traits: ModelTraits, batch: Batch) -> bool:
    """Whether the batch's one mask lets a token see more than the model's window."""
    mask = batch.get("attention_mask")
    if traits.window is None or mask is None or not is_square_mask(mask):
        return False
    sees_too_far = attended(mask[:, 0]).sum(dim=-1) > traits.window
    ids = batch["input_ids"]
    is_in_a_chat = ids[:, 1:] != ids[:, :-1]  # padding repeats one id
    return bool((sees_too_far[:, 1:] & is_in_a_chat).any())


@contextmanager
def _evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Turn off dropout and gradients, and afterwards give each module its own mode back."""
    was_training = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in was_training.items():
            module.training = training


def _as_pack(chats: list[_Chat]) -> dict[str, list[int]]:
    ids = [token for chat in chats for token in chat]
    return {
        "input_ids": ids,
        "labels": ids,
        "position_ids": [position for chat in chats for position in range(len(chat))],
        "seq_lengths": [len(chat) for chat in chats],
    }


def _find_end(chat: _Chat, ids: torch.Tensor) -> torch.Tensor:
    """[tokens, 2]: the row and the column of a chat's last tokens, however the collator has arranged the batch."""
    end = torch.tensor(chat[-_COMPARED_TOKENS:])
    matches = (ids.cpu().unfold(1, len(end), 1) == end).all(dim=-1).nonzero()
    if len(matches) == 0:
        raise DataprepError("The collator cut or changed a chat, so its logits cannot be compared.")
    row, start = matches[0].tolist()
    return torch.tensor([(row, start + offset) for offset in range(len(end))])


def _moved(value: object, device: torch.device) -> object:
    if isinstance(value, dict):
        return {name: _moved(item, device) for name, item in value.items()}
    return value.to(device) if isinstance(value, torch.Tensor) else value
