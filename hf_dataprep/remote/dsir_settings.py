"""The settings of a DSIR model. The command line shows them, so this file imports nothing slow, not even NumPy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args

from .errors import DataprepError

MODEL_TYPE = "dsir"
FORMAT_VERSION = 1
AUTO_MAP = {"AutoConfig": "modeling_dsir.DSIRConfig", "AutoModel": "modeling_dsir.DSIRModel"}

Splitter = Literal["default", "wordpunct", "word_tokenize"]
Smoothing = Literal["witten_bell", "epsilon"]
Weighting = Literal["scaled_mean", "mean", "sum"]
Preset = Literal["default", "reference"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every constant that a weight depends on. `DSIRConfig` explains each field."""

    n: int = 2
    num_buckets: int = 2**18
    splitter: Splitter = "default"
    smoothing: Smoothing = "witten_bell"
    epsilon: float = 1e-8
    weighting: Weighting = "scaled_mean"
    scale_ngrams: float = 256.0
    shrink_ngrams: float = 32.0
    min_words: int = 1

    def __post_init__(self) -> None:
        _check_whole("n", self.n, most=8)
        _check_whole("num_buckets", self.num_buckets, most=2**24)
        _check_choice("splitter", self.splitter, get_args(Splitter))
        _check_choice("smoothing", self.smoothing, get_args(Smoothing))
        _check_positive("epsilon", self.epsilon)
        _check_choice("weighting", self.weighting, get_args(Weighting))
        _check_positive("scale_ngrams", self.scale_ngrams)
        _check_positive("shrink_ngrams", self.shrink_ngrams)
        _check_whole("min_words", self.min_words, most=2**31)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Take the settings from among a config's values. One that is missing gets its default."""
        version = config.get("format_version", FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise DataprepError(f"This DSIR model has format {version}; we read {FORMAT_VERSION}. Upgrade hf_dataprep.")
        return cls(**{field.name: config[field.name] for field in fields(cls) if field.name in config})


def _check_whole(name: str, value: object, most: int) -> None:
    if type(value) is not int or not 1 <= value <= most:
        raise DataprepError(f"`{name}` must be a whole number from 1 to {most:,}; got {value!r}.")


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise DataprepError(f"`{name}` must be one of {', '.join(choices)}; got {value!r}.")


def _check_positive(name: str, value: object) -> None:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise DataprepError(f"`{name}` must be a number above zero; got {value!r}.")


PRESETS: dict[str, Settings] = {
    "default": Settings(),
    "reference": Settings(
        num_buckets=10_000,
        splitter="wordpunct",
        smoothing="epsilon",
        weighting="sum",
        min_words=100,
    ),
}
