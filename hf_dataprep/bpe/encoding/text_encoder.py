"""`TextEncoder`: texts to Arrow lists of ids, with any Hugging Face tokenizer."""

import sys
import uuid
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from hf_dataprep.bpe.chunks.patterns import PROBES
from hf_dataprep.bpe.encoding.options import EncoderOptions
from hf_dataprep.bpe.engines.bulk import BulkEncoder, EngineName, Flat, as_lists, flatten
from hf_dataprep.bpe.loading import (
    PlainFolder,
    digest,
    load_rank_file,
    read_plain_folder,
    serialize,
    tokenizer_name,
)
from hf_dataprep.bpe.snapshots import TokenizerSnapshot, load_quickly
from hf_dataprep.bpe.tokenizer_like import TokenizerLike
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.map_batches import add_columns, batch_texts, goes_to_the_writer, lists_for_the_writer
from hf_dataprep.options import init_takes
from hf_dataprep.options.common import as_column_list

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class _Surroundings(NamedTuple):
    """The ids that go around each text's own."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()


class TextEncoder:
    """A batched `.map` function that adds `input_ids`: what `tokenizer(text)` gives, only faster.

    Example:
        dataset.map(hd.TextEncoder("openai-community/gpt2", append_eos=True), batched=True)
    """

    @init_takes(EncoderOptions)
    def __init__(self, options: EncoderOptions) -> None:
        self._version = 1  # `.map` caches by pickled state: raise this when results change
        self._text_columns = as_column_list(options.text_columns)
        self._add_special_tokens = options.add_special_tokens
        self._special_tokens_as_text = False
        self._serialized: str | None = None  # the `tokenizer.json`, if there is one
        self._slow_tokenizer: PreTrainedTokenizerBase | None = None  # only where that file does not give the ids
        self._surroundings = _Surroundings()

        if options.pattern is not None:
            end_id = self._use_tokenizer(load_rank_file(options.tokenizer, options.pattern), options)
        elif (folder := read_plain_folder(options.tokenizer)) is not None:
            end_id = self._use_folder(folder, options)
        else:
            end_id = self._use_tokenizer(load_quickly(options.tokenizer), options)
        self._end_id = end_id
        if options.append_eos:
            self._append_end_token()

    def __call__(self, batch: object) -> pa.Table | dict[str, list[object]]:
        ids = self.encode(batch_texts(batch, self._text_columns))
        if len(ids) and goes_to_the_writer(batch, sys._getframe().f_back):
            return {"input_ids": lists_for_the_writer(ids)}
        return add_columns(batch, {"input_ids": ids})

    def encode(self, texts: pa.Array | Sequence[str]) -> pa.Array:
        """An Arrow list of int32 ids for each text."""
        array = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
        if array.type != pa.large_string():
            array = array.cast(pa.large_string())
        if array.null_count:
            array = array.fill_null("")
        if self._slow_tokenizer is None:
            own_ids = self._bulk(array)
        else:
            own_ids = flatten(self._call(self._slow_tokenizer, array.to_pylist()))
        return as_lists(_surround(own_ids, self._surroundings))

    @property
    def engine(self) -> EngineName | Literal["transformers"]:
        """What does the encoding: "kernel", "fastokens", "tokenizers" or "transformers"."""
        return self._bulk.engine if self._slow_tokenizer is None else "transformers"

    @property
    def tokenizer_digest(self) -> str | None:
        """Of its `tokenizer.json`, if it has one."""
        return digest(self._serialized) if self._serialized else None

    @property
    def vocab_size(self) -> int:
        """One more than the highest id that it can give. Ids may have gaps, so this is no count of tokens."""
        if self._slow_tokenizer is None:
            vocabulary = Tokenizer.from_str(self._serialized).get_vocab()
        else:
            vocabulary = self._slow_tokenizer.get_vocab()
        ids: list[int] = [*vocabulary.values(), *self._surroundings.before, *self._surroundings.after]
        return 1 + max(ids)

    @property
    def ends_rows(self) -> bool:
        """Whether each row ends with the end token, by `append_eos` or by the tokenizer's own doing."""
        ending: Sequence[int] = self._surroundings.after
        if not ending and self._slow_tokenizer is not None:
            ending = self._call(self._slow_tokenizer, ["a"])[0]
        return bool(ending) and ending[-1] == self._end_id

    def cache_key(self) -> object:
        """What the ids depend on. For a tokenizer that runs code of its own, that cannot be known."""
        return self.__getstate__() if self._slow_tokenizer is None else uuid.uuid4().hex

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_bulk", "_backend")}

    @cached_property
    def _bulk(self) -> BulkEncoder:
        return BulkEncoder(str(self._serialized), self._special_tokens_as_text, vars(self).pop("_backend", None))

    def _use_folder(self, folder: PlainFolder, options: EncoderOptions) -> int | None:
        """Returns the id of the end token, if there is one."""
        self._special_tokens_as_text = _reads_as_text(options, by_default=folder.split_special_tokens)
        self._serialized = folder.serialized
        backend = self._open_backend(options.tokenizer)
        self._surroundings = self._surroundings_of(backend)
        return backend.token_to_id(folder.eos_token) if folder.eos_token else None

    def _use_tokenizer(self, tokenizer: "PreTrainedTokenizerBase", options: EncoderOptions) -> int | None:
        """Returns the id of the end token, if there is one."""
        self._special_tokens_as_text = _reads_as_text(options, by_default=_splits_special_tokens(tokenizer))
        self._serialized = serialize(tokenizer)
        self._slow_tokenizer = tokenizer
        if self._serialized:
            backend = self._open_backend(options.tokenizer)
            surroundings = self._surroundings_of(backend)
            by_file = [
                [*surroundings.before, *backend.encode(text, add_special_tokens=False).ids, *surroundings.after]
                for text in PROBES
            ]
            # Some classes do more than their file says. A snapshot is made of none of those.
            if isinstance(tokenizer, TokenizerSnapshot) or by_file == self._call(tokenizer, PROBES):
                self._slow_tokenizer = None
                self._surroundings = surroundings
        return getattr(tokenizer, "eos_token_id", None)

    def _open_backend(self, given: TokenizerLike) -> Tokenizer:
        try:
            backend = Tokenizer.from_str(self._serialized)
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise DataprepError(f"{tokenizer_name(given)} is damaged: {error}. Fetch or write it again.") from None
        backend.encode_special_tokens = self._special_tokens_as_text
        self._backend = backend  # the bulk encoder takes it over, since opening a large one is slow
        return backend

    def _surroundings_of(self, backend: Tokenizer) -> _Surroundings:
        """What its post-processor adds, as one example shows. The ids that it adds belong to no sequence."""
        if not self._add_special_tokens:
            return _Surroundings()
        example = backend.encode("a")
        own_positions = [at for at, sequence in enumerate(example.sequence_ids) if sequence is not None] or [0]
        return _Surroundings(tuple(example.ids[: own_positions[0]]), tuple(example.ids[own_positions[-1] + 1 :]))

    def _append_end_token(self) -> None:
        if self._end_id is None:
            raise DataprepError("`append_eos` needs a tokenizer with an end token. Set its eos_token.")
        if not self.ends_rows:
            before, after = self._surroundings
            self._surroundings = _Surroundings(before, (*after, self._end_id))

    def _call(self, tokenizer: "PreTrainedTokenizerBase", texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        keywords = {"add_special_tokens": self._add_special_tokens, "verbose": False}
        if self._special_tokens_as_text != _splits_special_tokens(tokenizer):  # not every class takes this one
            keywords["split_special_tokens"] = self._special_tokens_as_text
        return list(tokenizer(texts, **keywords)["input_ids"])


def _splits_special_tokens(tokenizer: "PreTrainedTokenizerBase") -> bool:
    return bool(getattr(tokenizer, "split_special_tokens", False))


def _reads_as_text(options: EncoderOptions, by_default: bool) -> bool:
    return by_default if options.split_special_tokens is None else options.split_special_tokens


def _surround(flat: Flat, surroundings: _Surroundings) -> Flat:
    added = surroundings.before + surroundings.after
    if not added:
        return flat
    ids, offsets = flat
    starts = offsets[:-1]
    ends = offsets[1:]
    # A row for each text, of the positions at which its added ids go in.
    positions = np.stack([starts] * len(surroundings.before) + [ends] * len(surroundings.after), axis=1)
    surrounded = np.insert(ids, positions.ravel(), np.tile(added, len(starts)))
    return surrounded, offsets + np.arange(len(offsets)) * len(added)
