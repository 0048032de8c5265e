"""Chats to ids. An id that is not learned is kept as its complement, ~id, so one array holds ids and labels."""

import json
import re
from functools import lru_cache
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from hf_dataprep.bpe.engines.bulk import BulkEncoder, Flat, flatten
from hf_dataprep.bpe.mana.spec import added_token, merges_of, with_added_tokens
from hf_dataprep.chat.model import MEDIA_MARK, Chat
from hf_dataprep.chat.templates.mistral import MEDIA_ID, MistralFormat
from hf_dataprep.chat.templates.rendering import Renderer
from hf_dataprep.engine.jit import kernel

MEDIA_SLOT = np.iinfo(np.int32).min  # replaced by a medium's blocks afterwards


class Template(Protocol):
    def draft(self, chat: Chat) -> Any:
        """The work that is done chat by chat, and that may find a chat unusable."""

    def tokenize(self, drafts: list[Any]) -> list[np.ndarray]: ...

    def text_ids(self, text: str) -> list[int]: ...


def _respelled(spec: dict[str, Any], spellings: dict[str, str]) -> dict[str, Any]:
    """The same ids under other spellings, so that no user's text can give them."""
    model = dict(spec["model"])
    if isinstance(model["vocab"], dict):
        in_use = {token for merge in merges_of(spec) for token in (*merge, "".join(merge))} if "merges" in model else ()
        moved = {token: new for token, new in spellings.items() if token not in in_use}
        model["vocab"] = {moved.get(token, token): token_id for token, token_id in model["vocab"].items()}
        model |= {"unk_token": moved[model["unk_token"]]} if model.get("unk_token") in moved else {}
    else:  # a Unigram model lists its tokens
        model["vocab"] = [[spellings.get(token, token), score] for token, score in model["vocab"]]
    added = [token | {"content": spellings.get(token["content"], token["content"])} for token in spec["added_tokens"]]
    spec = spec | {"model": model, "added_tokens": added, "post_processor": None}
    return with_added_tokens(spec, added) if isinstance(model["vocab"], dict) else spec


@lru_cache(maxsize=2)
def _text_encoder(serialized: str, controls: frozenset[str]) -> BulkEncoder:
    spec = _respelled(json.loads(serialized), {token: MEDIA_MARK + token for token in controls})
    spec["added_tokens"] = [token | {"special": token["content"][0] == MEDIA_MARK} for token in spec["added_tokens"]]
    return BulkEncoder(json.dumps(spec), special_tokens_as_text=True)


@kernel
def _gather(ids: np.ndarray, offsets: np.ndarray, pieces: np.ndarray, out: np.ndarray) -> None:
    """A piece is (a text's number or -1, else an id, whether it is learned)."""
    size = 0
    for piece in range(len(pieces)):
        text, flip = pieces[piece, 0], np.int32(pieces[piece, 2] - 1)
        if text < 0:
            out[size] = MEDIA_SLOT if pieces[piece, 1] == MEDIA_ID else np.int32(pieces[piece, 1]) ^ flip
            size += 1
        else:
            for i in range(offsets[text], offsets[text + 1]):
                out[size] = ids[i] ^ flip
                size += 1


class PieceTemplate:
    """Mistral's formats. A batch's distinct texts are encoded in bulk, so a shared system text costs nothing."""

    def __init__(self, mistral: MistralFormat, serialized: str | None, slow: Any, controls: frozenset[str]) -> None:
        self.draft = mistral.pieces
        self._serialized, self._slow, self._controls = serialized, slow, controls

    def _encode(self, texts: list[str]) -> Flat:
        if self._serialized is None:
            return flatten(
                [self._slow.encode(text, add_special_tokens=False, split_special_tokens=True) for text in texts]
            )
        return _text_encoder(self._serialized, self._controls)(pa.array(texts, pa.large_string()))

    def text_ids(self, text: str) -> list[int]:
        return list(self._encode([text])[0].tolist())

    def tokenize(self, drafts: list[Any]) -> list[np.ndarray]:
        numbers: dict[str, int] = {}
        flat: list[int] = []
        for draft in drafts:
            for piece, learned in draft:
                flat += (
                    (numbers.setdefault(piece, len(numbers)), 0, learned)
                    if type(piece) is str
                    else (-1, piece, learned)
                )
        pieces = np.array(flat, np.int64).reshape(-1, 3)
        ids, offsets = self._encode(list(numbers))
        ends = np.append(0, np.cumsum(np.append(np.diff(offsets), 1)[pieces[:, 0]]))
        out = np.empty(ends[-1], np.int32)
        _gather(ids.copy(), offsets.copy(), pieces, out)  # copies have one numba type, whichever engine made them
        return [out[start:end] for start, end in pairwise(ends[np.cumsum([0, *map(len, drafts)])].tolist())]


@lru_cache(maxsize=2)
def _disguised_tokenizer(serialized: str, spellings: tuple[tuple[str, str], ...]) -> Tokenizer:
    spec = _respelled(json.loads(serialized), dict(spellings))
    spec["added_tokens"] = [*spec["added_tokens"], added_token(2**31 - 1, MEDIA_MARK)]
    return Tokenizer.from_str(json.dumps(spec))


class OwnTemplate:
    """A tokenizer's own chat template. The whole text is tokenized at once, as `apply_chat_template` does it."""

    def __init__(self, renderer: Renderer, serialized: str | None, slow: Any, special_ids: dict[str, int]) -> None:
        self.draft = renderer
        self._serialized, self._slow = serialized, slow
        self._spellings = tuple((token, renderer.disguised(token)) for token in special_ids)
        self._ids = {disguised: special_ids[token] for token, disguised in self._spellings} | {MEDIA_MARK: MEDIA_ID}

    def _encode(self, drafts: list[Any]) -> list[tuple[list[int], Any]]:
        if self._serialized is None:
            return [self._encode_slowly(*draft) for draft in drafts]
        tokenizer = _disguised_tokenizer(self._serialized, self._spellings)
        encodings = tokenizer.encode_batch([text for text, _ in drafts], add_special_tokens=False)
        media = tokenizer.token_to_id(MEDIA_MARK)
        return [
            (
                [MEDIA_ID if token == media else token for token in one.ids] if MEDIA_MARK in text else one.ids,
                one.offsets,
            )
            for one, (text, _) in zip(encodings, drafts, strict=True)
        ]

    def _encode_slowly(self, text: str, spans: list[tuple[int, int]]) -> tuple[list[int], Any]:
        """Without offsets, the text is cut at the spans' ends as well."""
        controls = re.finditer("|".join(map(re.escape, sorted(self._ids, key=len, reverse=True))), text)
        cuts = {0, len(text), *(cut for span in [*spans, *(match.span() for match in controls)] for cut in span)}
        ids: list[int] = []
        offsets = []
        for start, end in pairwise(sorted(cuts)):
            piece = text[start:end]
            found = (
                [self._ids[piece]]
                if piece in self._ids
                else self._slow.encode(piece, add_special_tokens=False, split_special_tokens=True)
            )
            ids += found
            offsets += [(start, end)] * len(found)
        return ids, offsets

    def text_ids(self, text: str) -> list[int]:
        return self._encode([(text, [])])[0][0]

    def tokenize(self, drafts: list[Any]) -> list[np.ndarray]:
        chats = []
        for (found, offsets), (_, spans) in zip(self._encode(drafts), drafts, strict=True):
            ids, bounds = np.array(found, np.int32), np.array(offsets, np.int64).reshape(-1, 2)
            signed = np.where(ids == MEDIA_ID, MEDIA_SLOT, ~ids)
            for start, end in spans:
                learned = slice(
                    max(np.searchsorted(bounds[:, 1], start, "right"), 1), np.searchsorted(bounds[:, 0], end)
                )
                signed[learned] = ids[learned]
            chats.append(signed)
        return chats
