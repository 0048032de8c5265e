"""Encodes rows of any kind, by the codec for that kind."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.chat.codec import ChatCodec, EncodedRows, InputRows, as_group
from hf_dataprep.chat.model import Unusable
from hf_dataprep.chat.options import MAX_LENGTH, EncodingOptions
from hf_dataprep.chat.reading.encoded_rows import is_encoded
from hf_dataprep.chat.templates.choice import load_for_encoding
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows.columns import find_column
from hf_dataprep.io.scan.scratch import Scratch
from hf_dataprep.packing.options import BatchPackingOptions, Kind
from hf_dataprep.trainset.kinds import Reading, SeenKind
from hf_dataprep.trainset.plain_text import PlainCodec


class RowCodec:
    """It builds only what `kinds` need, so that documents alone cost no chat template."""

    def __init__(
        self,
        tokenizer: TokenizerLike,
        encoding: EncodingOptions,
        packing: BatchPackingOptions,
        kinds: Collection[SeenKind],
    ) -> None:
        self._group_by = packing.group_by
        self._is_concatenating = packing.strategy == "concatenate"
        if self._is_concatenating and encoding.overflow == "skip":
            encoding = replace(encoding, overflow="split")  # that strategy cuts rows anyway

        self.chat: ChatCodec | None = None
        self._plain: PlainCodec | None = None
        has_end_token = True
        if "chats" in kinds or "chats or completions" in kinds:
            tokenizer = load_for_encoding(tokenizer)
            has_end_token = tokenizer.eos_token_id is not None
            self.chat = ChatCodec(tokenizer, encoding, packing.group_by)
        if has_end_token and any(self.resolve(kind) != "chats" for kind in kinds):
            self._plain = PlainCodec(tokenizer, encoding.max_length or MAX_LENGTH, encoding.overflow)

    def resolve(self, kind: SeenKind) -> Kind:
        if kind != "chats or completions":
            return kind
        return "chats" if self.chat and self.chat.has_template else "completions"

    @property
    def tokenizer_digest(self) -> str | None:
        codec = self.chat or self._plain
        return codec.tokenizer_digest if codec else None

    @property
    def may_read_media(self) -> bool:
        return self.chat is not None and self.chat.may_read_media

    def cache_key(self) -> tuple[object, ...]:
        return self.chat, self._plain, self._group_by, self._is_concatenating

    def warm_up(self) -> None:
        if self.chat:
            self.chat.warm_up()
        if self._plain:
            self._plain.warm_up()

    def encode_gradually(self, given: InputRows, reading: Reading, scratch: Scratch) -> Iterator[EncodedRows]:
        """Some rows at a time, so that the caller can set each lot aside."""
        kind = self.resolve(reading.kind)
        if kind == "chats":
            return self._encode_chats(given, scratch)
        if self._plain is None:
            raise DataprepError("Plain text needs a tokenizer with an end token. Set its eos_token.")
        if kind == "documents":
            encoded = self._plain.encode_documents(given.rows, reading.text_columns)
        else:
            encoded = self._plain.encode_completions(given.rows)
        if self._group_by and (column := find_column(self._group_by, given.columns)):
            for position, sequence in encoded.sequences.items():
                sequence.group = as_group(given.rows[position].get(column))
        return iter([encoded])

    def _encode_chats(self, given: InputRows, scratch: Scratch) -> Iterator[EncodedRows]:
        if self.chat is None:
            raise TypeError("This codec was not made for chats.")
        for encoded in self.chat.encode_gradually(given, scratch):
            if self._is_concatenating:
                for position, sequence in encoded.sequences.items():
                    if sequence.pictures or not is_encoded(given.rows[position], self.chat.options.messages_column):
                        encoded.problems[position] = _CANNOT_BE_CUT
            yield encoded


_CANNOT_BE_CUT = Unusable(
    "a chat cannot be concatenated", 'That would cut it in two. Use `strategy="best_fit"`.', is_fatal=True
).problem
