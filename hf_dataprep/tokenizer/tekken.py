"""Mistral's `tekken.json`: ranks as in tiktoken, whose ids come after those of a block of special tokens.

ids   0 <unk>   1 <s>   2 </s>   3 [INST]   ...   999 <SPECIAL_999>   1000 rank 0   1001 rank 1   ...
"""

import binascii
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.guard import read_json
from hf_dataprep.remote.spec import BYTE_TOKENS, Spec, build_spec
from hf_dataprep.tokenizer.formats import MAX_TOKEN_BYTES, Merge
from hf_dataprep.tokenizer.options import MAX_ID

FILE_NAME = "tekken.json"
HEADER_KEY = "tekken_header"  # among a tokenizer's settings, which `save_pretrained` keeps
NAMED_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}

Content = Mapping[str, Any]  # the parsed file

# A file up to v7 may leave its special tokens out, and then has these.
_EARLY_VERSIONS = ("v1", "v2", "v3", "v7")
_EARLY_SPECIAL_TOKENS = (
    "<unk>",
    "<s>",
    "</s>",
    "[INST]",
    "[/INST]",
    "[AVAILABLE_TOOLS]",
    "[/AVAILABLE_TOOLS]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
    "[TOOL_CALLS]",
    "[IMG]",
    "<pad>",
    "[IMG_BREAK]",
    "[IMG_END]",
    "[PREFIX]",
    "[MIDDLE]",
    "[SUFFIX]",
    "[SYSTEM_PROMPT]",
    "[/SYSTEM_PROMPT]",
    "[TOOL_CONTENT]",
)


class Header(TypedDict):
    """What the file says besides its tokens. A `tokenizer.json` has no place for most of it."""

    version: str | None  # of the chat format
    pattern: str
    vocab_size: int  # with the special tokens
    image: dict[str, int]
    model_settings: dict[str, Any] | None


def is_tekken(content: object) -> bool:
    """Whether parsed JSON is a tekken file, whatever its name and the order of its keys."""
    if not isinstance(content, Mapping):
        return False
    return isinstance(content.get("config"), Mapping) and isinstance(content.get("vocab"), list)


def read_content(path: Path) -> Content:
    content = read_json(path)
    if not is_tekken(content):
        raise DataprepError(f'{path} is not a tekken file, which has "config" and "vocab". Download it again.')
    return content


def header_of(content: Content, path: Path) -> Header:
    config = content["config"]
    if "pattern" not in config:
        raise DataprepError(f"{path} lacks config.pattern. Download it again.")
    return {
        "version": config.get("version"),
        "pattern": config["pattern"],
        "vocab_size": config.get("default_vocab_size") or len(content["vocab"]) + _count_special_ids(content),
        "image": content.get("multimodal") or content.get("image") or {},  # the first is its name in some older files
        "model_settings": content.get("model_settings_builder"),
    }


def spec_of(content: Content, path: Path) -> Spec:
    """The `tokenizer.json` that gives the file's ids."""
    header = header_of(content, path)
    special_tokens = _special_tokens(content, path)
    ranked = _ranked_tokens(content, header["vocab_size"] - len(special_tokens), path)
    ids = {token: token_id for token_id, token in enumerate(ranked, start=len(special_tokens))}

    spec = build_spec(ids, find_merges(ranked), header["pattern"], special_tokens, ignore_merges=True)
    # With no step here, transformers would make one of its own.
    post_processor = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": False, "use_regex": True}
    return spec | {"post_processor": post_processor}


def special_tokens_of(content: Content) -> list[str]:
    """Those that have a name, in the order of their ids."""
    if content.get("special_tokens") is None:
        return list(_EARLY_SPECIAL_TOKENS)
    return [entry["token_str"] for entry in sorted(content["special_tokens"], key=lambda entry: entry["rank"])]


def template_beside(path: Path) -> str | None:
    """The chat template that is saved in the file's folder."""
    jinja_file = path.with_name("chat_template.jinja")
    if jinja_file.is_file():
        return jinja_file.read_text(encoding="utf-8")
    for json_file in (path.with_name("chat_template.json"), path.with_name("tokenizer_config.json")):
        template = read_json(json_file).get("chat_template") if json_file.is_file() else None
        if isinstance(template, str):
            return template
    return None


def find_merges(ranked: list[bytes]) -> list[Merge]:
    """The merges of `formats.implied_merges`, several times faster. `ranked` starts with the 256 bytes, in order.

    Only shorter tokens take part in making a token. So all tokens of one length are merged at once, by the merges
    found so far, and the two sub-tokens that are left of each are its own merge.
    """
    from hf_dataprep.tokenizer.merging import NOT_A_TOKEN, merge_chunks, merge_table  # it imports numba, which is slow

    lengths = np.fromiter(map(len, ranked), np.int64, len(ranked))
    byte_ranks = np.arange(len(BYTE_TOKENS), dtype=np.int32)
    merges = np.zeros((len(ranked), 3), np.int64)  # for each rank: left, right, and that rank
    has_merge = np.zeros(len(ranked), bool)

    for length in np.unique(lengths[lengths > 1]):
        ranks = np.flatnonzero(lengths == length)
        data = np.frombuffer(bytearray().join(ranked[rank] for rank in ranks.tolist()), np.uint8)
        bounds = np.arange(0, len(data) + 1, length, dtype=np.int64)
        no_shortcuts = np.full(len(ranks), NOT_A_TOKEN, np.int32)
        table = merge_table(merges.compress(has_merge, axis=0))
        sub_tokens, starts = merge_chunks(table, byte_ranks, data, bounds, no_shortcuts)

        is_pair = np.diff(starts) == 2
        made = ranks[is_pair]
        lefts = starts[:-1][is_pair]
        merges[made] = np.column_stack([sub_tokens[lefts], sub_tokens[lefts + 1], made])
        has_merge[made] = True

    pairs = zip(merges[has_merge, 0].tolist(), merges[has_merge, 1].tolist(), strict=True)
    return [(ranked[left], ranked[right]) for left, right in pairs]


def _count_special_ids(content: Content) -> int:
    return int(content["config"].get("default_num_special_tokens") or len(special_tokens_of(content)))


def _special_tokens(content: Content, path: Path) -> dict[str, int]:
    entries = content.get("special_tokens")
    version = content["config"].get("version")
    if entries is None and version not in _EARLY_VERSIONS:
        raise DataprepError(
            f'{path} has version {version!r} and no "special_tokens", which only a file up to v7 may leave out. '
            "Download it again."
        )

    named = special_tokens_of(content)
    count = _count_special_ids(content)
    ranks_have_gaps = entries is not None and {entry["rank"] for entry in entries} != set(range(len(entries)))
    if ranks_have_gaps or len(set(named)) != len(named) or not len(named) <= count < MAX_ID:
        raise DataprepError(
            f"The special tokens of {path} must be distinct, with ranks that count from 0, and no more than "
            "config.default_num_special_tokens. Download it again."
        )
    fillers = [f"<SPECIAL_{token_id}>" for token_id in range(len(named), count)]
    return {token: token_id for token_id, token in enumerate(named + fillers)}


def _ranked_tokens(content: Content, count: int, path: Path) -> list[bytes]:
    """The first `count`. A file lists more tokens than its model uses."""
    entries = content["vocab"][:count]
    tokens = [binascii.a2b_base64(entry["token_bytes"]) for entry in entries]
    is_whole = (
        [entry["rank"] for entry in entries] == list(range(len(entries)))
        and len(set(tokens)) == count
        and tuple(tokens[: len(BYTE_TOKENS)]) == BYTE_TOKENS
        and max(map(len, tokens)) <= MAX_TOKEN_BYTES
    )
    if not is_whole:
        raise DataprepError(
            f"The vocab of {path} must have {count:,} distinct tokens of up to {MAX_TOKEN_BYTES:,} bytes, in the order "
            "of their ranks and starting with the 256 single bytes. Download it again."
        )
    return tokens
