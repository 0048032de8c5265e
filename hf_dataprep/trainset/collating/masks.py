"""Additive [B, 1, L, L] attention masks. transformers uses one as it is, in place of each layer's own window."""

import numpy as np
import torch
from numpy.typing import NDArray

from hf_dataprep.trainset.collating.model_traits import SLIDING, ModelTraits
from hf_dataprep.trainset.collating.rows import Ids, causal_mask, same_chat_mask

_BLOCKED_BELOW = -1000  # far under any bias that a model adds to its mask for near tokens


def additive_masks(positions: Ids, dtype: torch.dtype, traits: ModelTraits) -> torch.Tensor | dict[str, torch.Tensor]:
    """One mask, or one for each type of layer if their windows differ. No packed row is longer than a chunk."""
    if traits.sliding_window is None:
        return _additive(_may_attend(positions), dtype)
    masks = {kind: _additive(_may_attend_in(kind, positions, traits), dtype) for kind in sorted(traits.layer_types)}
    return masks if len(masks) > 1 else masks.popitem()[1]


def attended(mask: torch.Tensor) -> torch.Tensor:
    """Where a boolean or additive mask lets a token attend."""
    return mask if mask.dtype == torch.bool else mask > _BLOCKED_BELOW


def is_square_mask(mask: object) -> bool:
    return isinstance(mask, torch.Tensor) and mask.ndim == 4 and mask.shape[-1] == mask.shape[-2]


def _may_attend(positions: Ids) -> NDArray[np.bool_]:
    return causal_mask(positions.shape[1]) & same_chat_mask(positions == 0)


def _may_attend_in(layer_type: str, positions: Ids, traits: ModelTraits) -> NDArray[np.bool_]:
    may_attend = _may_attend(positions)
    if layer_type == SLIDING and traits.sliding_window:
        may_attend &= ~np.tri(positions.shape[1], k=-traits.sliding_window, dtype=bool)
    return may_attend


def _additive(may_attend: NDArray[np.bool_], dtype: torch.dtype) -> torch.Tensor:
    """Zero where a token may attend, and the lowest number elsewhere."""
    is_blocked = torch.from_numpy(~may_attend)[:, None]
    return torch.zeros(is_blocked.shape, dtype=dtype).masked_fill_(is_blocked, torch.finfo(dtype).min)
