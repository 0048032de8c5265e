"""The options of `hf-dataprep run`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from hf_dataprep.io.storage.location import PathOrUrl
from hf_dataprep.options import Option, Options


@dataclass(frozen=True)
class RunOptions(Options):
    recipe: Annotated[
        PathOrUrl,
        Option("Steps, each a command and its options.", role="file", is_argument=True, metavar="RECIPE.yaml"),
    ]
    _: KW_ONLY
    check: Annotated[bool, Option("Only check the recipe.")] = False
    force: Annotated[bool, Option("Run unchanged steps too.")] = False
    overwrite: Annotated[bool, Option("Replace output that the recipe did not write.")] = False
    encoding: Annotated[str | None, Option("For a recipe that is not Unicode, such as cp1252.", metavar="NAME")] = None
