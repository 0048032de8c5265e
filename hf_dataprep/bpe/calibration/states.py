"""What one forward pass leaves behind. With it held, the loss is a convex function of the new output rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from transformers import PreTrainedModel

from hf_dataprep.bpe.calibration.figures import CannotCalibrate
from hf_dataprep.engine.progress import Progress
from hf_dataprep.scoring.losses import Ids, forward_passes, log_normalizers


@dataclass
class States:
    """Each tensor has a row for each position in some text."""

    hidden: Tensor  # what the head is given, times any factor that the model puts on its logits
    old_mass: Tensor  # the log of the summed exponentials of the old tokens' logits
    old_loss: Tensor  # for choosing the target among the old tokens; 0 where it is a new one
    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, positions: Tensor) -> "States":
        return States(*(getattr(self, field.name)[positions] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["States"]) -> "States":
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def logit_cap(model: PreTrainedModel) -> float | None:
    """Gemma 2 and its kin squash logits into this range."""
    return getattr(model.config.get_text_config(), "final_logit_softcapping", None)


def collect_states(model: PreTrainedModel, windows: Sequence[Ids], new_ids: range, progress: Progress) -> States:
    head = model.get_output_embeddings()
    given: list[Tensor] = []
    hook = head.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0]))
    parts = []
    try:
        for batch in forward_passes(model, windows):
            if len(given) != 1 or given[0].shape[:-1] != batch.inputs.shape:
                raise CannotCalibrate(
                    f"A {type(model).__name__} uses its head in a way that calibration cannot follow."
                )
            hidden = given.pop().to(batch.logits.device)[batch.is_real].float()
            if logit_cap(model) is None:
                hidden *= _logit_factor(head, hidden, batch.logits[..., : new_ids.start], batch.is_real)
            batch.logits[..., new_ids.start : new_ids.stop] = -math.inf
            old_mass = log_normalizers(batch.logits)[batch.is_real]
            target_logits = batch.logits.gather(-1, batch.targets[..., None])[..., 0][batch.is_real]
            old_loss = torch.where(target_logits.isinf(), 0, old_mass - target_logits)
            parts.append(States(hidden, old_mass, old_loss, batch.inputs[batch.is_real], batch.targets[batch.is_real]))
            progress.update(len(hidden))
    finally:
        hook.remove()
    return States.joined(parts)


@torch.no_grad()
def _logit_factor(head: torch.nn.Linear, hidden: Tensor, logits: Tensor, is_real: Tensor) -> float:
    """Cohere, Granite and others scale the head's output, each by a setting of its own name. So it is measured."""
    some = slice(0, min(logits.shape[-1], 256))
    plain = hidden @ head.weight[some].to(hidden).T
    if getattr(head, "bias", None) is not None:
        plain += head.bias[some].to(hidden)
    final = logits[..., some][is_real].float()
    return float((plain * final).sum() / plain.square().sum().clamp_min(1e-30))
