"""The options of `inspect`. Importing this loads nothing slow."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Union

from hf_dataprep.core.options import OnError, Option, Options, Seed, TextColumns
from hf_dataprep.io.source import Data
from hf_dataprep.tokenizer.options import TokenizerLike

if TYPE_CHECKING:
    from hf_dataprep.pipeline.results import Result


@dataclass(frozen=True)
class InspectOptions(Options):
    data: Annotated[
        Union[Data, "Result"],
        Option("Files, globs, folders, URLs or Hub datasets, or a job's folder.", role="data", is_argument=True),
    ]
    tokenizer: Annotated[
        TokenizerLike | None, Option("Count tokens with this one, and spell out packs.", role="artifact")
    ] = None
    _: KW_ONLY
    made_from: Annotated[
        Data | None,
        Option("Where a saved folder's inputs are now, to show the text of its removed rows.", role="data"),
    ] = None
    text_columns: TextColumns = None
    on_error: OnError = "skip"
    seed: Seed = 0
