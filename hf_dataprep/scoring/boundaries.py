"""The tokens that start and end a plain text. It imports nothing slow, and takes a tokenizer's snapshot too.

A chat model's EOS often ends a turn, and its BOS may start one. Its vocabulary still has the token that stood between
documents in its pretraining, and nothing but the token's name says so.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# The likeliest first: Phi has an unused `</s>`, and in Gemma that is an HTML tag.
_TEXT_ENDS = (
    "<|endoftext|>",
    "<|end_of_text|>",
    "<\uff5cend▁of▁sentence\uff5c>",
    "<eos>",
    "<EOS_TOKEN>",
    "[EOS]",
    "</s>",
)
_TURN_ENDS = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|EOT|>",
    "<|end|>",
    "<|return|>",
    "<end_of_turn>",
    "<turn|>",
    "<|end_of_turn|>",
    "<|END_OF_TURN_TOKEN|>",
    "[|endofturn|]",
)
_TURN_STARTS = ("<|im_start|>", "<|start|>", "<|start_header_id|>", "<start_of_turn>", "<|turn>", "<|user|>")


def end_of_text_token(eos_token: str | None, added_tokens: Collection[str], chat_template: object = None) -> str | None:
    """The end-of-text token, where the vocabulary has one beside the end of a turn. Otherwise the EOS."""
    if eos_token in _TEXT_ENDS:
        return eos_token
    if eos_token is None or eos_token in _TURN_ENDS or eos_token in str(chat_template or ""):
        return next((token for token in _TEXT_ENDS if token in added_tokens), eos_token)
    return eos_token


def end_of_text_id(tokenizer: "PreTrainedTokenizerBase") -> int | None:
    """The id that ends a document."""
    added = _added_tokens(tokenizer)
    eos_id: int | None = tokenizer.eos_token_id
    eos_token = next((token for token, token_id in added.items() if token_id == eos_id), None)
    if eos_id is not None and eos_token is None:
        return eos_id
    token = end_of_text_token(eos_token, added, tokenizer.chat_template)
    return None if token is None else added[token]


def start_of_text_id(tokenizer: "PreTrainedTokenizerBase") -> int | None:
    """The id that a document follows: the BOS, unless that starts a turn, and else the end of the document before."""
    added = _added_tokens(tokenizer)
    bos_id: int | None = tokenizer.bos_token_id
    if bos_id is None or bos_id in (added.get(token) for token in _TURN_STARTS):
        return end_of_text_id(tokenizer)
    return bos_id


def _added_tokens(tokenizer: "PreTrainedTokenizerBase") -> dict[str, int]:
    try:
        return {token.content: token_id for token_id, token in tokenizer.added_tokens_decoder.items()}
    except (AttributeError, NotImplementedError):  # transformers' wrapper of `mistral-common` has none
        return {}
