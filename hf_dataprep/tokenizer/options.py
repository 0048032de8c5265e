"""What may stand for a tokenizer, and the options of `train_tokenizer`, `tokenize` and `TextEncoder`.

Importing this loads nothing slow.
"""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Protocol, TypeAlias, TypeGuard, Union

from hf_dataprep.core.options import Option, Options, TextColumns
from hf_dataprep.core.workers import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.source import Data
from hf_dataprep.pipeline.options import DataArgument, TextOptions
from hf_dataprep.remote.spec import BYTE_TOKENS, SPECIAL_TOKENS, unspell

if TYPE_CHECKING:
    import tiktoken
    import tokenizers
    from transformers import PreTrainedTokenizerBase

MAX_ID = 2**24
_MERGING = "Merging"
MEASURING = "Measuring"

_SIZE = re.compile(r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:e\+?\d+)?) *(?:(?P<prefix>[kmgtpe])(?P<binary>i?))?b?")
_LOWEST_LIMIT = 10**6
_COST_OF_A_WORKER = 100 << 20  # bytes
_READING_SHARE = 4  # a limit's divisor. It is the same for any number of workers, so that they cannot change the result


class TokenizerResult(Protocol):
    """The result of a job that makes a tokenizer, such as `train_tokenizer` or `extend_vocab`."""

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase": ...


# A folder, a Hub id or a tokenizer file.
TokenizerLocation: TypeAlias = str | os.PathLike[str]
TokenizerLike: TypeAlias = Union[
    TokenizerLocation, TokenizerResult, "PreTrainedTokenizerBase", "tokenizers.Tokenizer", "tiktoken.Encoding"
]
# One tokenizer, several, or several by the names that the report is to give them.
Tokenizers: TypeAlias = Union[TokenizerLike, Sequence[TokenizerLike], Mapping[str, TokenizerLike]]  # noqa: UP007

_TokenizerOption = Annotated[
    TokenizerLike,
    Option("A folder, a Hub id or a tokenizer file. In Python, also a tokenizer or a job's result.", role="artifact"),
]
EndToken = Annotated[
    str | None,
    Option("The token that ends a document. By default it is the tokenizer's end of text.", metavar="TOKEN"),
]


def is_location(tokenizer: object) -> TypeGuard[TokenizerLocation]:
    return isinstance(tokenizer, str | os.PathLike)


def is_result(tokenizer: object) -> TypeGuard[TokenizerResult]:
    # The class is asked, since asking the object would build its tokenizer.
    return hasattr(tokenizer, "report") and hasattr(type(tokenizer), "tokenizer")


def parse_limit(limit: float | str) -> int:
    """The bytes in a number, or in a size such as "4GB", "1.5 GiB", "512m" or Kubernetes' "4Gi"."""
    size = 0.0
    if match := _SIZE.fullmatch(str(limit).strip().lower()):
        power = "kmgtpe".index(match["prefix"]) + 1 if match["prefix"] else 0
        size = float(match["number"]) * (1024 if match["binary"] else 1000) ** power
    if not _LOWEST_LIMIT <= size < math.inf:
        raise DataprepError(f"`memory_limit` must be a size of at least 1MB, such as 4GB; got {limit!r:.80}.")
    return int(size)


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
        int, Option("A round takes at most 1/N of the entries that remain.", least=1, topic=_MERGING)
    ] = 2
    max_batch_size: Annotated[
        int, Option("Pairs in a round: 0 is no limit, and 1 is classic BPE.", least=0, topic=_MERGING)
    ] = 0
    stop_list_size: Annotated[
        int, Option("The N commonest chunks get their own ids, and leave training.", least=0, topic=_MERGING)
    ] = 0
    freq_cutoff: Annotated[int, Option("Leave out chunks that are seen fewer times.", least=0, topic=_MERGING)] = 1
    max_token_length: Annotated[
        int | None, Option("Learn no token of more bytes.", least=2, metavar="BYTES", topic=_MERGING)
    ] = None
    memory_limit: Annotated[
        int | float | str | None,
        Option(
            "Such as 4GB, beyond what the imports take. The rarest chunks are dropped to stay under it, and there is "
            "at most a worker for each 400 MB.",
            metavar="SIZE",
        ),
    ] = None
    held_out: Annotated[
        Data | float | None,
        Option(
            "Text to measure the result on, in place of the first 500 kB of the training text. In Python, also a share "
            "of the data to keep out of training.",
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
    def bytes_for_chunks(self) -> int | None:
        """What is left of the limit when reading has its share, or one worker's worth. But never under a quarter."""
        limit = self.memory_bytes
        if limit is None:
            return None
        for_reading = max(limit // _READING_SHARE, _COST_OF_A_WORKER)
        return max(limit - for_reading, limit // 4)

    @property
    def runner(self) -> Runner:
        """With no more threads than the memory limit can feed."""
        runner = super().runner
        limit = self.memory_bytes
        if limit is None or runner.is_ray:
            return runner
        most_workers = max(1, limit // _READING_SHARE // _COST_OF_A_WORKER)
        return replace(runner, workers=min(runner.threads, most_workers))

    def inputs(self) -> list[object]:
        named_tokenizers = self.compare.values() if isinstance(self.compare, Mapping) else ()
        return [*super().inputs(), *named_tokenizers]


@dataclass(frozen=True, kw_only=True)
class _EncodingOptions(Options):
    pattern: Annotated[
        str | None,
        Option("A rank file's pattern. Well-known ranks need none.", metavar="NAME|REGEX"),
    ] = None
    add_special_tokens: Annotated[bool, Option("Add what the tokenizer puts around a text.")] = True
    split_special_tokens: Annotated[bool, Option("Keep a special token that the text spells as text.")] = True
    append_eos: Annotated[bool, Option("End each row with the end token. Naming `end_token` does so too.")] = False
    end_token: EndToken = None


@dataclass(frozen=True)
class EncoderOptions(_EncodingOptions):
    tokenizer: _TokenizerOption
    _: KW_ONLY
    text_columns: TextColumns = None


@dataclass(frozen=True)
class TokenizeOptions(_EncodingOptions, TextOptions):
    data: DataArgument
    tokenizer: _TokenizerOption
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
