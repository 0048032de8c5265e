"""What keeps packed sequences apart in a model, and proof on the user's own model that they are."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.packing.batches import Ids, PackTooLong, causal_mask, same_chat_mask

if TYPE_CHECKING:
    from transformers import PreTrainedModel


_FULL = "full_attention"
_SLIDING = "sliding_attention"
_CHUNKED = "chunked_attention"
_RECURRENT_LAYERS = {"conv", "linear_attention", "mamba", "hybrid", "hybrid_sliding"}

_BLOCKED_BELOW = -1000  # far under any bias that a model adds to its mask for near tokens

Batch = Mapping[str, Any]
Collator = Callable[[list[dict[str, list[int]]]], Batch]
_Chat = list[int]

_CHAT_LENGTHS = ((9, 6, 5), (7, 8))  # two packs, so that the second is padded
_COMPARED_TOKENS = 16  # at the end of a chat, since all the logits of a long one would take gigabytes
_KERNELS_ARE_MISSING = "keep packed sequences apart"  # in transformers' own refusal
_ADVICE = "Use PackedCollator(tokenizer, model=model), with no `flatten`, `mask_dtype` or `unpack`."


@dataclass(frozen=True)
class ModelTraits:
    """What its layers need for packed chats to stay apart, read from the model rather than from a list of names.

    The defaults are those of a plain transformer.
    """

    takes_positions: bool = True
    is_recurrent: bool = False  # some layers carry a state or a convolution along the row, which no mask stops
    has_mrope: bool = False  # its rotary positions have three axes: time, height and width
    layer_types: frozenset[str] = frozenset({_FULL})
    sliding_window: int | None = None
    chunk_size: int | None = None
    longest_shared_row: int | None = None  # in a longer row, a chat's place can change its logits
    reads_flash_bounds: bool = False  # its attention is a kernel that is given `cu_seq_lens_*`
    max_positions: int | None = None

    @property
    def window(self) -> int | None:
        """The most tokens that a token sees in the narrowest layer, if there is a limit."""
        return min(filter(None, (self.sliding_window, self.chunk_size)), default=None)

    @property
    def is_plain_attention(self) -> bool:
        """Other layers, such as those that compress far tokens, may leak only in rows too long to try."""
        return self.takes_positions and not self.is_recurrent and self.layer_types <= {_FULL, _SLIDING, _CHUNKED}


def _transformers_models_in(model: torch.nn.Module) -> list["PreTrainedModel"]:
    """The outermost comes first. `model` may be a wrapper, such as PEFT's."""
    from transformers import PreTrainedModel  # slow to import, and loaded already if there is a model

    modules = model.modules() if isinstance(model, torch.nn.Module) else []
    models = [module for module in modules if isinstance(module, PreTrainedModel)]
    if not models:
        raise DataprepError(f"`model` must be a transformers model; got {type(model).__name__}.")
    return models


def traits_of(model: torch.nn.Module) -> ModelTraits:
    models = _transformers_models_in(model)
    config = models[0].config.get_text_config()

    # A config keeps any key of its file, but the model reads only those that its class declares.
    sliding_window = getattr(config, "sliding_window", None) if _declares(type(config), "sliding_window") else None
    layer_types = frozenset(getattr(config, "layer_types", None) or [_SLIDING if sliding_window else _FULL])
    is_stateful = any(getattr(module, "_is_stateful", False) for module in models)
    chunk_size = getattr(config, "attention_chunk_size", None) if _CHUNKED in layer_types else None
    # Llama 4 scales its queries by their place in the row, and in older releases counts its chunks from there too.
    unscaled_tokens = config.floor_scale - 1 if getattr(config, "attn_temperature_tuning", False) else None
    return ModelTraits(
        takes_positions="position_ids" in inspect.signature(models[0].forward).parameters,
        is_recurrent=not layer_types.isdisjoint(_RECURRENT_LAYERS) or (is_stateful and layer_types == {_FULL}),
        has_mrope=_has_mrope(model, config),
        layer_types=layer_types,
        sliding_window=sliding_window if _SLIDING in layer_types else None,
        chunk_size=chunk_size,
        longest_shared_row=min(filter(None, (chunk_size, unscaled_tokens)), default=None),
        reads_flash_bounds="flash" in str(config._attn_implementation) and models[0].is_backend_compatible(),
        max_positions=getattr(config, "max_position_embeddings", None),
    )


def _declares(config_class: type, name: str) -> bool:
    """As a field, or in older releases of transformers as an argument."""
    return hasattr(config_class, name) or name in inspect.signature(config_class).parameters


def _has_mrope(model: torch.nn.Module, config: object) -> bool:
    """In older releases of transformers, only the config of some models says so."""
    rope = getattr(config, "rope_parameters", None) or {}
    return "mrope_section" in rope or any(hasattr(module, "mrope_section") for module in model.modules())


def additive_masks(positions: Ids, dtype: torch.dtype, traits: ModelTraits) -> torch.Tensor | dict[str, torch.Tensor]:
    """One [B, 1, L, L] mask, or one for each type of layer if their windows differ.

    transformers uses a mask as it is, in place of each layer's own window. No packed row is longer than a chunk.
    """
    if traits.sliding_window is None:
        return _additive(_may_attend(positions), dtype)
    masks = {kind: _additive(_may_attend_in(kind, positions, traits), dtype) for kind in sorted(traits.layer_types)}
    return masks if len(masks) > 1 else masks.popitem()[1]


def _may_attend(positions: Ids) -> NDArray[np.bool_]:
    return causal_mask(positions.shape[1]) & same_chat_mask(positions == 0)


def _may_attend_in(layer_type: str, positions: Ids, traits: ModelTraits) -> NDArray[np.bool_]:
    may_attend = _may_attend(positions)
    if layer_type == _SLIDING and traits.sliding_window:
        may_attend &= ~np.tri(positions.shape[1], k=-traits.sliding_window, dtype=bool)
    return may_attend


def _additive(may_attend: NDArray[np.bool_], dtype: torch.dtype) -> torch.Tensor:
    """Zero where a token may attend, and the lowest number elsewhere."""
    is_blocked = torch.from_numpy(~may_attend)[:, None]
    return torch.zeros(is_blocked.shape, dtype=dtype).masked_fill_(is_blocked, torch.finfo(dtype).min)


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
        self._unwrapped = _transformers_models_in(model)[0]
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
    if traits.window is None or not isinstance(mask, torch.Tensor) or mask.ndim != 4 or mask.shape[2] != mask.shape[3]:
        return False
    attended = mask if mask.dtype == torch.bool else mask > _BLOCKED_BELOW
    sees_too_far = attended[:, 0].sum(dim=-1) > traits.window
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
