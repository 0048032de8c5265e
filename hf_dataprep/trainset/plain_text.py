"""Rows that need no template: documents, and prompts with their completions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from hf_dataprep.bpe.encoding.text_encoder import TextEncoder
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.codec import TOO_LONG, EncodedRows
from hf_dataprep.chat.options import Overflow
from hf_dataprep.io.row_text import NO_TEXT, NotText, read_row_text
from hf_dataprep.io.rows.arrow import Row, text_array
from hf_dataprep.io.rows.columns import find_column
from hf_dataprep.io.rows.problems import Problem
from hf_dataprep.packing.sequences import EncodedSequence, SignedIds

_EMPTY = Problem(NO_TEXT, "If the text is in another column, name that with `text_columns`.", is_expected=True)
_NO_PAIR = Problem("not a prompt and completion", "It needs text in both of those columns. Check `kind`.")


class PlainCodec:
    """Encodes text as `tokenizer(text)` does, with control strings kept as text, and ends it with one end token."""

    def __init__(self, tokenizer: TokenizerLike, max_length: int, overflow: Overflow) -> None:
        self._encoder = TextEncoder(tokenizer, split_special_tokens=True, append_eos=True)
        self._max_length = max_length
        self._overflow = overflow

    @property
    def tokenizer_digest(self) -> str | None:
        return self._encoder.tokenizer_digest

    def cache_key(self) -> tuple[object, ...]:
        return self._encoder, self._max_length, self._overflow

    def warm_up(self) -> None:
        self._encoder.encode(text_array(["a"]))

    def encode_documents(self, rows: Mapping[int, Row], text_columns: Sequence[str] | None) -> EncodedRows:
        """Every token is learned but the first. A long document stays whole here, and is cut when it is packed."""
        encoded = EncodedRows()
        texts = {}
        notes = {}
        for position, row in rows.items():
            try:
                text, notes[position] = read_row_text(row, text_columns)
            except NotText as error:
                encoded.problems[position] = Problem("not text", str(error))
                continue
            if text and not text.isspace():
                texts[position] = text
            else:
                encoded.problems[position] = _EMPTY

        for position, ids in zip(texts, self._encode(list(texts.values())), strict=True):
            ids[0] = ~ids[0]
            sequence = EncodedSequence(ids, notes=set(filter(None, [notes[position]])))
            self._add(encoded, position, sequence, "split" if self._overflow == "skip" else self._overflow)
        return encoded

    def encode_completions(self, rows: Mapping[int, Row]) -> EncodedRows:
        """The two are encoded as one text, and learned from the first token that the prompt alone does not give."""
        encoded = EncodedRows()
        pairs = {}
        for position, row in rows.items():
            prompt, completion = (row.get(find_column(name, row) or name) for name in ("prompt", "completion"))
            if isinstance(prompt, str) and isinstance(completion, str) and completion:
                pairs[position] = (prompt, prompt + completion)
            else:
                encoded.problems[position] = _NO_PAIR

        all_ids = self._encode([text for pair in pairs.values() for text in pair])
        for position, prompt_ids, ids in zip(pairs, all_ids[::2], all_ids[1::2], strict=True):
            shared = min(len(prompt_ids), len(ids)) - 1  # without the end token
            differences = np.flatnonzero(prompt_ids[:shared] != ids[:shared])
            first_learned = max(differences[0] if len(differences) else shared, 1)
            ids[:first_learned] = ~ids[:first_learned]
            self._add(encoded, position, EncodedSequence(ids), self._overflow)
        return encoded

    def _encode(self, texts: list[str]) -> list[SignedIds]:
        lists = self._encoder.encode(text_array(texts))
        ids = np.frombuffer(lists.values.buffers()[1], np.int32, len(lists.values)).copy()  # Arrow's are read-only
        return [ids[start:end] for start, end in pairwise(lists.offsets.to_pylist())]

    def _add(self, encoded: EncodedRows, position: int, sequence: EncodedSequence, overflow: Overflow) -> None:
        length = len(sequence.signed_ids)
        if length <= self._max_length or overflow == "split":
            encoded.sequences[position] = sequence
        elif overflow == "truncate" and sequence.signed_ids[: self._max_length].max() >= 0:
            encoded.sequences[position] = EncodedSequence(sequence.signed_ids[: self._max_length], notes={"truncated"})
            encoded.tokens_left_out["truncated"] += length - self._max_length
        else:
            detail = f'It has {length:,} tokens, and max_length is {self._max_length:,}. `overflow="split"` cuts it.'
            encoded.problems[position] = Problem(TOO_LONG, detail, is_expected=True, is_fatal=overflow == "raise")
            encoded.tokens_left_out[TOO_LONG] += length
