"""Telling tokenizer files apart, and reading a `tokenizer.json`, a rank file or a `.model` file with identical ids."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.formats.known_ranks import pattern_of, recognise
from hf_dataprep.bpe.formats.minbpe import read_model
from hf_dataprep.bpe.formats.ranks import Ranks, by_rank, implied_merges, read_ranks
from hf_dataprep.bpe.mana.spec import Spec, build_spec, is_byte_level
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.small_files import read_start
from hf_dataprep.io.storage.json_files import read_json

FileKind = Literal["json", "tekken", "tiktoken", "sentencepiece", "model"]

_HEAD_BYTES = 400
# A protobuf message whose first field is a token: that field's tag and length, then the same for the token's text.
_SENTENCEPIECE_START = re.compile(rb"\n.\n.", re.DOTALL)
_SENTENCEPIECE_SCORE_TAG = b"\x15"
_TEKKEN_START = re.compile(rb'\{\s*"config"')
_FIRST_RANK_LINE = re.compile(rb"[A-Za-z0-9+/]+=*[ \t]+\d+\s")
_RANK_LINE_OF_A_BYTE = re.compile(rb"[\r\n][A-Za-z0-9+/]{2}==\W+\d+\s")  # for a rank file whose first line is wrong


def sniff(path: Path) -> FileKind:
    """By its content, since several kinds share the name `tokenizer.model`."""
    head = read_start(path)[:_HEAD_BYTES]
    if _SENTENCEPIECE_START.match(head) and _SENTENCEPIECE_SCORE_TAG in head[:40]:
        return "sentencepiece"
    head = head.lstrip()
    if _TEKKEN_START.match(head):
        return "tekken"
    if head.startswith(b"{"):
        return "json"
    if _FIRST_RANK_LINE.match(head) or _RANK_LINE_OF_A_BYTE.search(head):
        return "tiktoken"
    return "model"


def read_spec(
    file: str | os.PathLike[str], pattern: str | None = None, special_tokens: Mapping[str, int] | None = None
) -> Spec:
    """`pattern` and `special_tokens` are for a rank file, which holds neither."""
    path = Path(file)
    kind = sniff(path)
    if kind == "tiktoken":
        ranks = read_ranks(path)
        return spec_from_ranks(ranks, pattern or pattern_of(recognise(ranks), str(path)), special_tokens or {})
    if pattern is not None or special_tokens is not None:
        raise DataprepError(f"{path} has its own pattern and special tokens. Those options are for rank files.")
    if kind == "model":
        return read_model(path)
    if kind == "json":
        spec = read_json(path)
        if is_byte_level(spec):
            return spec
    raise DataprepError(f"{path} is not a byte-level BPE tokenizer.")


def spec_from_ranks(ranks: Ranks, pattern: str, special_tokens: Mapping[str, int]) -> Spec:
    shared_ids = set(special_tokens.values()) & set(ranks.values())
    if shared_ids:
        raise DataprepError(
            f"The id {min(shared_ids)} belongs to both a rank and a special token. Renumber the latter."
        )
    merges, unreachable = implied_merges(ranks)
    vocabulary = {token: ranks[token] for token in by_rank(ranks)}
    return build_spec(vocabulary, merges, patterns.resolve(pattern), special_tokens, ignore_merges=bool(unreachable))
