"""The options of `pack`, and what the builder and the `.map` functions share with it. It loads nothing slow."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from hf_dataprep.bpe.encoding.options import EndToken
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.options import MAX_LENGTH, ChatOptions
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.source import Data, Source
from hf_dataprep.io.storage.location import PathOrUrl
from hf_dataprep.jobs.options import JobOptions
from hf_dataprep.options import Option
from hf_dataprep.options.common import READING, OnError, TextColumns
from hf_dataprep.packing.options import PACKING, Kind, PackingOptions

USUAL_MAX_LENGTH = 4096
DEFAULT_REPLAY_SHARE = 0.2

Tokenizer = Annotated[TokenizerLike, Option("A tokenizer's folder, Hub id or file.", role="artifact")]
MaxLength = Annotated[
    int | None,
    Option(
        f"The most tokens in a pack. By default {USUAL_MAX_LENGTH}, or the model's context if that is shorter.",
        least=2,
        most=MAX_LENGTH,
    ),
]


@dataclass(frozen=True, kw_only=True)
class RowOptions(ChatOptions):
    """For rows of any kind."""

    kind: Annotated[Kind | None, Option("What the rows are. By default each row's columns tell.", topic=READING)] = None
    text_columns: TextColumns = None
    end_token: EndToken = None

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
    max_length: MaxLength = None
    _: KW_ONLY
    replay: Annotated[
        Data | None,
        Option(
            "Text like the model's old training data, mixed in so that it forgets less.", role="data", topic=PACKING
        ),
    ] = None
    replay_share: Annotated[
        float, Option("The share of the tokens that `replay` gives.", above=0, below=1, topic=PACKING)
    ] = DEFAULT_REPLAY_SHARE

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay is None and self.replay_share != DEFAULT_REPLAY_SHARE:
            raise DataprepError("`replay_share` goes with `replay`.")
        if self.replay is not None and self.mix is not None:
            raise DataprepError("Give `replay` or `mix`, not both. A mix can list the replay text as an entry.")
        if self.replay is not None and self.chats is None:
            raise DataprepError("`replay` is mixed into other data. Name that too.")
