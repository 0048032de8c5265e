"""From rendered chats to signed ids. A chat's text is tokenized whole, as `apply_chat_template` does it."""

import json
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from tokenizers import Tokenizer

from hf_dataprep.bpe.mana.spec import added_token
from hf_dataprep.chat.model import MEDIA_MARK
from hf_dataprep.chat.templates.interface import MEDIA_SLOT, SignedIds
from hf_dataprep.chat.templates.jinja.rendering import Rendered, Span
from hf_dataprep.chat.templates.jinja.special_tokens import SpecialTokens, any_token_pattern
from hf_dataprep.chat.templates.jinja.stretches import StretchEncoder, can_encode_in_stretches
from hf_dataprep.chat.templates.tokenizing import MEDIA_ID, plain_text_ids, respelled
from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class _Tokens(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]  # the characters that each token covers


class RenderedEncoder:
    """Knows the special tokens only by their private spellings. `serialized` is the `tokenizer.json`, if any."""

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        serialized: str | None,
        special_ids: Mapping[str, int],
        special: SpecialTokens,
    ) -> None:
        self._serialized = serialized
        self._slow_tokenizer = None if serialized else tokenizer
        self._spellings = tuple((token, special.private_spelling(token)) for token in special_ids)
        self._ids_by_spelling = {spelling: special_ids[token] for token, spelling in self._spellings}
        self._ids_by_spelling[MEDIA_MARK] = MEDIA_ID

    def signed_ids(self, chats: list[Rendered]) -> list[SignedIds]:
        fast = _stretch_encoder(self._serialized, self._spellings) if self._serialized else None
        found = fast.signed_ids(chats) if fast else [None] * len(chats)
        others = [chat for chat, ids in zip(chats, found, strict=True) if ids is None]
        slow = (_signed(tokens, chat.spans) for tokens, chat in zip(self._encode(others), others, strict=True))
        return [next(slow) if ids is None else ids for ids in found]

    def text_ids(self, text: str) -> list[int]:
        [ids] = self.signed_ids([Rendered(text, spans=[])])
        return (~ids).tolist()

    def _encode(self, chats: list[Rendered]) -> list[_Tokens]:
        if self._serialized is None or not chats:
            return [self._encode_slowly(chat) for chat in chats]

        tokenizer = _respelled_tokenizer(self._serialized, self._spellings)
        mark_id = tokenizer.token_to_id(MEDIA_MARK)
        encodings = tokenizer.encode_batch([chat.text for chat in chats], add_special_tokens=False)
        encoded = []
        for chat, encoding in zip(chats, encodings, strict=True):
            ids = encoding.ids
            if MEDIA_MARK in chat.text:
                ids = [MEDIA_ID if token_id == mark_id else token_id for token_id in ids]
            encoded.append(_Tokens(ids, encoding.offsets))
        return encoded

    def _encode_slowly(self, chat: Rendered) -> _Tokens:
        """Such a tokenizer gives no offsets, so cut the text around each special token and each learned span."""
        cuts = {0, len(chat.text)}
        for span in chat.spans:
            cuts.update(span)
        for match in any_token_pattern(self._ids_by_spelling).finditer(chat.text):
            cuts.update(match.span())

        tokens = _Tokens(ids=[], offsets=[])
        for start, end in pairwise(sorted(cuts)):
            stretch = chat.text[start:end]
            if stretch in self._ids_by_spelling:
                ids = [self._ids_by_spelling[stretch]]
            else:
                ids = plain_text_ids(self._slow_tokenizer, stretch)
            tokens.ids.extend(ids)
            tokens.offsets.extend([(start, end)] * len(ids))
        return tokens


def _signed(tokens: _Tokens, learned_spans: list[Span]) -> SignedIds:
    """A token is learned if any of its characters is in a learned span."""
    ids = np.array(tokens.ids, np.int32)
    token_starts, token_ends = np.array(tokens.offsets, np.int64).reshape(-1, 2).T
    signed_ids = np.where(ids == MEDIA_ID, MEDIA_SLOT, ~ids)
    for span in learned_spans:
        first = int(np.searchsorted(token_ends, span.start, side="right"))
        first = max(first, 1)  # in a pack, a chat's first token would be learned from the chat before
        stop = int(np.searchsorted(token_starts, span.end))
        signed_ids[first:stop] = ids[first:stop]
    return signed_ids


@lru_cache(maxsize=2)
def _stretch_encoder(serialized: str, spellings: tuple[tuple[str, str], ...]) -> StretchEncoder | None:
    """Like the tokenizer below, it is kept here so that templates stay small to pickle."""
    spec = msgspec.json.decode(serialized)
    return StretchEncoder(spec, dict(spellings)) if can_encode_in_stretches(spec) else None


@lru_cache(maxsize=2)
def _respelled_tokenizer(serialized: str, spellings: tuple[tuple[str, str], ...]) -> Tokenizer:
    spec = respelled(json.loads(serialized), dict(spellings))
    mark = added_token(2**31 - 1, MEDIA_MARK)  # `tokenizers` gives it the next free id, whichever is stated
    spec["added_tokens"] = [*spec["added_tokens"], mark]
    try:
        return Tokenizer.from_str(json.dumps(spec))
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise DataprepError(f"The tokenizer.json is damaged: {error}. Fetch or write it again.") from None
