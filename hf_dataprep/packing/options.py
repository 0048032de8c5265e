"""The options of `pack`, and what the builder and the `.map` functions share of them."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from hf_dataprep.chat.options import MAX_LENGTH, ChatOptions
from hf_dataprep.core.options import READING, OnError, Option, Options, Seed, TextColumns
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.io.source import Data, Source
from hf_dataprep.pipeline.options import JobOptions
from hf_dataprep.tokenizer.loading import TokenizerLike
from hf_dataprep.tokenizer.options import EndToken

# ---
# How sequences are put into packs.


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


# ---
# The options of `pack`, and what the builder and the `.map` functions share with it. It loads nothing slow.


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
