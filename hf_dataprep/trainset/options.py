"""The options that `pack`, the builder and the `.map` functions share."""

from dataclasses import dataclass
from typing import Annotated

from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.options import MAX_LENGTH, ChatOptions
from hf_dataprep.io.source import Source
from hf_dataprep.io.storage.location import PathOrUrl
from hf_dataprep.options import Option
from hf_dataprep.options.common import OnError
from hf_dataprep.packing.options import PACKING, PackingOptions

DEFAULT_MAX_LENGTH = 4096

Tokenizer = Annotated[
    TokenizerLike, Option("A tokenizer's folder, Hub id or file.", role="artifact", metavar="TOKENIZER")
]
MaxLength = Annotated[int, Option("The most tokens in a pack.", least=2, most=MAX_LENGTH)]


@dataclass(frozen=True, kw_only=True)
class CorpusPackingOptions(PackingOptions, ChatOptions):
    """For packing a whole corpus, as `pack` and the builder do."""

    mix: Annotated[
        PathOrUrl | Source | None,
        Option("A YAML file of sources and their ratios.", role="file", metavar="FILE", topic=PACKING),
    ] = None
    on_error: OnError = "raise"
