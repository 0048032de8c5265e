"""Encodes the segments of many chats at once."""

from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import NDArray

from hf_dataprep.bpe.engines.bulk import BulkEncoder, Flat, flatten
from hf_dataprep.bpe.loading import digest
from hf_dataprep.chat.model import MEDIA_MARK, Chat, Fields
from hf_dataprep.chat.options import TemplateName
from hf_dataprep.chat.templates.interface import MEDIA_SLOT, SignedIds
from hf_dataprep.chat.templates.mistral.detection import tekken_header
from hf_dataprep.chat.templates.mistral.repairs import serialize_as_mistral
from hf_dataprep.chat.templates.mistral.segments import MistralFormat, Segment
from hf_dataprep.chat.templates.mistral.settings import ModelSettings
from hf_dataprep.chat.templates.mistral.versions import VERSIONS, control_ids
from hf_dataprep.chat.templates.tokenizing import MEDIA_ID, added_ids, plain_text_ids, respelled, special_ids
from hf_dataprep.engine.cache import cached_bytes
from hf_dataprep.io.rows.arrow import text_array

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# The columns of a table with a row for each segment. A segment has either a text's number or an id.
_TEXT_NUMBER = 0
_ID = 1
_IS_LEARNED = 2
_NO_TEXT = -1


class MistralTemplate:
    """A `Template`. The distinct texts of a batch are encoded in bulk, so a shared system text costs nothing."""

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        name: TemplateName,
        puts_images_first: bool,
        arguments: Fields,
        allowed_special: Collection[str],
    ) -> None:
        controls = control_ids(tokenizer, name)
        header = tekken_header(tokenizer)
        settings = ModelSettings(name, header["model_settings"] if header else None, arguments)
        self._format = MistralFormat(VERSIONS[name], controls, settings, puts_images_first)
        self.serialized = serialize_as_mistral(tokenizer, header)
        self._slow_tokenizer = None if self.serialized else tokenizer

        added_controls = controls.keys() & added_ids(tokenizer).keys()
        reserved = special_ids(tokenizer).keys() | added_controls
        self._reserved_tokens = tuple(sorted(reserved - set(allowed_special)))

    def draft(self, chat: Chat) -> list[Segment]:
        return self._format.segments(chat)

    def tokenize(self, drafts: list[list[Segment]]) -> list[SignedIds]:
        texts, segments = _tabulate(drafts)
        signed_ids, segment_starts = _signed_ids(segments, *self._encode(texts))
        first_segments = np.cumsum([0, *map(len, drafts)])
        chat_starts = segment_starts[first_segments].tolist()
        return [signed_ids[start:end] for start, end in pairwise(chat_starts)]

    def text_ids(self, text: str) -> list[int]:
        ids, _ = self._encode([text])
        return ids.tolist()

    def _encode(self, texts: list[str]) -> Flat:
        if self.serialized is None:
            return flatten([plain_text_ids(self._slow_tokenizer, text) for text in texts])
        encoder = text_encoder(self.serialized, self._reserved_tokens)
        return encoder(text_array(texts))


def _tabulate(drafts: list[list[Segment]]) -> tuple[list[str], NDArray[np.int64]]:
    """The distinct texts, and the table of all the segments."""
    text_numbers: dict[str, int] = {}
    cells: list[int] = []
    for draft in drafts:
        for value, is_learned in draft:
            if isinstance(value, str):
                text_number = text_numbers.setdefault(value, len(text_numbers))
                cells += (text_number, 0, is_learned)
            else:
                cells += (_NO_TEXT, value, is_learned)
    return list(text_numbers), np.array(cells, np.int64).reshape(-1, 3)


def _signed_ids(segments: NDArray[np.int64], text_ids: NDArray[np.int32], text_offsets: NDArray[np.int64]) -> Flat:
    """The ids of every segment end to end, and where each segment's start."""
    text_numbers = segments[:, _TEXT_NUMBER]
    is_text = text_numbers != _NO_TEXT
    # A segment that is one id is copied from the end of the pool, as a text is from its start.
    pool = np.concatenate([text_ids, segments[:, _ID].astype(np.int32)])
    pool_starts = np.where(is_text, text_offsets[text_numbers], len(text_ids) + np.arange(len(segments)))
    lengths = np.append(np.diff(text_offsets), 1)[text_numbers]
    starts = np.append(0, np.cumsum(lengths))

    ids = pool[np.arange(starts[-1]) + np.repeat(pool_starts - starts[:-1], lengths)]
    ids ^= np.repeat(segments[:, _IS_LEARNED].astype(np.int32) - 1, lengths)  # `id ^ -1` is its complement
    ids[starts[:-1][~is_text & (segments[:, _ID] == MEDIA_ID)]] = MEDIA_SLOT
    return ids, starts


@lru_cache(maxsize=2)
def text_encoder(serialized: str, reserved_tokens: tuple[str, ...]) -> BulkEncoder:
    """An encoder that gives none of the reserved tokens. It is kept here so that templates stay small to pickle."""

    def without_reserved_tokens() -> bytes:
        # No text holds the mark by now, so none can spell a token that starts with it.
        spec = respelled(msgspec.json.decode(serialized), {token: MEDIA_MARK + token for token in reserved_tokens})
        for token in spec["added_tokens"]:
            token["special"] = token["content"].startswith(MEDIA_MARK)
        return msgspec.json.encode(spec)

    content = cached_bytes(("without reserved tokens", digest(serialized), reserved_tokens), without_reserved_tokens)
    return BulkEncoder(content.decode(), special_tokens_as_text=True)
