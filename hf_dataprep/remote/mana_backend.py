"""How `ManaTokenizer` encodes: plain texts by the quickest route, and everything else as a fast tokenizer would."""

import json
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import BatchEncoding, PreTrainedTokenizer, PreTrainedTokenizerFast

from .errors import DataprepError
from .spec import Spec

# A text, its words, a pair of texts, or a batch of any of those.
TextInput = str | Sequence["TextInput"]
Keywords = dict[str, Any]  # whatever transformers passes to `_encode_plus`
IdLists = list[list[int]]

_NEEDS_ENCODINGS = (  # options that want more than the ids
    "is_split_into_words",
    "keep_encodings",
    "return_offsets_mapping",
    "return_overflowing_tokens",
    "return_special_tokens_mask",
    "return_token_type_ids",
    "return_length",
    "sanitize_control_tokens",
)
_SHARED_SETTINGS = ("padding_side", "truncation_side", "pad_token", "model_max_length", "model_input_names")


class Library:
    """All that we ask of `tokenizers`. From its release 1.0, a tokenizer encodes only once it is compiled."""

    def __init__(self, serialized: str, special_tokens_as_text: bool) -> None:
        self._special_tokens_as_text = special_tokens_as_text
        self._tokenizer = Tokenizer.from_str(serialized)
        self._is_compiled = hasattr(self._tokenizer, "compile")
        if self._is_compiled:
            self._tokenizer = self._tokenizer.compile()
        else:
            self._tokenizer.encode_special_tokens = special_tokens_as_text

    def ids(self, texts: Sequence[str]) -> IdLists:
        if self._is_compiled:
            as_text = self._special_tokens_as_text
            encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False, encode_special_tokens=as_text)
        else:
            encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def tokens_added(self, pair: bool) -> int:
        """Around one text, or a pair."""
        if self._is_compiled:
            return len(self._tokenizer.encode(("", "") if pair else "").ids)
        return self._tokenizer.num_special_tokens_to_add(pair)


class Backend:
    """Encodes for one choice of special tokens. `allowed` is those to read in text, or None for all."""

    def __init__(self, spec: Spec, allowed: frozenset[str] | None) -> None:
        # `tokenizers` can only turn off all special tokens, so the allowed ones pose as ordinary added tokens.
        self._special_tokens_as_text = allowed is not None
        if allowed:
            added_tokens = [
                token | {"special": False} if token["content"] in allowed else token for token in spec["added_tokens"]
            ]
            spec = spec | {"added_tokens": added_tokens}
        self._serialized = json.dumps(spec)
        self.library = Library(self._serialized, self._special_tokens_as_text)
        self._surrounds_texts = self.library.tokens_added(pair=False) > 0

    def encode(
        self, owner: PreTrainedTokenizer, text: TextInput, text_pair: TextInput | None, options: Keywords
    ) -> BatchEncoding:
        """What a fast tokenizer's `_encode_plus` gives. `owner` has the settings, such as the padding side."""
        texts = _as_plain_texts(text)
        if texts is None or text_pair is not None or self._needs_more_than_ids(owner, options):
            return self._encode_as_fast_tokenizer(owner, text, text_pair, options)

        try:
            rows = self._ids(texts)
        except (TypeError, UnicodeEncodeError):  # as `tokenizers` and Arrow each report it
            raise DataprepError("A text holds a lone surrogate, which has no UTF-8 form. Remove it.") from None
        rows = _truncated(owner, rows, options)
        longest_row = max(rows, key=len, default=[])
        owner._eventual_warn_about_too_long_sequence(
            longest_row, options.get("max_length"), options.get("verbose", True)
        )
        columns = _padded_with_mask(owner, rows, options)
        tensor_type = options.get("return_tensors")
        if isinstance(text, str) and tensor_type is None:
            return BatchEncoding({name: values[0] for name, values in columns.items()})
        return BatchEncoding(columns, tensor_type=tensor_type)

    def _needs_more_than_ids(self, owner: PreTrainedTokenizer, options: Keywords) -> bool:
        return (
            any(options.get(name) for name in _NEEDS_ENCODINGS)
            or _truncation(options) == "only_second"
            or "token_type_ids" in owner.model_input_names
            or (self._surrounds_texts and options.get("add_special_tokens", True))
        )

    def _ids(self, texts: Sequence[str]) -> IdLists:
        return self.library.ids(texts)

    @cached_property
    def _fast_tokenizer(self) -> PreTrainedTokenizerFast:
        """It is given a file, since which object it takes depends on its release."""
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "tokenizer.json")
            file.write_text(self._serialized, encoding="utf-8")
            return PreTrainedTokenizerFast(tokenizer_file=str(file), split_special_tokens=self._special_tokens_as_text)

    def _encode_as_fast_tokenizer(
        self, owner: PreTrainedTokenizer, text: TextInput, text_pair: TextInput | None, options: Keywords
    ) -> BatchEncoding:
        for name in _SHARED_SETTINGS:
            setattr(self._fast_tokenizer, name, getattr(owner, name))
        options = {name: value for name, value in options.items() if name != "keep_encodings"}  # which is ours
        is_words_of_one = options.get("is_split_into_words") and all(isinstance(word, str) for word in text)
        if hasattr(self._fast_tokenizer, "_batch_encode_plus") and not isinstance(text, str) and not is_words_of_one:
            return self._fast_tokenizer._batch_encode_plus(text, **options)  # transformers 4
        return self._fast_tokenizer._encode_plus(text, text_pair, **options)


def _as_plain_texts(text: TextInput) -> list[str] | None:
    """One text or a batch of them as a list, and None for anything else."""
    if isinstance(text, str):
        return [text]
    if not isinstance(text, list | tuple):
        return None
    texts = [item for item in text if isinstance(item, str)]
    return texts if len(texts) == len(text) else None


def _truncation(options: Keywords) -> str:
    return getattr(options.get("truncation_strategy"), "value", "do_not_truncate")


def _truncated(owner: PreTrainedTokenizer, rows: IdLists, options: Keywords) -> IdLists:
    limit = options.get("max_length")
    if limit is None or _truncation(options) == "do_not_truncate":
        return rows
    if owner.truncation_side == "right":
        return [ids[:limit] for ids in rows]
    return [ids[max(len(ids) - limit, 0) :] for ids in rows]


def _padded_with_mask(owner: PreTrainedTokenizer, rows: IdLists, options: Keywords) -> dict[str, IdLists]:
    """`input_ids` and `attention_mask`, as far as the options ask for padding and for a mask."""
    columns = {"input_ids": rows}
    wants_mask = options.get("return_attention_mask")
    if wants_mask or (wants_mask is None and "attention_mask" in owner.model_input_names):
        columns["attention_mask"] = [[1] * len(ids) for ids in rows]

    padding = getattr(options.get("padding_strategy"), "value", "do_not_pad")
    if padding == "do_not_pad" or not rows:
        return columns
    padded = owner.pad(
        columns,
        padding=padding,
        max_length=options.get("max_length"),
        pad_to_multiple_of=options.get("pad_to_multiple_of"),
        padding_side=options.get("padding_side"),
        return_attention_mask=wants_mask,
    )
    return padded.data
