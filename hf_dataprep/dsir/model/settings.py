"""Every constant that a weight depends on. `DSIRConfig` is this, as a transformers class."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from .errors import DataprepError
from .splitters import SPLITTERS

MODEL_TYPE = "dsir"
FORMAT_VERSION = 1
_CHOICES = {
    "splitter": SPLITTERS,
    "smoothing": ("witten_bell", "epsilon"),
    "weighting": ("scaled_mean", "mean", "sum"),
}
_RANGES = {"n": (1, 8), "num_buckets": (1, 2**24), "min_words": (1, 2**31)}


@dataclass(frozen=True, kw_only=True)
class Settings:
    n: int = 2
    num_buckets: int = 2**18
    splitter: str = "default"
    smoothing: str = "witten_bell"
    epsilon: float = 1e-8
    weighting: str = "scaled_mean"
    scale_ngrams: float = 256.0
    shrink_ngrams: float = 32.0
    min_words: int = 1

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if name in _CHOICES:
                is_valid, wanted = value in _CHOICES[name], f"one of {', '.join(_CHOICES[name])}"
            elif name in _RANGES:
                least, most = _RANGES[name]
                is_valid = type(value) is int and least <= value <= most
                wanted = f"a whole number from {least} to {most:,}"
            else:
                is_valid = isinstance(value, int | float) and 0 < value < math.inf
                wanted = "a number above zero"
            if not is_valid:
                raise DataprepError(f"{name} must be {wanted}; got {value!r}.")

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> "Settings":
        """The settings among a config's values."""
        if (version := values.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise DataprepError(f"This DSIR model has format {version}; we read {FORMAT_VERSION}. Upgrade hf_dataprep.")
        return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})


PRESETS = {
    "default": Settings(),
    "reference": Settings(
        num_buckets=10_000, splitter="wordpunct", smoothing="epsilon", weighting="sum", min_words=100
    ),
}
