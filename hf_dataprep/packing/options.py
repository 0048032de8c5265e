"""How sequences are put into packs."""

from dataclasses import dataclass
from typing import Annotated, Literal

from hf_dataprep.options import Option, Options
from hf_dataprep.options.common import Seed

PACKING = "Packing"

Strategy = Literal["best_fit", "in_order", "concatenate"]
Kind = Literal["documents", "chats", "completions"]  # what an input's rows are


@dataclass(frozen=True, kw_only=True)
class BatchPackingOptions(Options):
    """The options that make sense within one batch of `.map`."""

    strategy: Annotated[
        Strategy, Option("Fill the packs, keep the order, or join all and cut it into full packs.", topic=PACKING)
    ] = "best_fit"
    group_by: Annotated[
        str | None, Option("Keep this column's values in separate packs.", metavar="NAME", topic=PACKING)
    ] = None
    shuffle: Annotated[bool | None, Option("Shuffle the packs. It is on for best_fit.", topic=PACKING)] = None
    seed: Seed = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shuffle is None:
            object.__setattr__(self, "shuffle", self.strategy == "best_fit")


@dataclass(frozen=True, kw_only=True)
class PackingOptions(BatchPackingOptions):
    """The options for a whole corpus."""

    window: Annotated[int | None, Option("Find the best fit among N rows at a time.", least=1, topic=PACKING)] = None
    skip_packs: Annotated[
        int, Option("Leave out the first N packs, to resume a training run.", least=0, topic=PACKING)
    ] = 0
