"""The options of `train_model` and `evaluate`. Importing this loads nothing slow."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, Union

from hf_dataprep.chat.choices import AUTO
from hf_dataprep.core.options import RUNNING, Device, Option, Options, Seed
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.source import Data
from hf_dataprep.packing.options import CHATS
from hf_dataprep.pipeline.options import TextOptions, named_locations
from hf_dataprep.tokenizer.options import TokenizerLike, TokenizerResult

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from hf_dataprep.packing.job import Packed

Weights: TypeAlias = Union[str, os.PathLike[str], "PreTrainedModel"]
# A folder or a Hub id, a job's result that holds a model, or a model with its tokenizer.
ModelLike: TypeAlias = str | os.PathLike[str] | TokenizerResult | tuple[Weights, TokenizerLike]

WORK_FOLDER = ".hf-dataprep-work"

_MPI_RANKS = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK")


def is_main_process() -> bool:
    """False in all but one of the processes that `accelerate launch` starts. It reads what accelerate reads."""
    names = ("RANK", *_MPI_RANKS) if "LOCAL_RANK" in os.environ else _MPI_RANKS
    return all(os.environ.get(name, "0") == "0" for name in names)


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
    lora: Annotated[
        int | None,
        Option("Train adapters of this rank, and new tokens' rows. They are then merged.", least=1, metavar="RANK"),
    ] = None
    batch_size: Annotated[int, Option("Packs in one forward pass of each process.", least=1)] = 8
    accumulate: Annotated[int, Option("Forward passes in one update.", least=1)] = 1
    learning_rate: Annotated[float, Option("AdamW's highest rate. It then falls evenly to zero.", above=0)] = 1e-4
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
    checkpoint_minutes: Annotated[
        float,
        Option(
            "The least time between checkpoints. They also lie at least 1% of the run apart.",
            role="runtime",
            least=0,
            topic=RUNNING,
        ),
    ] = 5
    work_dir: Annotated[
        str | os.PathLike[str] | None,
        Option(
            f"For checkpoints, which then stay until you delete them. By default they are in {WORK_FOLDER} for as long "
            "as the run is unfinished.",
            role="runtime",
            is_python_only=True,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None and self.epochs is not None:
            raise DataprepError("Give `steps` or `epochs`, not both.")
        if "://" in str(self.work_dir):
            raise DataprepError("Training keeps its checkpoints in a local folder. Give `work_dir` a path.")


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
        Option(
            "Text or chats that the models have not seen. Each source is measured apart.",
            role="data",
            flags=("--text",),
        ),
    ]
    _: KW_ONLY
    max_bytes: Annotated[int, Option("Measure a random sample of this size from each text.", least=16)] = 200_000
    window_bytes: Annotated[int, Option("The most text that a model sees at once.", least=16)] = 1000
    generate: Annotated[
        int, Option("Also let each model write N answers of each source, and judge them.", least=0, topic=CHATS)
    ] = 0
    spare_tokens: Annotated[
        int,
        Option("How much longer than the chat's own an answer may grow. Raise it for reasoning.", least=0, topic=CHATS),
    ] = 128
    max_length: Annotated[
        int | None,
        Option("The most tokens of a chat to read. By default, what every model takes.", least=2, topic=CHATS),
    ] = None
    chat_template: Annotated[
        PathOrUrl | None,
        Option(
            "A Jinja template, or its file, in place of each model's own. With tools, those gain tool use.",
            role="artifact",
            metavar="FILE|tools",
            topic=CHATS,
        ),
    ] = None
    messages_column: Annotated[str | None, Option("The column of messages.", metavar="NAME", topic=CHATS)] = None
    label_column: Annotated[
        str | None,
        Option("The column that marks bad answers, which are left out. Give '' for none.", metavar="NAME", topic=CHATS),
    ] = AUTO
    precision: Annotated[
        Literal["float32", "bfloat16"], Option("Every model runs in this dtype, unless it is quantised.")
    ] = "float32"
    seed: Seed = 0
    device: Device = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_bytes < self.window_bytes:
            raise DataprepError(f"`max_bytes` must be at least `window_bytes`, which is {self.window_bytes:,}.")

    def named_locations(self) -> list[Location]:
        """Models and texts may stand in dicts, and a model in a pair."""
        items: list[object] = [self.chat_template]
        for given in (self.models, self.texts):
            if isinstance(given, Mapping):
                items += given.values()
            else:
                items += given if isinstance(given, list | tuple) else [given]
        return named_locations(items)
