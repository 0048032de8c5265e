"""The options of `dedup`. Importing this loads nothing slow."""

from dataclasses import dataclass
from typing import Annotated

from hf_dataprep.io.sources.source import Data
from hf_dataprep.jobs.options import DataArgument, TextOptions
from hf_dataprep.options import Option

Threshold = Annotated[
    float,
    Option(
        "Rows are near-duplicates from this Jaccard similarity of their word 5-grams.",
        least=0.1,
        most=1,
        metavar="SHARE",
    ),
]


@dataclass(frozen=True)
class DedupOptions(TextOptions):
    data: DataArgument
    threshold: Threshold = 0.8
    against: Annotated[
        Data | None,
        Option("Remove the rows that repeat a row of this set, and no others.", role="data"),
    ] = None
