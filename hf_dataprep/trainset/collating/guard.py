"""Stops the first forward pass in which packed chats would see each other.

A collator never meets the model, and some models (Mamba, Qwen2.5-VL) accept a packed batch and ignore its bounds. No
entry of a batch can make them refuse it. So a new collator sets one of torch's global forward hooks, which reads the
arguments of a pass, changes nothing, and takes itself off once it has seen a packed batch go through safely.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules import module as torch_modules
from torch.utils.hooks import RemovableHandle

from hf_dataprep.trainset.collating import advice
from hf_dataprep.trainset.collating.masks import attended, is_square_mask
from hf_dataprep.trainset.collating.model_traits import ModelTraits, traits_of
from hf_dataprep.trainset.collating.rows import may_hold_several_chats

Arguments = Mapping[str, Any]  # of a forward pass


@dataclass
class _LayersSaw:
    """What a model's layers were given. They finish before the model does, so this is kept until then."""

    any_square_mask: bool = False
    has_causal_attention: bool = False
    causal_mask: object = None  # of the latest such layer
    distinct_masks: dict[int, object] = field(default_factory=dict)  # of all such layers, by identity


class _Guard:
    def __init__(self) -> None:
        self._hook: RemovableHandle | None = None
        self._bos_id: int | None = None
        self._layers_saw = _LayersSaw()

    def watch(self, bos_id: int | None) -> None:
        self._bos_id = bos_id
        if self._hook is None:
            self._hook = torch_modules.register_module_forward_hook(self._after_forward, with_kwargs=True)

    def stop(self) -> None:
        if self._hook is not None:
            self._hook.remove()
            # torch leaves this entry behind, and `torch.compile` would go on warning of a global hook.
            getattr(torch_modules, "_global_forward_hooks_with_kwargs", {}).pop(self._hook.id, None)
        self._hook = None
        self._layers_saw = _LayersSaw()

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_watching = self._hook is not None
        self.stop()
        try:
            yield
        finally:
            if was_watching:
                self.watch(self._bos_id)

    def _after_forward(self, module: torch.nn.Module, args: object, kwargs: Arguments, output: object = None) -> None:
        if torch.compiler.is_compiling() or not isinstance(kwargs, dict):
            return
        if kwargs.get("input_ids") is not None:
            layers_saw = self._layers_saw
            self._layers_saw = _LayersSaw()
            traits = traits_of(module) if _is_collators_batch(kwargs) else None
            if traits is not None:
                self._judge(traits, kwargs, layers_saw)
        elif "attention_mask" in kwargs and not hasattr(module, "get_input_embeddings"):  # a layer, not a model
            self._layers_saw.any_square_mask |= _tells_tokens_apart(kwargs["attention_mask"])
            if getattr(module, "is_causal", False):
                self._layers_saw.has_causal_attention = True
                self._layers_saw.causal_mask = kwargs["attention_mask"]
                self._layers_saw.distinct_masks[id(kwargs["attention_mask"])] = kwargs["attention_mask"]

    def _judge(self, traits: ModelTraits, batch: Arguments, layers_saw: _LayersSaw) -> None:
        has_mask = is_square_mask(batch.get("attention_mask"))
        rows, columns = _later_chat_starts(batch)
        if len(rows) == 0 and not traits.takes_positions and self._may_have_lost_bounds(batch):
            raise advice.not_kept_apart(f"{advice.NO_POSITIONS} {advice.KEEP_COLUMNS}")
        if mask_hides_window(traits, batch):
            raise advice.not_kept_apart(advice.MASK_HIDES_WINDOW.format(window=traits.window))
        if len(rows) == 0:
            return

        if traits.is_recurrent:
            raise advice.not_kept_apart(advice.RECURRENT)
        if not traits.takes_positions and not (has_mask and layers_saw.any_square_mask):
            raise advice.not_kept_apart(advice.NO_POSITIONS)
        # Flash attention has no mask, and reads the bounds instead.
        relies_on_mask = layers_saw.has_causal_attention and traits.attention in ("eager", "sdpa")
        if relies_on_mask and _lets_through(layers_saw.causal_mask, rows, columns):
            raise advice.not_kept_apart(advice.MROPE if traits.has_mrope else advice.IGNORES_POSITIONS)
        if any(_chunks_follow_the_row(mask, traits, batch) for mask in layers_saw.distinct_masks.values()):
            raise advice.not_kept_apart(advice.IGNORES_POSITIONS)

        may_hide_window_later = has_mask and traits.window is not None
        if not may_hide_window_later:
            self.stop()

    def _may_have_lost_bounds(self, batch: Arguments) -> bool:
        """`Trainer` drops the column `position_ids` for such a model, and then a pack looks like one chat."""
        ids = batch["input_ids"].cpu().numpy()
        labels = batch.get("labels")
        return any(
            may_hold_several_chats(row, None if labels is None else labels[number].cpu().numpy(), self._bos_id)
            for number, row in enumerate(ids)
        )


GUARD = _Guard()


def mask_hides_window(traits: ModelTraits, batch: Arguments) -> bool:
    """Whether the batch's one mask lets a token see more than the model's window."""
    mask = batch.get("attention_mask")
    if traits.window is None or mask is None or not is_square_mask(mask) or mask.shape[-1] <= traits.window:
        return False
    sees_too_far = attended(mask[:, 0]).sum(dim=-1) > traits.window
    return bool((sees_too_far[:, 1:] & _differs_from_next(batch["input_ids"])).any())


def _is_collators_batch(arguments: Arguments) -> bool:
    positions = arguments.get("position_ids")
    mask = arguments.get("attention_mask")
    return (
        isinstance(positions, torch.Tensor)
        and positions.ndim >= 2
        and positions.shape[-2:] == arguments["input_ids"].shape
        and arguments.get("use_cache") is False
        and (mask is None or isinstance(mask, dict) or is_square_mask(mask))
    )


def _differs_from_next(ids: torch.Tensor) -> torch.Tensor:
    """[B, L - 1]. This tells chats from padding, which repeats one id."""
    return ids[:, :-1] != ids[:, 1:]


def _later_chat_starts(batch: Arguments) -> tuple[torch.Tensor, torch.Tensor]:
    """The row and the column of each chat that follows another."""
    positions = batch["position_ids"]
    if positions.ndim == 3:
        positions = positions[0]
    starts = (positions[:, :-1] == 0) & _differs_from_next(batch["input_ids"])
    starts[:, :1] = False
    rows, columns = starts.cpu().nonzero(as_tuple=True)
    return rows, columns


def _tells_tokens_apart(mask: Any) -> bool:
    """In transformers 5.0, MPT turns a square mask into one that hides everything."""
    return is_square_mask(mask) and bool(mask.min() != mask.max())


def _chunks_follow_the_row(mask: Any, traits: ModelTraits, batch: Arguments) -> bool:
    """Whether attention's chunks count from the start of the row, and not of each chat, as in transformers 5.0."""
    size = traits.chunk_size
    positions = batch["position_ids"]
    if size is None or positions.ndim != 2 or not is_square_mask(mask) or mask.shape[-1] <= size:
        return False
    columns = torch.arange(size, mask.shape[-1], size, device=mask.device)
    is_cut = ~attended(mask[:, 0, columns, columns - 1])
    return bool((is_cut & (positions[:, columns] % size != 0)).any())


def _lets_through(mask: Any, rows: torch.Tensor, columns: torch.Tensor) -> bool:
    """Whether a layer's mask lets any of these tokens see the one before it."""
    if mask is None:
        return True
    if not is_square_mask(mask) or mask.shape[-1] <= columns.max():
        return False
    rows = rows.clamp(max=len(mask) - 1)  # all rows may share one mask
    return bool(attended(mask[rows, 0, columns, columns - 1]).any())
