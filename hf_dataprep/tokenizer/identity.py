"""What a tokenizer does, however its files are spelled: its digest, and the tokens that start and end a text.

A digest reads `tokens:N:VOCABULARY:RULES`. VOCABULARY is a hash of the token at each of the N ids, and RULES is a hash
of all else that decides a text's ids. Reports store it, so what goes into either hash must never change.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias, Union

import msgspec
import xxhash

from hf_dataprep.core.cache import cached_bytes
from hf_dataprep.errors import DataprepError
from hf_dataprep.remote.spec import GPT2_PATTERN, Spec
from hf_dataprep.tokenizer.loading import digest, load_tokenizer, serialize

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


# A loaded tokenizer, a snapshot, or the text of a `tokenizer.json`.
Opened: TypeAlias = Union["PreTrainedTokenizerBase", str]

_PREFIX = "tokens:"
# All that shows the rules of a tokenizer that has no `tokenizer.json`.
_PROBE = " It's  ÉCOLE e\u0301cole ﬁn 12345.6\tx_y(z);\r\n\n  می\u200cخواهم 机器学习 😀 "

# The likeliest first: Phi has an unused `</s>`, and in Gemma that is an HTML tag.
_TEXT_ENDS = (
    "<|endoftext|>",
    "<|end_of_text|>",
    "<\uff5cend▁of▁sentence\uff5c>",
    "<eos>",
    "<EOS_TOKEN>",
    "[EOS]",
    "</s>",
)
_TURN_ENDS = (
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|EOT|>",
    "<|end|>",
    "<|return|>",
    "<end_of_turn>",
    "<turn|>",
    "<|end_of_turn|>",
    "<|END_OF_TURN_TOKEN|>",
    "[|endofturn|]",
)
_TURN_STARTS = ("<|im_start|>", "<|start|>", "<|start_header_id|>", "<start_of_turn>", "<|turn>", "<|user|>")


def tokenizer_digest(tokenizer: Opened) -> str:
    """Equal for tokenizers with the same tokens, merges, normaliser, pre-tokenizer and ids around a text."""
    tokenizer = _unwrapped(tokenizer)
    serialized = _serialized(tokenizer)
    if serialized is None and not isinstance(tokenizer, str):
        return _spelled(tokenizer.get_vocab(), tokenizer(_PROBE, verbose=False)["input_ids"])

    def make() -> bytes:
        spec = msgspec.json.decode(str(serialized))
        try:
            return _spelled(_vocabulary(spec), _rules(spec)).encode()
        except (TypeError, LookupError):  # `tokenizers` takes a list where an object belongs
            raise DataprepError("The tokenizer's tokenizer.json is damaged. Fetch or write it again.") from None

    return cached_bytes(("tokenizer digest", digest(str(serialized))), make).decode()


def has_digest(tokenizer: Opened, stated: str | None) -> bool:
    """Whether it is the tokenizer that a report names. Older reports hold a hash of its file, or none."""
    if stated is not None and stated.startswith(_PREFIX):
        return stated == tokenizer_digest(tokenizer)
    tokenizer = _unwrapped(tokenizer)
    serialized = _serialized(tokenizer)
    if serialized is None and not isinstance(tokenizer, str):
        return stated in (None, digest(repr(sorted(tokenizer.get_vocab().items()))))
    return stated == digest(str(serialized))


def has_other_tokens(tokenizer: "PreTrainedTokenizerBase", stated: str | None) -> bool:
    """Whether the digest shows that some id stood for another token. Tokens that were added since do not count."""
    if stated is None or not stated.startswith(_PREFIX):
        return False
    count, _, hashes = stated.removeprefix(_PREFIX).partition(":")
    if not count.isdecimal():
        return True
    serialized = _serialized(_unwrapped(tokenizer))
    vocabulary = _vocabulary(msgspec.json.decode(serialized)) if serialized else tokenizer.get_vocab()
    return not hashes.startswith(_hash(_by_id(vocabulary)[: int(count)]))


def end_of_text_id(tokenizer: "PreTrainedTokenizerBase") -> int | None:
    """The id that ends a document: the end of text, where there is one beside the end of a turn, and else the EOS.

    A chat model's EOS often ends a turn. Its vocabulary still has the token that stood between documents in its
    pretraining, and nothing but the token's name says so.
    """
    added = _added_tokens(tokenizer)
    eos_id: int | None = tokenizer.eos_token_id
    eos_token = next((token for token, token_id in added.items() if token_id == eos_id), None)
    ends_turns = eos_token is not None and (eos_token in _TURN_ENDS or eos_token in str(tokenizer.chat_template or ""))
    if eos_id is None or (ends_turns and eos_token not in _TEXT_ENDS):
        return next((added[token] for token in _TEXT_ENDS if token in added), eos_id)
    return eos_id


def start_of_text_id(tokenizer: "PreTrainedTokenizerBase") -> int | None:
    """The id that a document follows: the BOS, unless that starts a turn, and else the end of the document before."""
    added = _added_tokens(tokenizer)
    bos_id: int | None = tokenizer.bos_token_id
    if bos_id is None or bos_id in (added.get(token) for token in _TURN_STARTS):
        return end_of_text_id(tokenizer)
    return bos_id


def _added_tokens(tokenizer: "PreTrainedTokenizerBase") -> dict[str, int]:
    try:
        return {token.content: token_id for token_id, token in tokenizer.added_tokens_decoder.items()}
    except (AttributeError, NotImplementedError):  # transformers' wrapper of `mistral-common` has none
        return {}


def _unwrapped(tokenizer: Opened) -> Opened:
    """transformers' wrapper of `mistral-common` hides its vocabulary, so its file stands for it."""
    file = getattr(tokenizer, "_tokenizer_path", None)
    return load_tokenizer(file) if file else tokenizer


def _serialized(tokenizer: Opened) -> str | None:
    return tokenizer if isinstance(tokenizer, str) else serialize(tokenizer)


def _spelled(vocabulary: dict[str, int], rules: object) -> str:
    return f"{_PREFIX}{len(vocabulary)}:{_hash(_by_id(vocabulary))}:{_hash(rules)}"


def _hash(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(value, order="sorted"))


def _by_id(vocabulary: dict[str, int]) -> list[tuple[int, str]]:
    return sorted(zip(vocabulary.values(), vocabulary, strict=True))


def _vocabulary(spec: Spec) -> dict[str, int]:
    stored = spec["model"]["vocab"]
    own = stored if isinstance(stored, dict) else {token: token_id for token_id, (token, _) in enumerate(stored)}
    return own | {token["content"]: token["id"] for token in spec.get("added_tokens") or []}


def _rules(spec: Spec) -> Spec:
    normalizers = [_settings(step) for step in _steps(spec.get("normalizer"), "normalizers")]
    flags = ["single_word", "lstrip", "rstrip", *(["normalized"] if normalizers else [])]
    added = spec.get("added_tokens") or []
    return {
        "model": _model_rules(spec["model"]),
        "added_tokens": sorted((token["id"], [flag for flag in flags if token.get(flag)]) for token in added),
        "normalizers": normalizers,
        "pre_tokenizers": list(_pre_tokenizers(spec)),
        "around_a_text": _ids_around_a_text(spec),
    }


def _steps(part: Spec | None, key: str) -> Iterator[Spec]:
    """A sequence of one step is that step, and an empty one is none."""
    if part and part["type"] == "Sequence":
        for step in part[key]:
            yield from _steps(step, key)
    elif part:
        yield part


def _settings(step: Spec) -> Spec:
    """A setting that is off may be spelled as false, as null, as an empty string, or not at all."""
    return {key: value for key, value in step.items() if value}


def _model_rules(model: Spec) -> Spec:
    rules = {key: value for key, value in model.items() if key not in ("type", "vocab")}
    if isinstance(model["vocab"], list):
        rules["scores"] = [float(score) for _, score in model["vocab"]]
    if "merges" in model:
        rules["merges"] = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
        if model.get("byte_fallback") or not model.get("unk_token"):  # then it never gives an unknown token
            rules |= {"unk_token": None, "fuse_unk": None}
    return _settings(rules)


def _pre_tokenizers(spec: Spec) -> Iterator[Spec]:
    for step in _steps(spec.get("pre_tokenizer"), "pretokenizers"):
        if step["type"] == "ByteLevel":  # which is up to three steps in one
            if step.get("add_prefix_space"):
                yield {"type": "PrefixSpace"}
            if step.get("use_regex", True):
                yield {"type": "Split", "pattern": {"Regex": GPT2_PATTERN}, "behavior": "Isolated"}
            yield {"type": "ByteLevel"}
        elif step["type"] == "Metaspace":
            scheme = step.get("prepend_scheme", "always") if step.get("add_prefix_space", True) else "never"
            yield {"type": "Metaspace", "mark": step["replacement"], "scheme": scheme, "split": step.get("split", True)}
        else:
            yield _settings(step)


def _ids_around_a_text(spec: Spec) -> list[int | None]:
    """What the post-processor makes of one text, for which None stands."""
    ids: list[int | None] = [None]
    for step in _steps(spec.get("post_processor"), "processors"):
        if step["type"] == "TemplateProcessing":
            inner, ids = ids, []
            for piece in step["single"]:
                ids += inner if "Sequence" in piece else step["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
        elif step["type"] in ("BertProcessing", "RobertaProcessing"):
            ids = [step["cls"][1], *ids, step["sep"][1]]
    return ids
