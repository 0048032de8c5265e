"""The options of `train_tokenizer`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, TypeAlias, Union

from hf_dataprep.bpe.limits import MAX_ID
from hf_dataprep.bpe.mana.spec import BYTE_TOKENS, SPECIAL_TOKENS, unspell
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.bpe.training import memory
from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.source import Data
from hf_dataprep.jobs.options import TextOptions
from hf_dataprep.options import Option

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
            memory.parse_limit(self.memory_limit)

    @property
    def held_out_share(self) -> float | None:
        return self.held_out if isinstance(self.held_out, int | float) else None

    @property
    def held_out_source(self) -> Data | None:
        return None if isinstance(self.held_out, int | float) else self.held_out

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory_limit is None else memory.parse_limit(self.memory_limit)

    @property
    def runner(self) -> Runner:
        """With no more threads than the memory limit can feed."""
        runner = super().runner
        limit = self.memory_bytes
        if limit is None or runner.is_ray:
            return runner
        return replace(runner, workers=min(runner.threads, memory.most_workers(limit)))

    def inputs(self) -> list[object]:
        named_tokenizers = self.compare.values() if isinstance(self.compare, Mapping) else ()
        return [*super().inputs(), *named_tokenizers]
