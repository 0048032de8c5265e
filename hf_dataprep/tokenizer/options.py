"""The options of `train_tokenizer`, `tokenize` and `TextEncoder`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, TypeAlias, Union

from hf_dataprep.core.options import Option, Options, TextColumns
from hf_dataprep.core.workers import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.options import DataArgument, TextOptions
from hf_dataprep.tokenizer.arrays import MAX_ID
from hf_dataprep.tokenizer.loading import TokenizerLike
from hf_dataprep.remote.spec import BYTE_TOKENS, SPECIAL_TOKENS, unspell

# ---
# How a memory limit is shared between reading the text and holding its distinct chunks.


# Peak bytes, which the merging phase sets.
COST_OF_A_CHUNK = 96
COST_OF_A_CHUNK_BYTE = 48
_COST_OF_A_WORKER = 100 << 20
_LOWEST_LIMIT = 10**6


def parse_limit(limit: float | str) -> int:
    """The bytes in a number, or in a size such as "4GB", "1.5 GiB" or "512m"."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    refusal = DataprepError(f"`memory_limit` must be a size of at least 1MB, such as 4GB; got {limit!r:.80}.")
    text = str(limit).strip().lower()
    if text.endswith("i"):  # Kubernetes writes 4Gi
        text += "b"
    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except (ValidationError, OverflowError):
        raise refusal from None
    if size < _LOWEST_LIMIT:
        raise refusal
    return size


def most_workers(limit: int) -> int:
    return max(1, _for_reading(limit) // _COST_OF_A_WORKER)


def for_chunks(limit: int) -> int:
    """What is left when reading has its share, or one worker's worth if that is more. But never under a quarter."""
    return max(limit - max(_for_reading(limit), _COST_OF_A_WORKER), limit // 4)


def _for_reading(limit: int) -> int:
    """It does not depend on the number of workers, so that they cannot change the result."""
    return limit // 4


# ---
# The options of `train_tokenizer`.


MERGING = "Merging"
MEASURING = "Measuring"

# One tokenizer, several, or several by the names that the report is to give them.
Tokenizers: TypeAlias = Union[TokenizerLike, Sequence[TokenizerLike], Mapping[str, TokenizerLike]]  # noqa: UP007


@dataclass(frozen=True)
class TrainOptions(TextOptions):
    data: Annotated[
        Data | Mapping[str, int],
        Option("Text, or chunk counts: a saved count table or, in Python, a dict.", role="data", is_argument=True),
    ]
    vocab_size: Annotated[
        int, Option("All entries: 256 bytes, stop words, merges and special tokens.", least=256, most=MAX_ID)
    ] = 32768
    _: KW_ONLY
    pattern: Annotated[
        str | None,
        Option(
            "persian, gpt4, qwen, gpt2 or a regex. The default is a count table's own, or else persian.",
            metavar="NAME|REGEX",
        ),
    ] = None
    special_tokens: Annotated[
        Sequence[str],
        Option("They take the last ids, in place of the four usual ones. '' gives none.", flags=("--special-token",)),
    ] = SPECIAL_TOKENS
    cap_divisor: Annotated[
        int, Option("A round takes at most 1/N of the entries that remain.", least=1, topic=MERGING)
    ] = 2
    max_batch_size: Annotated[
        int, Option("Pairs in a round: 0 is no limit, and 1 is classic BPE.", least=0, topic=MERGING)
    ] = 0
    stop_list_size: Annotated[
        int, Option("The N commonest chunks get their own ids, and leave training.", least=0, topic=MERGING)
    ] = 0
    freq_cutoff: Annotated[int, Option("Leave out chunks that are seen fewer times.", least=0, topic=MERGING)] = 1
    max_token_length: Annotated[
        int | None, Option("Learn no token of more bytes.", least=2, metavar="BYTES", topic=MERGING)
    ] = None
    memory_limit: Annotated[
        int | float | str | None,
        Option("Such as 4GB. The rarest chunks are dropped to stay under it.", metavar="SIZE"),
    ] = None
    held_out: Annotated[
        Data | float | None,
        Option(
            "Text to measure the result on. In Python, also a share of the data to keep out of training.",
            role="data",
            topic=MEASURING,
        ),
    ] = None
    compare: Annotated[
        Tokenizers | None,
        Option(
            "Tokenizers to measure beside it.", role="artifact", is_repeated=True, metavar="TOKENIZER", topic=MEASURING
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        tokens = self.special_tokens
        if len(set(tokens)) < len(tokens) or any(len(unspell(token)) <= 1 for token in tokens):
            raise DataprepError(f"`special_tokens` must be different strings, each over one byte; got {tokens!r}.")

        smallest_size = len(BYTE_TOKENS) + len(tokens) + self.stop_list_size
        if self.vocab_size < smallest_size:
            raise DataprepError(
                f"`vocab_size` must be at least {smallest_size:,}, to hold the bytes, the stop words and the special "
                f"tokens; got {self.vocab_size}."
            )
        if self.held_out_share is not None and not 0 < self.held_out_share < 1:
            raise DataprepError(f"`held_out` must be a source, or a share above 0 and below 1; got {self.held_out!r}.")
        if self.memory_limit is not None:
            parse_limit(self.memory_limit)

    @property
    def held_out_share(self) -> float | None:
        return self.held_out if isinstance(self.held_out, int | float) else None

    @property
    def held_out_source(self) -> Data | None:
        return None if isinstance(self.held_out, int | float) else self.held_out

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory_limit is None else parse_limit(self.memory_limit)

    @property
    def runner(self) -> Runner:
        """With no more threads than the memory limit can feed."""
        runner = super().runner
        limit = self.memory_bytes
        if limit is None or runner.is_ray:
            return runner
        return replace(runner, workers=min(runner.threads, most_workers(limit)))

    def inputs(self) -> list[object]:
        named_tokenizers = self.compare.values() if isinstance(self.compare, Mapping) else ()
        return [*super().inputs(), *named_tokenizers]


# ---
# The options of `tokenize` and of `TextEncoder`.


TokenizerOption = Annotated[
    TokenizerLike,
    Option("A folder, a Hub id or a tokenizer file. In Python, also a tokenizer or a job's result.", role="artifact"),
]
EndToken = Annotated[
    str | None,
    Option("The token that ends a document. By default it is the tokenizer's end of text.", metavar="TOKEN"),
]


@dataclass(frozen=True, kw_only=True)
class EncodingOptions(Options):
    pattern: Annotated[
        str | None,
        Option("A rank file's pattern. Well-known ranks need none.", metavar="NAME|REGEX"),
    ] = None
    add_special_tokens: Annotated[bool, Option("Add what the tokenizer puts around a text.")] = True
    split_special_tokens: Annotated[bool, Option("Keep a special token that the text spells as text.")] = True
    append_eos: Annotated[bool, Option("End each row with the end token. Naming `end_token` does so too.")] = False
    end_token: EndToken = None


@dataclass(frozen=True)
class EncoderOptions(EncodingOptions):
    tokenizer: TokenizerOption
    _: KW_ONLY
    text_columns: TextColumns = None


@dataclass(frozen=True)
class TokenizeOptions(EncodingOptions, TextOptions):
    data: DataArgument
    tokenizer: TokenizerOption
    _: KW_ONLY
    keep_columns: Annotated[
        str | Sequence[str] | None,
        Option("Keep only these columns. '' keeps none.", flags=("--keep-column",), metavar="NAME"),
    ] = None

    @property
    def kept_columns(self) -> list[str] | None:
        """None stands for all of them."""
        if isinstance(self.keep_columns, str):
            return [self.keep_columns]
        return None if self.keep_columns is None else list(self.keep_columns)
