"""The options of `train_model`."""

import os
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Union

from hf_dataprep.bpe.model_like import ModelLike
from hf_dataprep.errors import DataprepError
from hf_dataprep.options import Option, Options
from hf_dataprep.options.common import Seed

if TYPE_CHECKING:
    from hf_dataprep.trainset.job import Packed

Precision = Literal["auto", "float32", "bfloat16"]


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
        Precision, Option("Of the arithmetic. With auto it is bfloat16 where the hardware has that.")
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
