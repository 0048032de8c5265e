"""What a model's layers need for packed chats to stay apart, read from the model rather than from a list of names."""

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedModel

FULL = "full_attention"
SLIDING = "sliding_attention"
CHUNKED = "chunked_attention"
_RECURRENT_LAYERS = {"conv", "linear_attention", "mamba", "hybrid", "hybrid_sliding"}


@dataclass(frozen=True)
class ModelTraits:
    """The defaults are those of a plain transformer."""

    takes_positions: bool = True
    is_recurrent: bool = False  # some layers carry a state or a convolution along the row, which no mask stops
    has_mrope: bool = False  # its rotary positions have three axes: time, height and width
    layer_types: frozenset[str] = frozenset({FULL})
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
        return self.takes_positions and not self.is_recurrent and self.layer_types <= {FULL, SLIDING, CHUNKED}


def transformers_models_in(model: torch.nn.Module) -> list["PreTrainedModel"]:
    """The outermost comes first. `model` may be a wrapper, such as PEFT's."""
    from transformers import PreTrainedModel  # slow to import, and loaded already if there is a model

    modules = model.modules() if isinstance(model, torch.nn.Module) else []
    models = [module for module in modules if isinstance(module, PreTrainedModel)]
    if not models:
        raise DataprepError(f"`model` must be a transformers model; got {type(model).__name__}.")
    return models


def traits_of(model: torch.nn.Module) -> ModelTraits:
    models = transformers_models_in(model)
    config = models[0].config.get_text_config()

    # A config keeps any key of its file, but the model reads only those that its class declares.
    sliding_window = getattr(config, "sliding_window", None) if _declares(type(config), "sliding_window") else None
    layer_types = frozenset(getattr(config, "layer_types", None) or [SLIDING if sliding_window else FULL])
    is_stateful = any(getattr(module, "_is_stateful", False) for module in models)
    chunk_size = getattr(config, "attention_chunk_size", None) if CHUNKED in layer_types else None
    # Llama 4 scales its queries by their place in the row, and in transformers 5.0 counts its chunks from there too.
    unscaled_tokens = config.floor_scale - 1 if getattr(config, "attn_temperature_tuning", False) else None
    return ModelTraits(
        takes_positions="position_ids" in inspect.signature(models[0].forward).parameters,
        is_recurrent=not layer_types.isdisjoint(_RECURRENT_LAYERS) or (is_stateful and layer_types == {FULL}),
        has_mrope=_has_mrope(model, config),
        layer_types=layer_types,
        sliding_window=sliding_window if SLIDING in layer_types else None,
        chunk_size=chunk_size,
        longest_shared_row=min(filter(None, (chunk_size, unscaled_tokens)), default=None),
        reads_flash_bounds="flash" in str(config._attn_implementation) and models[0].is_backend_compatible(),
        max_positions=getattr(config, "max_position_embeddings", None),
    )


def _declares(config_class: type, name: str) -> bool:
    """As a field, or in transformers 5.0 as an argument."""
    return hasattr(config_class, name) or name in inspect.signature(config_class).parameters


def _has_mrope(model: torch.nn.Module, config: object) -> bool:
    """In transformers 5.0, only the config of some models says so."""
    rope = getattr(config, "rope_parameters", None) or {}
    return "mrope_section" in rope or any(hasattr(module, "mrope_section") for module in model.modules())
