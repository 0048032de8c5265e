"""What training minimises: the next-token loss, computed from the logits.

A model's own loss cannot be relied on. Some models do not shift their labels, and so learn to copy. Others average over
each forward pass, so that a token's weight depends on how a batch is divided.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import torch
from accelerate.utils import send_to_device
from torch import Tensor
from transformers import PreTrainedModel

from hf_dataprep.chat.messages import NOT_LEARNED
from hf_dataprep.core.workers import Progress
from hf_dataprep.model.losses import can_skip_logits, target_nats, with_targets
from hf_dataprep.model.options import is_main_process
from hf_dataprep.packing.batches import Pack
from hf_dataprep.packing.collator import ModelInputs, PackedCollator

logger = logging.getLogger(__name__)

_BALANCE_SETTINGS = ("router_aux_loss_coef", "aux_loss_coef")


class LossCheck(TypedDict):
    """Both losses on one short text, in nats a token."""

    own: float | None  # None if the model gives none
    used: float


@dataclass(frozen=True)
class Objective:
    """The mean next-token loss over an update's learned tokens, and the balancing loss of a model's experts."""

    collator: PackedCollator
    skips_logits: bool
    balance_weight: float  # 0 unless the model's config turns that loss on
    check: LossCheck

    @classmethod
    @torch.no_grad()
    def of(cls, model: PreTrainedModel, collator: PackedCollator, probe: Pack, name: str) -> "Objective":
        """It compares the model's own loss with this one, once."""
        batch = send_to_device(collator([probe]), model.device)
        inputs = with_targets(batch, skips_logits=False)
        targets = inputs.pop("labels")
        outputs = model(**inputs)
        used = float(target_nats(outputs.logits, targets)) / count_learned(targets)
        balance = getattr(outputs, "aux_loss", None)
        balance_weight = _balance_weight(model) if isinstance(balance, Tensor) else 0.0
        if isinstance(balance, Tensor):
            used += balance_weight * float(balance)

        own = _own_loss(model, batch)
        rounding = max(1e-5, torch.finfo(model.dtype).eps)
        if own is not None and not math.isclose(own, used, rel_tol=rounding) and is_main_process():
            logger.warning(
                f"The own loss of {name} is not the next-token loss: {own:.4f} against {used:.4f} on a short text. "
                "It is trained with the next-token loss, which a plain Trainer would not do."
            )
        return cls(collator, can_skip_logits(model), balance_weight, LossCheck(own=own, used=used))

    def batch(self, packs: Sequence[Pack]) -> ModelInputs:
        """Its `labels` are shifted already."""
        return with_targets(self.collator(packs), self.skips_logits)

    def __call__(self, outputs: Any, targets: Tensor, num_items_in_batch: int) -> Tensor:
        """One forward pass's part of an update that learns `num_items_in_batch` tokens, as `Trainer` asks for it."""
        total = target_nats(outputs.logits, targets)
        if self.balance_weight:
            balance = outputs.aux_loss - outputs.aux_loss.detach()  # it adds its gradient, and nothing to the figure
            total = total + self.balance_weight * count_learned(targets) * balance.to(total.device)
        return total / max(num_items_in_batch, 1)

    @torch.no_grad()
    def mean_loss(self, model: PreTrainedModel, packs: Sequence[Pack], progress: Progress) -> float | None:
        """In nats a learned token, if there are any."""
        nats = 0.0
        tokens = 0
        for pack in packs:
            inputs = send_to_device(self.batch([pack]), model.device)
            targets = inputs.pop("labels")
            nats += float(target_nats(model(**inputs).logits, targets))
            tokens += count_learned(targets)
            progress.update(1)
        return nats / tokens if tokens else None


def count_learned(targets: Tensor) -> int:
    return int((targets != NOT_LEARNED).sum())


def _own_loss(model: PreTrainedModel, batch: ModelInputs) -> float | None:
    try:
        return float(model(**batch).loss)
    except Exception:  # it may need a picture, and training does without it
        return None


def _balance_weight(model: PreTrainedModel) -> float:
    owners = (model, model.config.get_text_config())
    weights = (getattr(owner, setting, None) for owner in owners for setting in _BALANCE_SETTINGS)
    return float(next((weight for weight in weights if weight is not None), 0))
