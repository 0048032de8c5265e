"""The tokenizer that a job changes: tiktoken's ranks, or a `tokenizer.json`. Any other is refused."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import tiktoken
import xxhash

from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.model.files import folder_of
from hf_dataprep.remote.spec import (
    Spec,
    is_byte_level,
    merges_of,
    spell,
    unspell,
    with_added_tokens,
    without_gaps,
)
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.formats import (
    KnownRanks,
    check_special_ids,
    format_ranks,
    pattern_of_ranks,
    read_ranks,
    recognise,
    sniff,
    spec_from_ranks,
)
from hf_dataprep.tokenizer.loading import digest, load_tokenizer, locate, serialize, tokenizer_name
from hf_dataprep.tokenizer.options import MAX_ID, TokenizerLike, is_location
from hf_dataprep.vocab.chunking import SPACE_MARK, Chunker, PipelineChunker
from hf_dataprep.vocab.segmenting import NO_ID, Extension, MergeSegmenter, RankSegmenter, Segmenter, merge_rows

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


_STEPS = ("normalizer", "pre_tokenizer", "decoder")

Kind = Literal["ranks", "byte-level", "sentencepiece"]

# The files for tiktoken that are saved beside a tokenizer whose base was ranks.
NEW_RANKS = "new.tiktoken"
ALL_RANKS = "extended.tiktoken"
_RANK_SETTINGS = "tiktoken_config.json"
_FORMAT_VERSION = 1

_BYTE_ALPHABET = frozenset(spell(bytes(range(256))))


class FileRules(NamedTuple):
    """The rules in a base's own `tokenizer.json`, where transformers replaces them.

    A class such as `GPT2Tokenizer` takes the vocabulary from the file and builds the rest from code, so SmolLM2's rule
    for digits is lost on loading. Programs that read the file directly still follow it. Each reader keeps its ids if
    the saved folder has the base's class and the base file's rules.
    """

    steps: Spec
    ignore_merges: bool

    @classmethod
    def of(cls, spec: Spec) -> "FileRules":
        return cls({step: spec.get(step) for step in _STEPS}, bool(spec["model"].get("ignore_merges")))

    def applied_to(self, spec: Spec) -> Spec:
        return spec | self.steps | {"model": spec["model"] | {"ignore_merges": self.ignore_merges}}


def has_own_class(tokenizer: "PreTrainedTokenizerBase") -> bool:
    """Whether its class is one model's, as against the generic class that follows the file."""
    return type(tokenizer).__module__.startswith("transformers.models.")


@dataclass
class _Base:
    name: str
    kind: Kind
    digest: str
    segmenter: Segmenter
    chunker: Chunker
    added: dict[str, int]  # special and other added tokens
    first_free_id: int

    def spell(self, token: bytes) -> str:
        """The token as `tokenizer.json` writes it."""
        return token.decode() if self.kind == "sentencepiece" else spell(token)

    @property
    def rows_needed(self) -> int:
        """The fewest embedding rows that the base's model can have. Models often lack rows for added tokens."""
        return 1 + max(self.segmenter.tokens.keys() - self.added.values())


@dataclass
class RankBase(_Base):
    """A rank file, a folder that holds one, or a tiktoken `Encoding`."""

    segmenter: RankSegmenter
    pattern: str
    may_hide_special_tokens: bool  # a rank file does not list them, so ids that look free may be taken

    def vocabulary(self) -> dict[str, int]:
        """The id of each token, as transformers gives them."""
        return {spell(token): token_id for token, token_id in self.segmenter.ids.items()} | self.added

    def extended_ranks(self, extension: Extension) -> dict[bytes, int]:
        return self.segmenter.ids | extension.ids

    def extended_spec(self, extension: Extension) -> Spec:
        """The `tokenizer.json` of the base with the new tokens."""
        return without_gaps(spec_from_ranks(self.extended_ranks(extension), self.pattern, self.added))

    def encoding_with(self, ranks: dict[bytes, int]) -> tiktoken.Encoding:
        """An encoding that has the base's pattern and special tokens, and these ranks."""
        return tiktoken.Encoding("extended", pat_str=self.pattern, mergeable_ranks=ranks, special_tokens=self.added)


@dataclass
class MergeBase(_Base):
    """A byte-level or SentencePiece-style BPE, as transformers loads it."""

    segmenter: MergeSegmenter
    tokenizer: "PreTrainedTokenizerBase"
    spec: Spec
    file_rules: FileRules | None = None  # those of its own `tokenizer.json`, if transformers has replaced them

    def vocabulary(self) -> dict[str, int]:
        return self.spec["model"]["vocab"] | self.added

    def extended_spec(self, extension: Extension) -> Spec:
        model = self.spec["model"]
        new_tokens = {self.spell(token): token_id for token, token_id in extension.ids.items()}
        # Added tokens go into the vocabulary, or `tokenizers` would renumber them after the new tokens.
        vocabulary = model["vocab"] | self.added | new_tokens
        merges = [list(pair) for pair in merges_of(self.spec)]
        merges += [[self.spell(left), self.spell(right)] for left, right in extension.merges]
        spec = self.spec | {"model": model | {"vocab": vocabulary, "merges": merges}}
        return without_gaps(with_added_tokens(spec, spec["added_tokens"]))


Base = RankBase | MergeBase


def write_rank_folder(folder: Path, base: RankBase, extension: Extension) -> None:
    (folder / NEW_RANKS).write_bytes(format_ranks(extension.ids))
    (folder / ALL_RANKS).write_bytes(format_ranks(base.extended_ranks(extension)))
    settings = {"format_version": _FORMAT_VERSION, "pattern": base.pattern, "special_tokens": base.added}
    write_json(folder / _RANK_SETTINGS, settings)


def open_base(base: TokenizerLike, pattern: str | None = None, special_tokens: Mapping[str, int] | None = None) -> Base:
    """`pattern` and `special_tokens` are for a rank file, which holds neither."""
    name = tokenizer_name(base)
    path = locate(base) if is_location(base) else None
    if path is not None and path.is_file() and sniff(path) == "tiktoken":
        ranks = read_ranks(path)
        known = recognise(ranks) if pattern is None or special_tokens is None else None
        return open_ranks(
            name, ranks, patterns.resolve(pattern or pattern_of_ranks(known, name)), special_tokens, known
        )
    if pattern is not None or special_tokens is not None:
        raise DataprepError(f"{name} has its own pattern and special tokens. Those options are for rank files.")
    if isinstance(base, tiktoken.Encoding):
        known = None if base._special_tokens else recognise(base._mergeable_ranks)
        return open_ranks(base.name, base._mergeable_ranks, base._pat_str, base._special_tokens, known)
    if path is not None and (path / _RANK_SETTINGS).is_file():
        folder = local_folder(base, "tokenizer", [ALL_RANKS, _RANK_SETTINGS])  # `locate` does not download the ranks
        return _open_rank_folder(name, folder)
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
    check_special_ids(ranks, added)
    rank_ids = np.fromiter(ranks.values(), np.int64, len(ranks))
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


def _open_rank_folder(name: str, folder: Path) -> RankBase:
    file = folder / _RANK_SETTINGS
    settings = read_json(file)
    version = settings.get("format_version")
    if version != _FORMAT_VERSION:
        raise DataprepError(f"{file} has format {version}; we read {_FORMAT_VERSION}. Upgrade hf_dataprep.")
    pattern = settings.get("pattern")
    special_tokens = settings.get("special_tokens")
    if not isinstance(pattern, str) or not isinstance(special_tokens, dict):
        raise DataprepError(f"{file} is damaged: it lacks its pattern or special tokens. Fetch or write it again.")
    return open_ranks(name, read_ranks(folder / ALL_RANKS), pattern, special_tokens)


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
        file_rules=_replaced_rules(tokenizer, spec),
    )


def _replaced_rules(tokenizer: "PreTrainedTokenizerBase", spec: Spec) -> FileRules | None:
    """The rules of the file that the tokenizer was loaded from, if they are not those of its `spec`."""
    folder = folder_of(tokenizer) if has_own_class(tokenizer) else None
    if folder is None or not (folder / "tokenizer.json").is_file():
        return None
    stored = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = stored["model"].get("vocab")
    is_same_tokenizer = isinstance(vocabulary, dict) and vocabulary.items() <= spec["model"]["vocab"].items()
    if not is_same_tokenizer or FileRules.of(stored) == FileRules.of(spec):
        return None
    return FileRules.of(stored)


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
