"""The options of `fit_dsir` and `select`."""

import math
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, Union

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.core.options import READING, Option, as_column_list
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.options import DataArgument, TextOptions
from hf_dataprep.remote.dsir_settings import MODEL_TYPE, PRESETS, Preset, Settings

if TYPE_CHECKING:
    from hf_dataprep.remote.modeling_dsir import DSIRConfig, DSIRModel
    from hf_dataprep.selection.counts import FittedResult

AMOUNT = "How much to pick"
TARGETS = "Targets"
WEIGHTS = "Weights"

# A model, the result of `fit_dsir` or `select`, a folder or a Hub id. The quoted names cost no import.
ModelLike: TypeAlias = Union["DSIRModel", "FittedResult", str, os.PathLike[str]]
ConfigLike: TypeAlias = Union["DSIRConfig", Settings, Preset, None]

_TARGET = Option("Text to resemble: one source, or several.", role="data", topic=TARGETS)
Seed = Annotated[int, Option("The same seed gives the same result.", least=0, most=2**64 - 1)]


@dataclass(frozen=True, kw_only=True)
class CountingOptions(TextOptions):
    """What both jobs need to count a target and a raw corpus."""

    config: Annotated[ConfigLike, Option('A `DSIRConfig`, "default" or "reference".', is_python_only=True)] = None
    separate_targets: Annotated[
        bool, Option("Keep the targets apart, each to pick its own share. Otherwise they are pooled.", topic=TARGETS)
    ] = False
    target_text_columns: Annotated[
        str | Sequence[str] | None,
        Option("The target's column, if it differs.", flags=("--target-text-column",), metavar="NAME", topic=READING),
    ] = None
    max_raw_words: Annotated[
        int | None, Option("Fit the raw corpus on an even sample of at most this many words.", least=1, topic=WEIGHTS)
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "target_text_columns", as_column_list(self.target_text_columns))

    def model_settings(self) -> Settings:
        """The settings that `config` stands for."""
        config = self.config or "default"
        if isinstance(config, Settings):
            return config
        if isinstance(config, str) and config in PRESETS:
            return PRESETS[config]
        if getattr(config, "model_type", None) == MODEL_TYPE:
            return Settings.from_config(vars(config))
        raise DataprepError(f"`config` must be a DSIRConfig, 'default' or 'reference'; got {config!r:.80}.")

    def for_report(self, settings: Settings) -> dict[str, object]:
        """The options that a report records, with the model's settings in place of `config`."""
        options = self.settings()
        del options["config"]
        return options | vars(settings)


@dataclass(frozen=True)
class FitOptions(CountingOptions):
    target: Annotated[Data, _TARGET]
    raw: Annotated[Data | None, Option("The corpus to select from later.", role="data")] = None
    _: KW_ONLY
    seed: Seed = 0


@dataclass(frozen=True)
class SelectOptions(CountingOptions):
    raw: DataArgument
    target: Annotated[Data | None, _TARGET] = None
    count: Annotated[
        int | None,
        Option(
            "Pick this many rows. With no amount, those more like the target than the corpus.", least=1, topic=AMOUNT
        ),
    ] = None
    seed: Seed = 0
    _: KW_ONLY
    fraction: Annotated[float | None, Option("Pick this share of the rows.", above=0, most=1, topic=AMOUNT)] = None
    max_words: Annotated[int | None, Option("Pick up to this many words.", least=1, topic=AMOUNT)] = None
    min_weight: Annotated[
        float | None,
        Option("Pick every row of at least this weight, such as the lowest of an earlier run.", topic=AMOUNT),
    ] = None
    method: Annotated[Literal["sample", "top"], Option("Draw by weight, or keep the highest weights.")] = "sample"
    model: Annotated[
        ModelLike | None,
        Option("A fitted model, in place of a target. It is not changed.", role="artifact", topic=TARGETS),
    ] = None
    refit_raw: Annotated[bool, Option("Count the raw corpus, even if the model has raw counts.", topic=WEIGHTS)] = False
    proportions: Annotated[
        Sequence[float] | None,
        Option(
            "A share for each target, which keeps them apart. The default is their sizes.",
            flags=("--proportion",),
            topic=TARGETS,
        ),
    ] = None
    label_column: Annotated[
        str | None,
        Option(
            "The column that marks bad rows, which are never picked. Give '' for none.", metavar="NAME", topic=READING
        ),
    ] = AUTO

    @property
    def has_quota(self) -> bool:
        return any(amount is not None for amount in (self.count, self.fraction, self.max_words))

    def __post_init__(self) -> None:
        super().__post_init__()
        amounts = (self.count, self.fraction, self.max_words, self.min_weight)
        num_given = sum(amount is not None for amount in amounts)
        if num_given > 1:
            raise DataprepError("Give only one of `count`, `fraction`, `max_words` and `min_weight`.")
        if self.min_weight is not None and not math.isfinite(self.min_weight):
            raise DataprepError(f"`min_weight` must be a finite number; got {self.min_weight}.")
        if self.proportions is not None and not self.has_quota:
            raise DataprepError(
                "Only `count`, `fraction` and `max_words` have shares to set. "
                "Give one, or give `separate_targets=True`, not `proportions`."
            )

        if (self.target is None) == (self.model is None):
            raise DataprepError("Give either a `target`, or a `model`, which brings its own target.")
        if self.model is not None and self.config is not None:
            raise DataprepError("A `model` brings its own config, which cannot be changed. Give a `target` instead.")
        if self.proportions is not None:
            object.__setattr__(self, "separate_targets", True)
