"""Opening what the user names as a base, and refusing the tokenizers that cannot be changed."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import tiktoken
import xxhash

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.editing.bases import Base, MergeBase, RankBase
from hf_dataprep.bpe.editing.chunking import SPACE_MARK, Chunker, PipelineChunker
from hf_dataprep.bpe.editing.file_rules import replaced_rules
from hf_dataprep.bpe.editing.rank_folder import ALL_RANKS, RANK_SETTINGS, read_rank_folder
from hf_dataprep.bpe.editing.segmenting import NO_ID, MergeSegmenter, RankSegmenter, merge_rows
from hf_dataprep.bpe.formats.files import sniff
from hf_dataprep.bpe.formats.known_ranks import KnownRanks, pattern_of, recognise
from hf_dataprep.bpe.formats.ranks import MAX_ID, read_ranks
from hf_dataprep.bpe.loading import digest, load_tokenizer, locate, serialize, tokenizer_name
from hf_dataprep.bpe.mana.spec import Spec, is_byte_level, merges_of, spell, unspell
from hf_dataprep.bpe.tokenizer_like import TokenizerLike, is_location
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.storage.artifacts import local_folder

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_BYTE_ALPHABET = frozenset(spell(bytes(range(256))))


def open_base(base: TokenizerLike, pattern: str | None = None, special_tokens: Mapping[str, int] | None = None) -> Base:
    """`pattern` and `special_tokens` are for a rank file, which holds neither."""
    name = tokenizer_name(base)
    path = locate(base) if is_location(base) else None
    if path is not None and path.is_file() and sniff(path) == "tiktoken":
        ranks = read_ranks(path)
        known = recognise(ranks) if pattern is None or special_tokens is None else None
        return open_ranks(name, ranks, patterns.resolve(pattern or pattern_of(known, name)), special_tokens, known)
    if pattern is not None or special_tokens is not None:
        raise DataprepError(f"{name} has its own pattern and special tokens. Those options are for rank files.")
    if isinstance(base, tiktoken.Encoding):
        known = None if base._special_tokens else recognise(base._mergeable_ranks)
        return open_ranks(base.name, base._mergeable_ranks, base._pat_str, base._special_tokens, known)
    if path is not None and (path / RANK_SETTINGS).is_file():
        folder = local_folder(base, "tokenizer", [ALL_RANKS, RANK_SETTINGS])  # `locate` does not download the ranks
        return open_ranks(name, *read_rank_folder(folder))
    return _from_tokenizer(name, load_tokenizer(path or base))


def open_ranks(
    name: str,
    ranks: dict[bytes, int],
    pattern: str,
    special_tokens: Mapping[str, int] | None,
    known: KnownRanks | None = None,
) -> RankBase:
    """`special_tokens` is None where they are unknown."""
    added = {
        token: check_whole(f"The id of {token}", token_id, 0, MAX_ID)
        for token, token_id in (special_tokens or {}).items()
    }
    if not all(bytes([byte]) in ranks for byte in range(256)):
        raise DataprepError(f"{name} lacks some of the 256 single bytes. Give the whole vocabulary.")
    rank_ids = np.fromiter(ranks.values(), np.int64, len(ranks))
    shared_ids = rank_ids[np.isin(rank_ids, list(added.values()))]
    if len(shared_ids):
        raise DataprepError(
            f"The id {shared_ids.min()} belongs to both a rank and a special token. Renumber the latter."
        )
    highest_id = max([int(rank_ids.max()), *added.values()])
    if highest_id >= MAX_ID:
        raise DataprepError(f"{name} has the rank {highest_id}, and ids must stay below {MAX_ID:,}. Renumber it.")

    content = b"".join(ranks) + rank_ids.tobytes()
    return RankBase(
        name=name,
        kind="ranks",
        digest=f"xxh3-128:{xxhash.xxh3_128_hexdigest(content)}",
        segmenter=RankSegmenter(ranks),
        chunker=Chunker(pattern, tuple(added)),
        added=added,
        first_free_id=known.first_free_id if known and not added else highest_id + 1,
        pattern=pattern,
        may_hide_special_tokens=special_tokens is None and known is None,
    )


def _from_tokenizer(name: str, tokenizer: "PreTrainedTokenizerBase") -> MergeBase:
    serialized = serialize(tokenizer)
    if serialized is None:
        raise _refusal(name, "this object has no tokenizer.json, though its folder or file may open")
    spec = json.loads(serialized)
    _check_is_plain_bpe(name, spec)
    chunker = PipelineChunker.from_spec(spec)
    if not is_byte_level(spec) and not _is_sentencepiece_style(spec, chunker):
        raise _refusal(name, "it is a BPE on characters, without byte fallback or without ▁ for spaces")

    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    vocabulary = spec["model"]["vocab"] | added
    return MergeBase(
        name=name,
        kind="byte-level" if is_byte_level(spec) else "sentencepiece",
        digest=digest(serialized),
        segmenter=_merge_segmenter(spec, vocabulary),
        chunker=chunker,
        added=added,
        first_free_id=1 + max(vocabulary.values()),
        tokenizer=tokenizer,
        spec=spec,
        file_rules=replaced_rules(tokenizer, spec),
    )


def _check_is_plain_bpe(name: str, spec: Spec) -> None:
    model = spec["model"]
    if "merges" not in model:
        raise _refusal(name, f"it is a {model.get('type')} tokenizer, which has no merges")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise _refusal(name, "its tokens mark the ends of words")
    if model.get("dropout"):
        raise _refusal(name, "it has dropout, so no word is always one token")


def _is_sentencepiece_style(spec: Spec, chunker: Chunker) -> bool:
    if not spec["model"].get("byte_fallback"):
        return False
    [chunks] = chunker.split(["a b"])
    return SPACE_MARK in b"".join(chunks)


def _refusal(name: str, cause: str) -> DataprepError:
    return DataprepError(
        f"{name} cannot be extended or pruned: {cause}. Give a byte-level BPE, a SentencePiece-style BPE with byte "
        "fallback, or a tiktoken rank file."
    )


def _merge_segmenter(spec: Spec, vocabulary: dict[str, int]) -> MergeSegmenter:
    """`vocabulary` includes the added tokens."""
    model = spec["model"]
    if is_byte_level(spec):
        ids = {unspell(token): token_id for token, token_id in vocabulary.items() if _BYTE_ALPHABET.issuperset(token)}
        byte_tokens = [spell(bytes([byte])) for byte in range(256)]
    else:
        ids = {token.encode(): token_id for token, token_id in vocabulary.items()}
        byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    merges = [(vocabulary[left], vocabulary[right], vocabulary[left + right]) for left, right in merges_of(spec)]
    unknown_id = vocabulary.get(model.get("unk_token"), NO_ID)
    return MergeSegmenter(
        ids=ids,
        merges=merge_rows(merges),
        byte_ids=np.array([model["vocab"].get(token, unknown_id) for token in byte_tokens], np.int32),
        by_character=not is_byte_level(spec),
        looks_up_chunks=is_byte_level(spec) and bool(model.get("ignore_merges")),
    )
