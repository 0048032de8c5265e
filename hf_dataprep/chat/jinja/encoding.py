"""From rendered chats to signed ids. A chat's text is tokenized whole, as `apply_chat_template` does it."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from hf_dataprep.chat.jinja.rendering import Rendered, Span, SpecialTokens, any_token_pattern
from hf_dataprep.chat.messages import MEDIA_MARK, SignedIds
from hf_dataprep.chat.template import MEDIA_ID, MEDIA_SLOT, plain_text_ids, respelled
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import text_array
from hf_dataprep.remote.spec import Spec, added_token
from hf_dataprep.tokenizer.bulk import BulkEncoder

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


def _can_encode_in_stretches(spec: Spec) -> bool:
    is_byte_level = spec["model"].get("type") == "BPE" and '"ByteLevel"' in json.dumps(spec.get("pre_tokenizer"))
    return is_byte_level and spec.get("normalizer") in (None, {"type": "NFC"})


class _StretchEncoder:
    """The fast way, for byte-level tokenizers. `spellings` has each special token's private spelling.

    A tokenizer cuts a text at its added tokens, and encodes each stretch between them alone. So can we, with the bulk
    engine. That gives no offsets, but here each token stands for a known number of bytes, and those add up.
    """

    def __init__(self, spec: Spec, spellings: Mapping[str, str]) -> None:
        self._encoder = BulkEncoder(msgspec.json.encode(spec | {"added_tokens": [], "post_processor": None}).decode())
        added = {spellings.get(token["content"], token["content"]): token for token in spec["added_tokens"]}
        self._added_ids = {spelling: token["id"] for spelling, token in added.items()}
        self._splitter = re.compile(f"({any_token_pattern(added).pattern})")

        # Tokens that swallow white space or must be whole words follow rules that only the tokenizer has.
        unusual = [name for name, token in added.items() if token["lstrip"] or token["rstrip"] or token["single_word"]]
        self._needs_tokenizer = any_token_pattern([*unusual, MEDIA_MARK])

        vocabulary = spec["model"]["vocab"]
        self._token_bytes = np.zeros(1 + max(*vocabulary.values(), *self._added_ids.values(), 0), np.int64)
        self._token_bytes[list(vocabulary.values())] = list(map(len, vocabulary))  # a character for each byte
        self._added_bytes = {spelling: len(spelling.encode()) for spelling in added}

    def signed_ids(self, chats: list[Rendered]) -> list[SignedIds | None]:
        """None for a chat that is left to the tokenizer."""
        ids, sizes, first_tokens = self._encode([chat.text for chat in chats])
        token_bounds = np.append(0, np.cumsum(sizes))
        chat_bounds = token_bounds[first_tokens].tolist()

        is_encoded = []
        byte_spans = []
        for chat, (start, end) in zip(chats, pairwise(chat_bounds), strict=True):
            # The sizes do not add up where the tokenizer normalised the text, or dropped a byte.
            adds_up = end - start == _size(chat.text)
            is_encoded.append(adds_up and not self._needs_tokenizer.search(chat.text))
            if is_encoded[-1]:
                byte_spans += _in_bytes(chat, start)

        is_learned = _overlaps(token_bounds, np.array(byte_spans, np.int64).reshape(-1, 2))
        is_learned[first_tokens[:-1]] = False  # in a pack, it would be learned from the chat before
        signed_ids = np.where(is_learned[:-1], ids, ~ids)
        bounds = pairwise(first_tokens.tolist())
        return [signed_ids[start:end] if ok else None for ok, (start, end) in zip(is_encoded, bounds, strict=True)]

    def _encode(self, texts: list[str]) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]:
        """All the ids end to end, the bytes of each, and where each text's ids start."""
        numbers: dict[str, int] = {}  # of the distinct stretches and tokens
        sequence: list[int] = []
        first_entries = [0]
        for text in texts:
            sequence += [numbers.setdefault(entry, len(numbers)) for entry in self._splitter.split(text)]
            first_entries.append(len(sequence))

        # An added token is encoded as a stand-in of one token, whose id is then replaced.
        added = [(number, entry) for entry, number in numbers.items() if entry in self._added_ids]
        stretches = ["a" if entry in self._added_ids else entry for entry in numbers]
        own_ids, offsets = self._encoder(text_array(stretches))
        distinct_ids = own_ids.astype(np.int32)
        distinct_sizes = self._token_bytes[distinct_ids]
        lengths = np.diff(offsets)
        for number, entry in added:
            distinct_ids[offsets[number]] = self._added_ids[entry]
            distinct_sizes[offsets[number]] = self._added_bytes[entry]
            lengths[number] = 1

        entries = np.array(sequence, np.int64)
        entry_bounds = np.append(0, np.cumsum(lengths[entries]))
        sources = np.arange(entry_bounds[-1]) + np.repeat(offsets[entries] - entry_bounds[:-1], lengths[entries])
        return distinct_ids[sources], distinct_sizes[sources], entry_bounds[first_entries]


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def _in_bytes(chat: Rendered, first_byte: int) -> list[int]:
    """The start and the end of each span, one after the other."""
    positions = []
    last_character = 0
    byte = first_byte
    for span in chat.spans:
        for character in span:
            byte += _size(chat.text[last_character:character])
            last_character = character
            positions.append(byte)
    return positions


def _overlaps(token_bounds: NDArray[np.int64], spans: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether any of a token's bytes is in a span. There is one spare entry at the end."""
    changes = np.zeros(len(token_bounds), np.int8)
    np.add.at(changes, np.searchsorted(token_bounds, spans[:, 0], side="right") - 1, 1)
    np.add.at(changes, np.searchsorted(token_bounds, spans[:, 1]), -1)
    return np.cumsum(changes, dtype=np.int8) > 0


@lru_cache(maxsize=2)
def _stretch_encoder(serialized: str, spellings: tuple[tuple[str, str], ...]) -> _StretchEncoder | None:
    """Like the tokenizer below, it is kept here so that templates stay small to pickle."""
    spec = msgspec.json.decode(serialized)
    return _StretchEncoder(spec, dict(spellings)) if _can_encode_in_stretches(spec) else None


@lru_cache(maxsize=2)
def _respelled_tokenizer(serialized: str, spellings: tuple[tuple[str, str], ...]) -> Tokenizer:
    spec = respelled(json.loads(serialized), dict(spellings))
    mark = added_token(2**31 - 1, MEDIA_MARK)  # `tokenizers` gives it the next free id, whichever is stated
    spec["added_tokens"] = [*spec["added_tokens"], mark]
    try:
        return Tokenizer.from_str(json.dumps(spec))
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise DataprepError(f"The tokenizer.json is damaged: {error}. Fetch or write it again.") from None
