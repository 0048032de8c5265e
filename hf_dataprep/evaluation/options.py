"""The options of `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from hf_dataprep.bpe.model_like import ModelLike
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.source import Data
from hf_dataprep.io.storage.location import Location
from hf_dataprep.jobs.options import TextOptions, named_locations
from hf_dataprep.options import Option
from hf_dataprep.options.common import Device, Seed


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
