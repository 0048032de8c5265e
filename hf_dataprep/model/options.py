"""The options of `train_model` and `evaluate`. Importing this loads nothing slow."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, Union

from hf_dataprep.core.options import Device, Option, Options, Seed
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.options import TextOptions, named_locations
from hf_dataprep.tokenizer.options import TokenizerLike, TokenizerResult

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from hf_dataprep.packing.job import Packed

Weights: TypeAlias = Union[str, os.PathLike[str], "PreTrainedModel"]
# A folder or a Hub id, a job's result that holds a model, or a model with its tokenizer.
ModelLike: TypeAlias = str | os.PathLike[str] | TokenizerResult | tuple[Weights, TokenizerLike]


@dataclass(frozen=True)
class TrainModelOptions(Options):
    packs: Annotated[
        Union[str, os.PathLike[str], "Packed"],
        Option("What `pack` made: its folder, or its Hub id.", role="artifact", is_argument=True, metavar="PACKS"),
    ]
    model: Annotated[ModelLike, Option("The causal model to start from, with its tokenizer.", role="artifact")]
    _: KW_ONLY
    steps: Annotated[int | None, Option("Stop after N updates.", least=1)] = None
    epochs: Annotated[float | None, Option("Or go through the packs this often. The default is once.", above=0)] = None
    batch_size: Annotated[int, Option("Packs in one forward pass.", least=1)] = 8
    accumulate: Annotated[int, Option("Forward passes in one update.", least=1)] = 1
    learning_rate: Annotated[float, Option("AdamW's highest rate. It then falls to zero.", above=0)] = 1e-4
    warmup_share: Annotated[float, Option("The share of the updates in which the rate rises.", least=0, below=1)] = 0.05
    precision: Annotated[
        Literal["auto", "float32", "bfloat16"],
        Option("Of the arithmetic. With auto it is bfloat16 where the hardware has that."),
    ] = "auto"
    validation_packs: Annotated[
        int, Option("Measure the loss on at most N validation packs, before and after.", least=0)
    ] = 64
    check_tokenizer: Annotated[
        bool, Option("Refuse packs that another tokenizer made. If off, each id must still be the same token.")
    ] = True
    seed: Seed = 0
    device: Annotated[Literal["auto", "cpu"], Option("With auto it is a GPU if there is one.", role="runtime")] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.epochs is not None:
            raise DataprepError("Give `steps` or `epochs`, not both.")


@dataclass(frozen=True)
class EvaluateOptions(TextOptions):
    models: Annotated[
        ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike],
        Option(
            "Causal models, as folders or Hub ids. The others are compared with the first.",
            role="artifact",
            is_argument=True,
            is_repeated=True,
            metavar="MODEL",
        ),
    ]
    texts: Annotated[
        Data | Mapping[str, Data],
        Option("Text that the models have not seen. Each source is measured apart.", role="data", flags=("--text",)),
    ]
    _: KW_ONLY
    max_bytes: Annotated[int, Option("Measure a random sample of this size from each text.", least=16)] = 200_000
    window_bytes: Annotated[int, Option("The most text that a model sees at once.", least=16)] = 1000
    precision: Annotated[
        Literal["float32", "bfloat16"], Option("Every model runs in this dtype, whatever it is stored in.")
    ] = "float32"
    seed: Seed = 0
    device: Device = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_bytes < self.window_bytes:
            raise DataprepError(f"`max_bytes` must be at least `window_bytes`, which is {self.window_bytes:,}.")

    def named_locations(self) -> list[Location]:
        """Models and texts may stand in dicts, and a model in a pair."""
        items: list[object] = []
        for given in (self.models, self.texts):
            if isinstance(given, Mapping):
                items += given.values()
            else:
                items += given if isinstance(given, list | tuple) else [given]
        return named_locations(items)
