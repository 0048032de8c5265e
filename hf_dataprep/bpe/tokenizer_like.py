"""What may be given wherever a tokenizer is wanted. This module imports nothing slow: `loading.py` opens them."""

import os
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeGuard, Union

if TYPE_CHECKING:
    import tiktoken
    import tokenizers
    from transformers import PreTrainedTokenizerBase


class TokenizerResult(Protocol):
    """The result of a job that makes a tokenizer, such as `train_tokenizer` or `extend_vocab`."""

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase": ...


# A folder, a Hub id or a tokenizer file.
TokenizerLocation: TypeAlias = str | os.PathLike[str]
TokenizerLike: TypeAlias = Union[
    TokenizerLocation, TokenizerResult, "PreTrainedTokenizerBase", "tokenizers.Tokenizer", "tiktoken.Encoding"
]


def is_location(tokenizer: object) -> TypeGuard[TokenizerLocation]:
    return isinstance(tokenizer, str | os.PathLike)


def is_result(tokenizer: object) -> TypeGuard[TokenizerResult]:
    # The class is asked, since asking the object would build its tokenizer.
    return hasattr(tokenizer, "report") and hasattr(type(tokenizer), "tokenizer")
