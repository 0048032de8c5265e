"""Encodes the segments of many chats at once, with a tokenizer that splits text as Mistral's own does."""

import json
import logging
from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import NDArray

from hf_dataprep.chat.choices import TemplateName
from hf_dataprep.chat.messages import MEDIA_MARK, Chat, Fields, SignedIds
from hf_dataprep.chat.mistral.segments import MistralFormat, Segment
from hf_dataprep.chat.mistral.versions import VERSIONS, ModelSettings, control_ids, tekken_header
from hf_dataprep.chat.template import MEDIA_ID, MEDIA_SLOT, added_ids, plain_text_ids, respelled, special_ids
from hf_dataprep.core.cache import cached_bytes
from hf_dataprep.io.arrow import text_array
from hf_dataprep.remote.spec import build_spec
from hf_dataprep.tokenizer.bulk import BulkEncoder, Flat, flatten
from hf_dataprep.tokenizer.loading import digest, load_tokenizer, serialize, tokenizer_name
from hf_dataprep.tokenizer.snapshots import TokenizerSnapshot
from hf_dataprep.tokenizer.tekken import Header

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


logger = logging.getLogger(__name__)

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
        self.stop_ids = [controls["</s>"]]
        self.serialized = _serialize_as_mistral(tokenizer, header)
        self._slow_tokenizer = None if self.serialized else tokenizer

        added_controls = controls.keys() & added_ids(tokenizer).keys()
        reserved = special_ids(tokenizer).keys() | added_controls
        self._reserved_tokens = tuple(sorted(reserved - set(allowed_special)))

    def draft(self, chat: Chat) -> list[Segment]:
        return self._format.segments(chat)

    sketch = draft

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
        encoder = _text_encoder(self.serialized, self._reserved_tokens)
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
def _text_encoder(serialized: str, reserved_tokens: tuple[str, ...]) -> BulkEncoder:
    """An encoder that gives none of the reserved tokens. It is kept here so that templates stay small to pickle."""

    def without_reserved_tokens() -> bytes:
        # No text holds the mark by now, so none can spell a token that starts with it.
        spec = respelled(msgspec.json.decode(serialized), {token: MEDIA_MARK + token for token in reserved_tokens})
        for token in spec["added_tokens"]:
            token["special"] = token["content"].startswith(MEDIA_MARK)
        return msgspec.json.encode(spec)

    content = cached_bytes(("without reserved tokens", digest(serialized), reserved_tokens), without_reserved_tokens)
    return BulkEncoder(content.decode(), special_tokens_as_text=True)


def _serialize_as_mistral(tokenizer: "PreTrainedTokenizerBase", header: Header | None) -> str | None:
    """The `tokenizer.json` that gives Mistral's ids, if there is one. `header` is that of its tekken file.

    It mends two faults of conversions to transformers: another pattern, and other rules for white space.
    """
    if header is None:
        return _with_mistrals_white_space(tokenizer)

    serialized = serialize(tokenizer)
    has_own_vocabulary = tokenizer.vocab_size != header["vocab_size"]  # an extension may need its own pattern
    if serialized is None or has_own_vocabulary or json.dumps(header["pattern"]) in serialized:
        return serialized
    logger.warning(
        "%s splits text by another pattern than its tekken file. Chats are encoded with that file's, as Mistral does.",
        tokenizer_name(tokenizer),
    )
    return _with_pattern(serialized, header["pattern"])


def _with_pattern(serialized: str, pattern: str) -> str:
    """The same tokens and merges, applied as in a tekken file."""
    spec = json.loads(serialized)
    repaired = build_spec({}, [], pattern, {}, ignore_merges=True)
    repaired["added_tokens"] = spec["added_tokens"]
    repaired["model"] |= {"vocab": spec["model"]["vocab"], "merges": spec["model"]["merges"]}
    return json.dumps(repaired)


def _with_mistrals_white_space(tokenizer: "PreTrainedTokenizerBase") -> str | None:
    """`LlamaTokenizer` treats leading white space differently from Mistral, so rebuild it from its original file."""
    if not getattr(tokenizer, "class_name", type(tokenizer).__name__).startswith("LlamaTokenizer"):
        return serialize(tokenizer)
    if isinstance(tokenizer, TokenizerSnapshot):
        tokenizer = load_tokenizer(tokenizer.name_or_path)

    for file in _sentencepiece_files(tokenizer):
        rebuilt = load_tokenizer(file)
        added_later = [token for token_id, token in tokenizer.added_tokens_decoder.items() if token_id >= len(rebuilt)]
        rebuilt.add_tokens(added_later)
        if len(rebuilt) == len(tokenizer):
            return serialize(rebuilt)
    serialized = serialize(tokenizer)
    return serialized and _with_sentencepieces_white_space(serialized)


def _with_sentencepieces_white_space(serialized: str) -> str:
    """For want of that file. SentencePiece puts a space before every text, and joins runs of spaces last."""
    spec = json.loads(serialized)
    if (spec["pre_tokenizer"] or {}).get("type") != "Metaspace":
        return serialized
    spec["pre_tokenizer"]["prepend_scheme"] = "always"
    # Metaspace adds no space to a text that starts with one.
    doubles_first_space = {"type": "Replace", "pattern": {"Regex": r"\A[ ▁]"}, "content": "▁▁"}
    spec["normalizer"] = spec["normalizer"] or doubles_first_space
    spec["model"]["merges"].sort(key=lambda pair: not "".join(pair).strip("▁ "))
    return json.dumps(spec)


def _sentencepiece_files(tokenizer: "PreTrainedTokenizerBase") -> list[Path]:
    """The files that a tokenizer may have been converted from, the likeliest first."""
    candidates = []
    if getattr(tokenizer, "vocab_file", None):
        candidates.append(Path(tokenizer.vocab_file))
    if tokenizer.name_or_path:
        folder = Path(tokenizer.name_or_path)
        candidates += [folder / "tokenizer.model", *folder.glob("tokenizer.model.v*")]
    return [file for file in candidates if file.is_file()]
