"""Reading and writing a tokenizer as one file. A format that would give other ids is refused, with the reason.

Besides `tokenizer.json` there are two formats. tiktoken's rank files have `base64(bytes) rank` on each line, and no
merges, pattern or special tokens. In the `.model` files of minbpe and BatchBPE, ids 0 to 255 are the bytes, and each
merge takes the next id:

    minbpe v1           a version, which may be any text
    [a-z]+|.            the pattern
    1                   the number of special tokens
    <|end|> 258         each one's text and id
    97 98               each merge's left and right id
    256 99
"""

import base64
import binascii
import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import read_json
from hf_dataprep.io.small_files import read_lines, read_start
from hf_dataprep.io.writing import finished_file
from hf_dataprep.remote.spec import (
    BYTE_TOKENS,
    Spec,
    build_spec,
    is_byte_level,
    merges_of,
    pattern_of,
    unspell,
    unused_token,
)
from hf_dataprep.tokenizer import patterns
from hf_dataprep.tokenizer.options import MAX_ID
from hf_dataprep.tokenizer.patterns import O200K

Ranks = Mapping[bytes, int]
Merge = tuple[bytes, bytes]
FileKind = Literal["json", "tekken", "tiktoken", "sentencepiece", "model"]

MAX_TOKEN_BYTES = 4096  # in a rank or .model file: finding the merges of a token takes the square of its length

_UNRANKED = 2**62
_HEADER_LINES = 3  # of a .model file
_WHOLE_TEXT = r"[\s\S]+"  # what an empty pattern means

_HEAD_BYTES = 400
# A protobuf message whose first field is a token: that field's tag and length, then the same for the token's text.
_SENTENCEPIECE_START = re.compile(rb"\n.\n.", re.DOTALL)
_SENTENCEPIECE_SCORE_TAG = b"\x15"
_TEKKEN_START = re.compile(rb'\{\s*"config"')
_FIRST_RANK_LINE = re.compile(rb"[A-Za-z0-9+/]+=*[ \t]+\d+\s")
_RANK_LINE_OF_A_BYTE = re.compile(rb"[\r\n][A-Za-z0-9+/]{2}==\W+\d+\s")  # for a rank file whose first line is wrong


class KnownRanks(NamedTuple):
    sha256: str  # of the published file, which is what `format_ranks` writes
    pattern: str  # a name or a regex
    first_free_id: int  # above the special tokens that any publisher puts after these ranks


# Published ranks are known by their content, not their name.
# Only the whole file counts. Other vocabularies start with one of these, and have a pattern of their own.
KNOWN_RANKS = {
    "r50k_base": KnownRanks("306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930", "gpt2", 50_257),
    "p50k_base": KnownRanks("94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069", "gpt2", 50_284),
    "cl100k_base": KnownRanks("223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7", "gpt4", 100_277),
    "o200k_base": KnownRanks("446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d", O200K, 201_088),
    "Llama 3": KnownRanks("82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55", "gpt4", 128_256),
    "Llama 4": KnownRanks("d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed", O200K, 202_048),
    "Qwen": KnownRanks("b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186", "qwen", 151_851),
}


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
        return spec_from_ranks(ranks, pattern or pattern_of_ranks(recognise(ranks), str(path)), special_tokens or {})
    if pattern is not None or special_tokens is not None:
        raise DataprepError(f"{path} has its own pattern and special tokens. Those options are for rank files.")
    if kind == "model":
        return _read_model(path)
    if kind == "json":
        spec = read_json(path)
        if is_byte_level(spec):
            return spec
    raise DataprepError(f"{path} is not a byte-level BPE tokenizer.")


def check_special_ids(ranks: Ranks, special_tokens: Mapping[str, int]) -> None:
    shared_ids = set(special_tokens.values()).intersection(ranks.values())
    if shared_ids:
        raise DataprepError(
            f"The id {min(shared_ids)} belongs to both a rank and a special token. Renumber the latter."
        )


def spec_from_ranks(ranks: Ranks, pattern: str, special_tokens: Mapping[str, int]) -> Spec:
    check_special_ids(ranks, special_tokens)
    merges, unreachable = implied_merges(ranks)
    vocabulary = {token: ranks[token] for token in _by_rank(ranks)}
    return build_spec(vocabulary, merges, patterns.resolve(pattern), special_tokens, ignore_merges=bool(unreachable))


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


def read_ranks(path: Path) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    entry_count = 0
    for number, line in enumerate(read_lines(path), 1):
        fields = line.split()
        if not fields:
            continue
        try:
            token_field, rank_field = fields
            token = binascii.a2b_base64(token_field, strict_mode=True)
            rank = int(rank_field)
        except ValueError:
            raise DataprepError(f'{path}, line {number}: expected "base64 rank"; got {line[:60]!r}.') from None
        if len(token) > MAX_TOKEN_BYTES or not 0 <= rank < MAX_ID:
            raise DataprepError(
                f"{path}, line {number}: a token may have {MAX_TOKEN_BYTES:,} bytes, and a rank from 0 to "
                f"{MAX_ID - 1:,}. Correct the line."
            )
        ranks[token] = rank
        entry_count += 1

    if len(set(ranks.values())) != entry_count:
        raise DataprepError(f"{path} repeats a token or a rank. Give each its own line.")
    if not all(byte in ranks for byte in BYTE_TOKENS):
        raise DataprepError(f"{path} lacks some of the 256 single bytes. Give the whole rank file, not an extension.")
    return ranks


def format_ranks(ranks: Ranks) -> bytes:
    lines = (b"%b %d\n" % (base64.b64encode(token), ranks[token]) for token in _by_rank(ranks))
    return b"".join(lines)


def _by_rank(ranks: Ranks) -> list[bytes]:
    """The tokens, lowest rank first."""
    return sorted(ranks, key=ranks.__getitem__)


def segment(word: bytes, ranks: Ranks, fewest: int = 1) -> list[bytes]:
    """Join the neighbours that spell the lowest rank, as tiktoken does, until none can or `fewest` tokens are left."""
    tokens = [word[at : at + 1] for at in range(len(word))]
    pair_ranks = [ranks.get(word[at : at + 2], _UNRANKED) for at in range(len(word) - 1)]
    while len(tokens) > fewest:
        lowest = min(pair_ranks)
        if lowest == _UNRANKED:
            break
        at = pair_ranks.index(lowest)
        tokens[at] += tokens.pop(at + 1)
        del pair_ranks[at]
        # The pairs on both sides are new.
        if at > 0:
            pair_ranks[at - 1] = ranks.get(tokens[at - 1] + tokens[at], _UNRANKED)
        if at < len(pair_ranks):
            pair_ranks[at] = ranks.get(tokens[at] + tokens[at + 1], _UNRANKED)
    return tokens


class _ImpliedMerges(NamedTuple):
    merges: list[Merge]
    unreachable: list[bytes]  # tokens that no merge makes, which tiktoken gives only for a whole chunk


def implied_merges(ranks: Ranks) -> _ImpliedMerges:
    """The merges that give tiktoken's ids.

    Wherever a token forms, its bytes have merged as they would alone, so only one pair can ever make it.
    """
    merges = []
    unreachable = []
    for token in _by_rank(ranks):
        sub_tokens = segment(token, ranks, fewest=2)
        if len(sub_tokens) == 2:
            merges.append((sub_tokens[0], sub_tokens[1]))
        elif len(token) > 1:
            unreachable.append(token)
    return _ImpliedMerges(merges, unreachable)


def recognise(ranks: Ranks) -> KnownRanks | None:
    sha256 = hashlib.sha256(format_ranks(ranks)).hexdigest()
    return next((known for known in KNOWN_RANKS.values() if known.sha256 == sha256), None)


def pattern_of_ranks(known: KnownRanks | None, name: str) -> str:
    """For when the user names none. A wrong pattern gives other ids with no error, so none is guessed."""
    if known is None:
        raise DataprepError(
            f"{name} is a rank file, which holds no pattern, and its ranks are not well known. Give `pattern`: the one "
            "that it was trained with. For a job without that option, use ManaTokenizer.from_file(file, pattern=...)."
        )
    return known.pattern


def _read_model(path: Path) -> Spec:
    lines = read_lines(path)
    special_tokens = _read_special_tokens(path, lines)
    tokens = list(BYTE_TOKENS)
    merges = []
    first_merge = _HEADER_LINES + len(special_tokens)
    for number, line in enumerate(lines[first_merge:], first_merge + 1):
        fields = line.split()
        if not fields:
            continue
        ids = [_parse_id(field, below=len(tokens)) for field in fields]
        if len(ids) != 2 or ids[0] is None or ids[1] is None:
            raise _unknown_format(path, number)
        left, right = tokens[ids[0]], tokens[ids[1]]
        if len(left) + len(right) > MAX_TOKEN_BYTES:  # each line can double the length
            raise DataprepError(f"{path}, line {number}: a token may have {MAX_TOKEN_BYTES:,} bytes. Check it.")
        merges.append((left, right))
        tokens.append(left + right)

    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    special_ids = dict(special_tokens)
    if len(vocabulary) < len(tokens) or any(token_id < len(tokens) for token_id in special_ids.values()):
        raise DataprepError(f"{path} gives one token two ids, or one id two tokens, which tokenizer.json cannot hold.")
    return build_spec(vocabulary, merges, patterns.resolve(lines[1] or _WHOLE_TEXT), special_ids)


def _read_special_tokens(path: Path, lines: list[str]) -> list[tuple[str, int]]:
    count = _parse_id(lines[_HEADER_LINES - 1].strip(), below=MAX_ID) if len(lines) >= _HEADER_LINES else None
    if count is None:
        raise _unknown_format(path, _HEADER_LINES)
    special_tokens = []
    for index in range(_HEADER_LINES, _HEADER_LINES + count):
        line = lines[index] if index < len(lines) else ""
        text, _, id_field = line.strip().rpartition(" ")
        token_id = _parse_id(id_field, below=MAX_ID)
        if not text or token_id is None:
            raise _unknown_format(path, index + 1)
        special_tokens.append((text, token_id))
    return special_tokens


def _parse_id(field: str, below: int) -> int | None:
    try:
        number = int(field)
    except ValueError:
        return None
    return number if 0 <= number < below else None


def _unknown_format(path: Path, line_number: int) -> DataprepError:
    return DataprepError(
        f"{path}, line {line_number}: not a tokenizer file that we know. A .model file has a version line, a pattern, "
        'the number of special tokens, "text id" for each, then "left right" for each merge.'
    )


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

    lines = ["minbpe v1", plain.pattern, str(len(special_tokens))]
    lines += [f"{text} {token_id}" for text, token_id in special_tokens.items()]
    lines += [f"{plain.ids[left]} {plain.ids[right]}" for left, right in plain.merges]
    return "".join(f"{line}\n" for line in lines).encode()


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
