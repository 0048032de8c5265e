"""The options of `pack`, and what the builder and the `.map` functions share with it. It loads nothing slow."""

from dataclasses import dataclass
from typing import Annotated

from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.options import MAX_LENGTH, ChatOptions
from hf_dataprep.io.sources.source import Data, Source
from hf_dataprep.io.storage.location import PathOrUrl
from hf_dataprep.jobs.options import JobOptions
from hf_dataprep.options import Option
from hf_dataprep.options.common import READING, OnError, TextColumns
from hf_dataprep.packing.options import PACKING, Kind, PackingOptions

DEFAULT_MAX_LENGTH = 4096

Tokenizer = Annotated[TokenizerLike, Option("A tokenizer's folder, Hub id or file.", role="artifact")]
MaxLength = Annotated[int, Option("The most tokens in a pack.", least=2, most=MAX_LENGTH)]


@dataclass(frozen=True, kw_only=True)
class RowOptions(ChatOptions):
    """For rows of any kind."""

    kind: Annotated[
        Kind | None, Option("What the rows are. By default each input's first row tells.", topic=READING)
    ] = None
    text_columns: TextColumns = None

    @property
    def stated_kind(self) -> Kind | None:
        """Naming a column says which kind it is a column of."""
        if self.kind is None and self.text_columns:
            return "documents"
        if self.kind is None and self.messages_column:
            return "chats"
        return self.kind


@dataclass(frozen=True, kw_only=True)
class CorpusPackingOptions(PackingOptions, RowOptions):
    """For packing a whole corpus, as `pack` and the builder do."""

    mix: Annotated[
        PathOrUrl | Source | None,
        Option("A YAML file of sources, with their shares of tokens or ratios of rows.", role="file", topic=PACKING),
    ] = None
    validation_share: Annotated[
        float, Option("Set this share of the tokens aside, as a validation split.", least=0, below=1, topic=PACKING)
    ] = 0.0
    on_error: OnError = "raise"


@dataclass(frozen=True)
class PackOptions(JobOptions, CorpusPackingOptions):
    chats: Annotated[
        Data | None, Option("Files, datasets or rows. With `mix`, it may be None.", role="data", is_python_only=True)
    ]
    tokenizer: Tokenizer
    max_length: MaxLength = DEFAULT_MAX_LENGTH
