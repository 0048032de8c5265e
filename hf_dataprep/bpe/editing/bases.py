"""The tokenizer to extend, opened as one of three kinds: ranks, byte-level merges, or SentencePiece-style merges."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.editing.chunking import MARK, Chunker, PipelineChunker
from hf_dataprep.bpe.editing.segmenting import Extension, MergeSegmenter, RankSegmenter, Segmenter
from hf_dataprep.bpe.formats.files import sniff, spec_from_ranks
from hf_dataprep.bpe.formats.ranks import MAX_ID, read_ranks
from hf_dataprep.bpe.loading import digest, is_location, load_tokenizer, locate, serialize, tokenizer_name
from hf_dataprep.bpe.mana.spec import Spec, is_byte_level, merges_of, spell, unspell, with_added_tokens, without_gaps
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.artifacts import local_folder
from hf_dataprep.io.reports import read_json

NEW_RANKS, ALL_RANKS, RANK_SETTINGS = "new.tiktoken", "extended.tiktoken", "tiktoken_config.json"
RANK_FORMAT_VERSION = 1
MAX_GAP = 2**20  # each id in a gap gets an entry
_QWEN_RANKS, _QWEN_START = 151_643, 151_851  # its 208 special tokens lie between
_BYTE_ALPHABET = frozenset(spell(bytes(range(256))))
logger = logging.getLogger(__name__)


@dataclass
class Base:
    name: str
    kind: str  # "ranks", "byte-level" or "sentencepiece"
    digest: str
    segmenter: Segmenter
    chunker: Chunker
    added: dict[str, int]  # special and other added tokens
    first_free_id: int
    pattern: str = ""  # of ranks
    may_hide_special_tokens: bool = False
    tokenizer: Any = None  # of the other kinds, with its `tokenizer.json`
    spec: Spec = field(default_factory=dict)

    def spell(self, token: bytes) -> str:
        return token.decode() if self.kind == "sentencepiece" else spell(token)

    def choose_start(self, start_id: int | None) -> int:
        free = self.first_free_id
        if start_id is None:
            if self.may_hide_special_tokens:
                logger.warning(f"A rank file lists no special tokens. If any has an id from {free} up, set start_id.")
            return free
        if (start_id := check_whole("start_id", start_id, 0, min(free + MAX_GAP, MAX_ID))) < free:
            raise DataprepError(
                f"start_id {start_id} would collide with {self.name}, whose tokens and special tokens run to "
                f"{free - 1}. Use {free} or more."
            )
        return start_id

    def extended_spec(self, extension: Extension) -> Spec:
        if self.kind == "ranks":
            return without_gaps(spec_from_ranks(self.segmenter.ids | extension.ids, self.pattern, self.added))
        model = self.spec["model"]
        # Added tokens go into the vocabulary, or `tokenizers` would renumber them after the new tokens.
        vocabulary = model["vocab"] | self.added | {self.spell(token): i for token, i in extension.ids.items()}
        merges = [*map(list, merges_of(self.spec)), *([*map(self.spell, pair)] for pair in extension.merges)]
        spec = self.spec | {"model": model | {"vocab": vocabulary, "merges": merges}}
        return without_gaps(with_added_tokens(spec, spec["added_tokens"]))


def open_base(base: Any, pattern: str | None = None, special_tokens: Mapping[str, int] | None = None) -> Base:
    name, path = tokenizer_name(base), locate(base) if is_location(base) else None
    if path and path.is_file() and sniff(path) == "tiktoken":
        return _from_ranks(name, read_ranks(path), patterns.resolve(pattern or "qwen"), special_tokens)
    if pattern is not None or special_tokens is not None:
        raise DataprepError(f"{name} has its own pattern and special tokens. Those options are for rank files.")
    if hasattr(base, "_mergeable_ranks"):  # a tiktoken Encoding
        return _from_ranks(base.name, base._mergeable_ranks, base._pat_str, base._special_tokens or None)
    if path and (path / RANK_SETTINGS).is_file():
        return _from_rank_folder(name, local_folder(base, "tokenizer", [ALL_RANKS, RANK_SETTINGS]))
    return _from_tokenizer(name, load_tokenizer(path or base))


def _from_rank_folder(name: str, folder: Path) -> Base:
    settings = read_json(file := folder / RANK_SETTINGS)
    if (version := settings.get("format_version")) != RANK_FORMAT_VERSION:
        raise DataprepError(f"{file} has format {version}; we read {RANK_FORMAT_VERSION}. Upgrade hf_dataprep.")
    if not (isinstance(settings.get("pattern"), str) and isinstance(settings.get("special_tokens"), dict)):
        raise DataprepError(f"{file} is damaged: it lacks its pattern or special tokens. Fetch or write it again.")
    return _from_ranks(name, read_ranks(folder / ALL_RANKS), settings["pattern"], settings["special_tokens"])


def _from_ranks(name: str, ranks: dict[bytes, int], pattern: str, special: Mapping[str, int] | None) -> Base:
    added = {token: check_whole(f"The id of {token}", i, 0, MAX_ID) for token, i in (special or {}).items()}
    if not all(bytes([byte]) in ranks for byte in range(256)):
        raise DataprepError(f"{name} lacks some of the 256 single bytes. Give the whole vocabulary.")
    if added and (clash := set(added.values()).intersection(ranks.values())):
        raise DataprepError(f"The id {min(clash)} belongs to both a rank and a special token. Renumber the latter.")
    numbers = np.fromiter(ranks.values(), np.int64, len(ranks))
    free = 1 + max([int(numbers.max()), *added.values()])
    if free > MAX_ID:
        raise DataprepError(f"{name} has the rank {free - 1}, and ids must stay below {MAX_ID:,}. Renumber it.")
    is_qwen = special is None and len(ranks) == free == _QWEN_RANKS
    return Base(
        name,
        "ranks",
        f"xxh3-128:{xxhash.xxh3_128_hexdigest(b''.join(ranks) + numbers.tobytes())}",
        RankSegmenter(ranks),
        Chunker(pattern, list(added)),
        added,
        _QWEN_START if is_qwen else free,
        pattern=pattern,
        may_hide_special_tokens=special is None and not is_qwen,
    )


def _refusal(name: str, cause: str) -> DataprepError:
    return DataprepError(
        f"{name} cannot be extended: {cause}. Give a byte-level BPE, a SentencePiece-style BPE with byte fallback, "
        "or a tiktoken rank file."
    )


def _from_tokenizer(name: str, tokenizer: Any) -> Base:
    if (serialized := serialize(tokenizer)) is None:
        raise _refusal(name, "this object has no tokenizer.json, though its folder or file may open")
    spec = json.loads(serialized)
    model, is_bytes = spec["model"], is_byte_level(spec)
    if "merges" not in model:
        raise _refusal(name, f"it is a {model.get('type')} tokenizer, which has no merges")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise _refusal(name, "its tokens mark the ends of words")
    if model.get("dropout"):
        raise _refusal(name, "it has dropout, so no word is always one token")
    chunker = PipelineChunker(spec)
    if not is_bytes and not (model.get("byte_fallback") and MARK in b"".join(chunker.split(["a b"])[0])):
        raise _refusal(name, "it is a BPE on characters, without byte fallback or without ▁ for spaces")

    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    vocabulary = model["vocab"] | added
    if is_bytes:
        ids = {unspell(token): i for token, i in vocabulary.items() if _BYTE_ALPHABET.issuperset(token)}
    else:
        ids = {token.encode(): i for token, i in vocabulary.items()}
    merges = [(vocabulary[left], vocabulary[right], vocabulary[left + right]) for left, right in merges_of(spec)]
    singles = [spell(bytes([byte])) if is_bytes else f"<0x{byte:02X}>" for byte in range(256)]
    unknown = vocabulary.get(model.get("unk_token"), -1)
    segmenter = MergeSegmenter(
        ids,
        np.array(merges, np.int64).reshape(-1, 3),
        np.array([model["vocab"].get(single, unknown) for single in singles], np.int32),
        by_character=not is_bytes,
        looks_up_chunks=is_bytes and bool(model.get("ignore_merges")),
    )
    kind, free = "byte-level" if is_bytes else "sentencepiece", 1 + max(vocabulary.values())
    return Base(name, kind, digest(serialized), segmenter, chunker, added, free, tokenizer=tokenizer, spec=spec)
