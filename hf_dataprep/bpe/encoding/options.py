"""The options of `tokenize` and of `TextEncoder`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.jobs.options import DataArgument, TextOptions
from hf_dataprep.options import Option, Options
from hf_dataprep.options.common import TextColumns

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
