"""The options of `prune_vocab`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Union

from hf_dataprep.bpe.extend.options import Pattern, SpecialTokens
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.io.sources.source import Data
from hf_dataprep.jobs.options import TextOptions
from hf_dataprep.options import Option

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_KEEPING = "What to keep"
_MEASURING = "Measuring"


@dataclass(frozen=True)
class PruneOptions(TextOptions):
    base: Annotated[
        TokenizerLike,
        Option("The tokenizer to shrink: its folder, file or Hub id.", role="artifact", is_argument=True),
    ]
    corpus: Annotated[Data, Option("Text like all that the model will read and write.", role="data", topic=_KEEPING)]
    vocab_size: Annotated[int, Option("How many tokens to keep, special ones included.", least=1, topic=_KEEPING)]
    _: KW_ONLY
    keep_ids: Annotated[
        Sequence[int] | None,
        Option("An id of the base to keep, however rare.", least=0, flags=("--keep-id",), topic=_KEEPING),
    ] = None
    pattern: Pattern = None
    special_tokens: SpecialTokens = None
    held_out: Annotated[
        Data | None, Option("Text to measure the cost on, in place of the corpus.", role="data", topic=_MEASURING)
    ] = None
    control: Annotated[
        Data | None,
        Option("Other text to measure it on. The default is English and code.", role="data", topic=_MEASURING),
    ] = None
    resize_model: Annotated[
        Union[bool, str, os.PathLike[str], "PreTrainedModel", None],
        Option(
            "Shrink the base's model, and save it too. Name it only if it is kept apart from the base.",
            role="artifact",
            metavar="DIR|ID",
        ),
    ] = None
