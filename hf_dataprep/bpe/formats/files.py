"""Import and export of `tokenizer.json`, tiktoken's rank files and minbpe's `.model` files, with identical ids."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from hf_dataprep.bpe.chunks import patterns
from hf_dataprep.bpe.formats.ranks import MAX_ID, MAX_TOKEN_BYTES, Ranks, format_ranks, implied_merges, read_ranks
from hf_dataprep.bpe.mana.spec import Spec, build_spec, is_byte_level, merges_of, pattern_of, unspell, unused_token
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.folders import Location, finished_file
from hf_dataprep.io.reports import read_json
from hf_dataprep.io.small_files import read_lines
from hf_dataprep.io.streams import DamagedFile, WatchedReader, utf8_pieces

_RANK_LINE = re.compile(rb"\A[A-Za-z0-9+/]+=*[ \t]+\d+\s|[\r\n][A-Za-z0-9+/]{2}==\W+\d+\s")  # the first, or a byte's
_WHOLE_TEXT = r"[\s\S]+"  # what an empty pattern means in a .model file


def sniff(path: Path) -> str:
    """One of "json", "tekken", "tiktoken", "sentencepiece" or "model". Several share the name `tokenizer.model`."""
    try:
        with path.open("rb") as file:
            head = next(utf8_pieces(WatchedReader(file)), b"")[:400]
    except (OSError, DamagedFile) as error:
        raise DataprepError(f"{path} cannot be read: {getattr(error, 'strerror', error)}. Check the file.") from None
    if re.match(rb"\n.\n.", head, re.DOTALL) and b"\x15" in head[:40]:
        return "sentencepiece"
    head = head.lstrip()
    if head.startswith(b"{"):
        return "tekken" if re.match(rb'\{\s*"config"', head) else "json"
    return "tiktoken" if _RANK_LINE.search(head) else "model"


def spec_from_ranks(ranks: Ranks, pattern: str, special_tokens: Mapping[str, int]) -> Spec:
    if clash := set(special_tokens.values()) & set(ranks.values()):
        raise DataprepError(f"The id {min(clash)} belongs to both a rank and a special token. Renumber the latter.")
    merges, unreachable = implied_merges(ranks)
    ordered = dict(sorted(ranks.items(), key=lambda item: item[1]))
    return build_spec(ordered, merges, patterns.resolve(pattern), special_tokens, ignore_merges=bool(unreachable))


def _read_model(path: Path) -> Spec:
    lines, number = read_lines(path), 3
    tokens, merges, special_tokens = [bytes([byte]) for byte in range(256)], [], {}
    try:
        first_merge = 4 + int(lines[2])
        for number in range(4, first_merge):
            text, token_id = lines[number - 1].strip().rsplit(" ", 1)
            special_tokens[text] = range(MAX_ID).index(int(token_id))
        for number in range(first_merge, len(lines) + 1):
            if fields := lines[number - 1].split():
                left, right = (tokens[int(field) if field.isdigit() else len(tokens)] for field in fields)
                merges.append((left, right))
                tokens.append(left + right)
                if len(tokens[-1]) > MAX_TOKEN_BYTES:  # each line can double it
                    raise OverflowError
    except OverflowError:
        raise DataprepError(f"{path}, line {number}: a token may have {MAX_TOKEN_BYTES:,} bytes. Check it.") from None
    except (ValueError, IndexError):
        raise DataprepError(
            f"{path}, line {number}: not a tokenizer file that we know. A .model file has a version line, a pattern, "
            "the number of special tokens, `text id` for each, then `left right` for each merge."
        ) from None
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    if len(vocabulary) < len(tokens) or min(special_tokens.values(), default=len(tokens)) < len(tokens):
        raise DataprepError(f"{path} gives one token two ids, or one id two tokens, which tokenizer.json cannot hold.")
    return build_spec(vocabulary, merges, patterns.resolve(lines[1] or _WHOLE_TEXT), special_tokens)


def read_spec(file: Location, pattern: str | None = None, special_tokens: Mapping[str, int] | None = None) -> Spec:
    kind = sniff(path := Path(file))
    if kind == "tiktoken":
        return spec_from_ranks(read_ranks(path), pattern or "qwen", special_tokens or {})
    if pattern is not None or special_tokens is not None:
        raise DataprepError(f"{path} has its own pattern and special tokens. Those options are for rank files.")
    spec = _read_model(path) if kind == "model" else read_json(path) if kind == "json" else {}
    if not is_byte_level(spec):
        raise DataprepError(f"{path} is not a byte-level BPE tokenizer.")
    return spec


def _plain_parts(spec: Spec, refusal: str) -> tuple[dict[bytes, int], list[tuple[bytes, bytes]], str]:
    """What both plain formats hold, if the tokenizer does nothing more."""
    pattern, added = pattern_of(spec), spec["added_tokens"]
    if pattern is None or spec.get("normalizer"):
        raise DataprepError(f"{refusal}: it normalises text, or splits it by more than one pattern.")
    if '"SpecialToken"' in json.dumps(spec.get("post_processor")) or "cls" in (spec.get("post_processor") or {}):
        raise DataprepError(f"{refusal}: it puts special tokens around every text.")
    if odd := [one for one in added if not one["special"] or one["lstrip"] or one["rstrip"] or one["single_word"]]:
        raise DataprepError(f"{refusal}: the added token {odd[0]['content']!r} is not a plain special token.")
    if not patterns.matches_everything(pattern):
        raise DataprepError(f"{refusal}: its pattern leaves some text unmatched, which that format drops.")
    special = {token["content"] for token in added}
    vocabulary = spec["model"]["vocab"].items()
    ranks = {unspell(token): rank for token, rank in vocabulary if token not in special and token != unused_token(rank)}
    if max(map(len, ranks)) > MAX_TOKEN_BYTES:
        raise DataprepError(f"{refusal}: it has a token of over {MAX_TOKEN_BYTES:,} bytes.")
    return ranks, [(unspell(left), unspell(right)) for left, right in merges_of(spec)], pattern


def _as_ranks(spec: Spec) -> bytes:
    refusal = "A rank file cannot give this tokenizer's ids"
    ranks, merges, _ = _plain_parts(spec, refusal)
    made = [ranks[left + right] for left, right in merges]
    lowest = min((rank for token, rank in ranks.items() if len(token) > 1), default=None)
    if made != sorted(made) or lowest != (made[0] if made else None):
        raise DataprepError(f"{refusal}: it has stop words, or its ids are not in the order of its merges.")
    implied, unreachable = implied_merges(ranks)
    if not set(implied) <= set(merges) or (unreachable and not spec["model"].get("ignore_merges")):
        raise DataprepError(f"{refusal}: tiktoken would reach some stop words or tokens by other merges.")
    return format_ranks(ranks)


def _as_model(spec: Spec) -> bytes:
    refusal = "A .model file cannot give this tokenizer's ids"
    ranks, merges, pattern = _plain_parts(spec, refusal)
    tokens = [bytes([byte]) for byte in range(256)] + [left + right for left, right in merges]
    if ranks != {token: rank for rank, token in enumerate(tokens)}:
        raise DataprepError(
            f"{refusal}: it has stop words, or its ids are not the 256 bytes and then one for each merge."
        )
    if spec["model"].get("ignore_merges") and implied_merges(ranks)[0] != merges:
        raise DataprepError(f"{refusal}: it has stop words, which merges alone do not reach.")
    special = [f"{token['content']} {token['id']}" for token in spec["added_tokens"]]
    if re.search(r"[\r\n]", pattern) or pattern != pattern.strip() or any(len(line.split()) != 2 for line in special):
        raise DataprepError(f"{refusal}: its pattern or a special token has white space that the format would lose.")
    pairs = (f"{ranks[left]} {ranks[right]}" for left, right in merges)
    return "".join(f"{line}\n" for line in ["minbpe v1", pattern, len(special), *special, *pairs]).encode()


def write_spec(spec: Spec, file: Location, overwrite: bool = False) -> Path:
    """The extension chooses the format."""
    writers = {
        ".json": lambda spec: json.dumps(spec, ensure_ascii=False).encode(),
        ".tiktoken": _as_ranks,
        ".model": _as_model,
    }
    if (writer := writers.get(Path(file).suffix.lower())) is None:
        raise DataprepError(f"{file} must end in one of {', '.join(writers)}, which chooses the format.")
    content = writer(spec)
    with finished_file(file, overwrite) as staging:
        staging.write_bytes(content)
    return Path(file)
