"""What a model's layers need for packed chats to stay apart, read from the model rather than from a list of names."""

import inspect
from dataclasses import dataclass

import torch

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
    attention: str | None = None  # such as "sdpa"
    max_positions: int | None = None

    @property
    def window(self) -> int | None:
        """The most tokens that a token sees in the narrowest layer, if there is a limit."""
        return min(filter(None, (self.sliding_window, self.chunk_size)), default=None)


def traits_of(model: torch.nn.Module) -> ModelTraits | None:
    """Those of a transformers model, which may be wrapped, or None if there is none in `model`."""
    from transformers import PreTrainedModel  # slow to import, and loaded already if there is a model

    models = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    if not models:
        return None
    config = models[0].config.get_text_config()

    # A config keeps any key of its file, but the model reads only those that its class declares.
    sliding_window = getattr(config, "sliding_window", None) if _declares(type(config), "sliding_window") else None
    layer_types = frozenset(getattr(config, "layer_types", None) or [SLIDING if sliding_window else FULL])
    is_stateful = any(getattr(module, "_is_stateful", False) for module in models)
    return ModelTraits(
        takes_positions=any("position_ids" in inspect.signature(module.forward).parameters for module in models),
        is_recurrent=not layer_types.isdisjoint(_RECURRENT_LAYERS) or (is_stateful and layer_types == {FULL}),
        has_mrope=_has_mrope(model, config),
        layer_types=layer_types,
        sliding_window=sliding_window if SLIDING in layer_types else None,
        chunk_size=getattr(config, "attention_chunk_size", None) if CHUNKED in layer_types else None,
        attention=config._attn_implementation,
        max_positions=getattr(config, "max_position_embeddings", None),
    )


def _declares(config_class: type, name: str) -> bool:
    """As a field, or in transformers 5.0 as an argument."""
    return hasattr(config_class, name) or name in inspect.signature(config_class).parameters


def _has_mrope(model: torch.nn.Module, config: object) -> bool:
    """In transformers 5.0, only the config of some models says so."""
    rope = getattr(config, "rope_parameters", None) or {}
    return "mrope_section" in rope or any(hasattr(module, "mrope_section") for module in model.modules())
