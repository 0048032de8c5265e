"""What every template does, and what it needs of a tokenizer."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from hf_dataprep.chat.media_layouts import MARKERS, PIXTRAL_TOKENS
from hf_dataprep.chat.messages import Chat, SignedIds
from hf_dataprep.remote.spec import Spec, merges_of, with_added_tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


MEDIA_ID = -1  # stands for a medium among ids that are not signed yet
MEDIA_SLOT = np.iinfo(np.int32).min  # stands among signed ids for a whole medium, whose tokens replace it afterwards

Draft = TypeVar("Draft")


class Template(Protocol[Draft]):
    """Encodes chats in two steps, as tokenizing is much faster in bulk.

    A template is pickled for workers and for cache keys, so its state must not change with use.
    """

    serialized: str | None  # the `tokenizer.json` that it encodes with, if there is one

    def draft(self, chat: Chat) -> Draft:
        """Do the work that goes chat by chat. Add to `chat.notes` what is dropped, or raise `Unusable`."""

    def sketch(self, chat: Chat) -> Draft:
        """A draft to measure a chat by: it has at least the same tokens, and its labels mean nothing."""

    @property
    def stop_ids(self) -> list[int]:
        """The tokens at which generation is to stop."""

    def tokenize(self, drafts: list[Draft]) -> list[SignedIds]:
        """The signed ids of each draft, with one `MEDIA_SLOT` for each medium."""

    def text_ids(self, text: str) -> list[int]:
        """The ids of a plain text, with no special tokens."""


def added_ids(tokenizer: "PreTrainedTokenizerBase") -> dict[str, int]:
    """The id of each added token, special or not."""
    return {token.content: token_id for token_id, token in tokenizer.added_tokens_decoder.items()}


def special_ids(tokenizer: "PreTrainedTokenizerBase") -> dict[str, int]:
    """The added tokens that only a template or a media layout may give, sorted by their spelling."""
    special_by_use = {*tokenizer.all_special_tokens, *MARKERS, *PIXTRAL_TOKENS}
    ids = {}
    for token_id, token in tokenizer.added_tokens_decoder.items():
        if token.special or token.content in special_by_use:
            ids[token.content] = token_id
    return dict(sorted(ids.items()))


def plain_text_ids(tokenizer: "PreTrainedTokenizerBase", text: str) -> list[int]:
    """The slow way, for a tokenizer that has no `tokenizer.json`. Special tokens in the text are spelled out."""
    return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


def respelled(spec: Spec, spellings: Mapping[str, str]) -> Spec:
    """A `tokenizer.json` with the same ids, in which some tokens have new spellings. Their old ones are plain text."""
    added = []
    for token in spec["added_tokens"]:
        added.append(token | {"content": spellings.get(token["content"], token["content"])})

    model = dict(spec["model"])
    is_unigram = isinstance(model["vocab"], list)
    if is_unigram:
        model["vocab"] = [[spellings.get(token, token), score] for token, score in model["vocab"]]
        return spec | {"model": model, "added_tokens": added, "post_processor": None}

    # A token that a merge names must stay in the vocabulary as it is, or the file would not load.
    in_merges = _named_by_merges(spellings, spec)
    renamed = {old: new for old, new in spellings.items() if old not in in_merges}
    model["vocab"] = {renamed.get(token, token): token_id for token, token_id in model["vocab"].items()}
    if model.get("unk_token") in renamed:
        model["unk_token"] = renamed[model["unk_token"]]
    return with_added_tokens(spec | {"model": model, "post_processor": None}, added)


def _named_by_merges(tokens: Iterable[str], spec: Spec) -> set[str]:
    """Those of the tokens that are a part or the result of a merge."""
    merges = merges_of(spec) if "merges" in spec["model"] else []
    return set(tokens).intersection(chain(chain.from_iterable(merges), map("".join, merges)))
