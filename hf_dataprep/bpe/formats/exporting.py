"""Writing a tokenizer as one file. A format that would give other ids is refused, with the reason."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.formats.minbpe import format_model
from hf_dataprep.bpe.formats.ranks import Merge, format_ranks, implied_merges
from hf_dataprep.bpe.limits import MAX_TOKEN_BYTES
from hf_dataprep.bpe.mana.spec import BYTE_TOKENS, Spec, merges_of, pattern_of, unspell, unused_token
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.writing import finished_file


def write_spec(spec: Spec, file: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """The extension chooses the format."""
    formatters = {".json": _as_json, ".tiktoken": _as_ranks, ".model": _as_model}
    extension = Path(file).suffix.lower()
    if extension not in formatters:
        raise DataprepError(f"{file} must end in one of {', '.join(formatters)}, which chooses the format.")
    content = formatters[extension](spec)
    with finished_file(file, overwrite) as draft:
        draft.write_bytes(content)
    return Path(file)


def _as_json(spec: Spec) -> bytes:
    return json.dumps(spec, ensure_ascii=False).encode()


def _as_ranks(spec: Spec) -> bytes:
    refusal = "A rank file cannot give this tokenizer's ids"
    plain = _as_plain_bpe(spec, refusal)

    merged_ids = [plain.ids[left + right] for left, right in plain.merges]
    first_merged_id = merged_ids[0] if merged_ids else None
    first_long_id = min((token_id for token, token_id in plain.ids.items() if len(token) > 1), default=None)
    if merged_ids != sorted(merged_ids) or first_long_id != first_merged_id:
        raise DataprepError(f"{refusal}: it has stop words, or its ids are not in the order of its merges.")

    # tiktoken takes a chunk that is a token as it is, as `ignore_merges` does.
    implied = implied_merges(plain.ids)
    has_other_merges = not set(implied.merges) <= set(plain.merges)
    if has_other_merges or (implied.unreachable and not spec["model"].get("ignore_merges")):
        raise DataprepError(f"{refusal}: tiktoken would reach some stop words or tokens by other merges.")
    return format_ranks(plain.ids)


def _as_model(spec: Spec) -> bytes:
    refusal = "A .model file cannot give this tokenizer's ids"
    plain = _as_plain_bpe(spec, refusal)

    tokens_in_order = [*BYTE_TOKENS, *(left + right for left, right in plain.merges)]
    if plain.ids != {token: token_id for token_id, token in enumerate(tokens_in_order)}:
        raise DataprepError(
            f"{refusal}: it has stop words, or its ids are not the 256 bytes and then one for each merge."
        )
    if spec["model"].get("ignore_merges") and implied_merges(plain.ids).merges != plain.merges:
        raise DataprepError(f"{refusal}: it has stop words, which merges alone do not reach.")

    special_tokens = {token["content"]: token["id"] for token in spec["added_tokens"]}
    pattern_fits_a_line = plain.pattern == plain.pattern.strip() and not re.search(r"[\r\n]", plain.pattern)
    if not pattern_fits_a_line or any(len(text.split()) != 1 for text in special_tokens):
        raise DataprepError(f"{refusal}: its pattern or a special token has white space that the format would lose.")
    return format_model(plain.pattern, special_tokens, plain.merges, plain.ids)


class _PlainBpe(NamedTuple):
    """All that a rank file or a .model file can say of ordinary text."""

    ids: dict[bytes, int]
    merges: list[Merge]
    pattern: str


def _as_plain_bpe(spec: Spec, refusal: str) -> _PlainBpe:
    """Refuse a tokenizer that does anything more."""
    pattern = pattern_of(spec)
    if pattern is None or spec.get("normalizer"):
        raise DataprepError(f"{refusal}: it normalises text, or splits it by more than one pattern.")
    post_processor = spec.get("post_processor") or {}
    if '"SpecialToken"' in json.dumps(post_processor) or "cls" in post_processor:  # a template, or BERT's way
        raise DataprepError(f"{refusal}: it puts special tokens around every text.")
    for token in spec["added_tokens"]:
        if not token["special"] or token["lstrip"] or token["rstrip"] or token["single_word"]:
            raise DataprepError(f"{refusal}: the added token {token['content']!r} is not a plain special token.")
    if not patterns.matches_everything(pattern):
        raise DataprepError(f"{refusal}: its pattern leaves some text unmatched, which that format drops.")

    special_tokens = {token["content"] for token in spec["added_tokens"]}
    ids = {
        unspell(token): token_id
        for token, token_id in spec["model"]["vocab"].items()
        if token not in special_tokens and token != unused_token(token_id)
    }
    if max(map(len, ids)) > MAX_TOKEN_BYTES:
        raise DataprepError(f"{refusal}: it has a token of over {MAX_TOKEN_BYTES:,} bytes.")
    merges = [(unspell(left), unspell(right)) for left, right in merges_of(spec)]
    return _PlainBpe(ids, merges, pattern)
