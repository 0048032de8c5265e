"""The options of `split`. Importing this loads nothing slow."""

from dataclasses import dataclass
from typing import Annotated

from hf_dataprep.core.options import Option, Seed
from hf_dataprep.pipeline.options import DataArgument, TextOptions


@dataclass(frozen=True)
class SplitOptions(TextOptions):
    data: DataArgument
    test_share: Annotated[float, Option("The share of the rows to hold out.", above=0, below=1, metavar="SHARE")] = 0.1
    by: Annotated[
        str | None,
        Option(
            "Also keep together the rows with one value here: a column, a path such as meta.task, or source.",
            metavar="NAME",
        ),
    ] = None
    seed: Seed = 0
