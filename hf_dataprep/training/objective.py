"""What `train` minimises. It comes from the logits, since a model's own loss cannot be relied on.

Some models do not shift their labels, and so learn to copy. Others average over each forward pass, so that a token's
weight depends on how a batch is divided.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any, TypedDict

import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_dataprep.packing.sequences import NOT_LEARNED
from hf_dataprep.trainset.collating.collator import ModelInputs

logger = logging.getLogger(__name__)

_BALANCE_SETTINGS = ("router_aux_loss_coef", "aux_loss_coef")


class LossCheck(TypedDict):
    """Both losses on one short text, in nats a token."""

    own: float | None  # None if the model gives none
    used: float


@dataclass(frozen=True)
class Objective:
    """The mean next-token loss over an update's learned tokens, and the balancing loss of a model's experts."""

    balance_weight: float  # 0 unless the model's config turns that loss on
    check: LossCheck

    @classmethod
    def of(cls, model: PreTrainedModel, batch: ModelInputs, name: str) -> "Objective":
        """It compares the model's own loss with this one, once. The model is in float32."""
        with torch.no_grad():
            outputs = model(**{key: value for key, value in batch.items() if key != "labels"})
        used = float(next_token_nats(outputs.logits, batch["labels"])) / count_learned(batch["labels"])
        balance = getattr(outputs, "aux_loss", None)
        balance_weight = _balance_weight(model) if isinstance(balance, Tensor) else 0.0
        if isinstance(balance, Tensor):
            used += balance_weight * float(balance)

        own = _own_loss(model, batch)
        if own is not None and not math.isclose(own, used, rel_tol=1e-5):
            logger.warning(
                f"The own loss of {name} is not the next-token loss: {own:.4f} against {used:.4f} on a short text. "
                "It is trained with the next-token loss, which a plain Trainer would not do."
            )
        return cls(balance_weight, LossCheck(own=own, used=used))

    def __call__(self, outputs: Any, labels: Tensor, num_items_in_batch: int) -> Tensor:
        """One forward pass's part of an update that learns `num_items_in_batch` tokens, as `Trainer` asks for it."""
        total = next_token_nats(outputs.logits, labels)
        if self.balance_weight:
            balance = outputs.aux_loss - outputs.aux_loss.detach()  # it adds its gradient, and nothing to the figure
            total = total + self.balance_weight * count_learned(labels) * balance.to(total.device)
        return total / max(num_items_in_batch, 1)


def next_token_nats(logits: Tensor, labels: Tensor) -> Tensor:
    """Summed over the learned tokens. The labels are shifted, as shifting the logits would copy them."""
    targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=NOT_LEARNED).to(logits.device)
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), targets.flatten(), ignore_index=NOT_LEARNED, reduction="sum"
    )


def count_learned(labels: Tensor) -> int:
    return int((labels[:, 1:] != NOT_LEARNED).sum())


@torch.no_grad()
def _own_loss(model: PreTrainedModel, batch: ModelInputs) -> float | None:
    try:
        return float(model(**batch).loss)
    except Exception:  # it may need a picture, and training does without it
        return None


def _balance_weight(model: PreTrainedModel) -> float:
    owners = (model, model.config.get_text_config())
    weights = (getattr(owner, setting, None) for owner in owners for setting in _BALANCE_SETTINGS)
    return float(next((weight for weight in weights if weight is not None), 0))
