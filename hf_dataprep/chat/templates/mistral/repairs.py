"""Two faults of conversions to transformers, which make a tokenizer split text differently from Mistral."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from hf_dataprep.bpe.formats.tekken import Header
from hf_dataprep.bpe.loading import load_tokenizer, serialize, tokenizer_name
from hf_dataprep.bpe.mana.spec import build_spec
from hf_dataprep.bpe.snapshots import TokenizerSnapshot

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)


def serialize_as_mistral(tokenizer: "PreTrainedTokenizerBase", header: Header | None) -> str | None:
    """The `tokenizer.json` that gives Mistral's ids, if there is one. `header` is that of its tekken file."""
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
