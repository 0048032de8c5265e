"""How `ManaTokenizer` encodes: plain texts by the quickest route, and everything else as a fast tokenizer would."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer
from transformers import BatchEncoding, PreTrainedTokenizerFast

from .spec import DataprepError, Spec

_BULK_CHARACTERS = 2000  # below this, setting up a batch costs more than it saves
_NEEDS_ENCODINGS = (
    "is_split_into_words",
    "keep_encodings",
    "return_offsets_mapping",
    "return_overflowing_tokens",
    "return_special_tokens_mask",
    "return_token_type_ids",
    "return_length",
    "sanitize_control_tokens",
)


class Backend:
    """`allowed` is the special tokens to read in text, or None for all."""

    def __init__(self, spec: Spec, allowed: frozenset[str] | None) -> None:
        self._as_text = allowed is not None
        if allowed:  # the switch below turns off all special tokens, so the allowed ones pose as ordinary added tokens
            tokens = [
                token | {"special": False} if token["content"] in allowed else token for token in spec["added_tokens"]
            ]
            spec = spec | {"added_tokens": tokens}
        self._serialized = json.dumps(spec)
        self.tokenizer = Tokenizer.from_str(self._serialized)
        self.tokenizer.encode_special_tokens = self._as_text
        self._adds_tokens = self.tokenizer.num_special_tokens_to_add(False) > 0

    @cached_property
    def _bulk(self) -> Any:
        try:
            from hf_dataprep.bpe.engines import BulkEncoder
        except ImportError:
            return None
        return BulkEncoder(self._serialized, self._as_text)

    @cached_property
    def _fast(self) -> Any:
        return PreTrainedTokenizerFast(tokenizer_object=self.tokenizer, split_special_tokens=self._as_text)

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        try:
            if sum(map(len, texts)) >= _BULK_CHARACTERS and self._bulk is not None:
                return list(self._bulk.encode_lists(texts))
            return [one.ids for one in self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        except (TypeError, UnicodeEncodeError):
            raise DataprepError("A text holds a lone surrogate, which has no UTF-8 form. Remove it.") from None

    def encode(self, owner: Any, text: Any, text_pair: Any, options: dict[str, Any]) -> BatchEncoding:
        texts = [text] if isinstance(text, str) else text
        truncation = getattr(options.get("truncation_strategy"), "value", "do_not_truncate")
        if (
            text_pair is not None
            or not isinstance(texts, list | tuple)
            or not all(isinstance(one, str) for one in texts)
            or any(map(options.get, _NEEDS_ENCODINGS))
            or truncation == "only_second"
            or "token_type_ids" in owner.model_input_names
            or (self._adds_tokens and options.get("add_special_tokens", True))
        ):
            return self._encode_richly(owner, text, text_pair, options)
        rows, limit = self._ids(texts), options.get("max_length")
        if truncation != "do_not_truncate" and limit is not None:
            rows = [
                ids[:limit] if owner.truncation_side == "right" else ids[max(len(ids) - limit, 0) :] for ids in rows
            ]
        owner._eventual_warn_about_too_long_sequence(
            max(rows, key=len, default=[]), limit, options.get("verbose", True)
        )
        batch: dict[str, Any] = {"input_ids": rows}
        wants_mask = options.get("return_attention_mask")
        if wants_mask or (wants_mask is None and "attention_mask" in owner.model_input_names):
            batch["attention_mask"] = [[1] * len(ids) for ids in rows]
        if rows and (padding := getattr(options.get("padding_strategy"), "value", "do_not_pad")) != "do_not_pad":
            padding_options = {name: options.get(name) for name in ("pad_to_multiple_of", "padding_side")}
            batch = owner.pad(batch, padding, limit, return_attention_mask=wants_mask, **padding_options).data
        if isinstance(text, str) and options.get("return_tensors") is None:
            batch = {name: values[0] for name, values in batch.items()}
        return BatchEncoding(batch, tensor_type=options.get("return_tensors"))

    def _encode_richly(self, owner: Any, text: Any, text_pair: Any, options: dict[str, Any]) -> BatchEncoding:
        for name in ("padding_side", "truncation_side", "pad_token", "model_max_length", "model_input_names"):
            setattr(self._fast, name, getattr(owner, name))
        return self._fast._encode_plus(text, text_pair, **options)
