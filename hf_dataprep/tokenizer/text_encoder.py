"""`TextEncoder`: texts to Arrow lists of ids, with any Hugging Face tokenizer."""

import sys
import uuid
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from hf_dataprep.core.options import as_column_list, init_takes
from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.inputs import add_columns, batch_texts, goes_to_the_writer, lists_for_the_writer
from hf_dataprep.tokenizer import tekken
from hf_dataprep.tokenizer.bulk import BulkEncoder, EngineName, Flat, as_lists, flatten
from hf_dataprep.tokenizer.identity import end_of_text_id, has_digest, tokenizer_digest
from hf_dataprep.tokenizer.loading import load_tokenizer, serialize, tokenizer_name
from hf_dataprep.tokenizer.options import EncoderOptions, TokenizerLike
from hf_dataprep.tokenizer.patterns import PROBES
from hf_dataprep.tokenizer.snapshots import TokenizerSnapshot, load_quickly

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

NO_END_TOKEN = "Documents need an end token, and the tokenizer has none. Name one with `end_token`."


class _Surroundings(NamedTuple):
    """The ids that go around each text's own."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()


class TextEncoder:
    """A batched `.map` function that adds `input_ids`: what `tokenizer(text)` gives, only faster.

    A special token that the text spells stays text, unless you pass `split_special_tokens=False`.

    Example:
        dataset.map(hd.TextEncoder("openai-community/gpt2", append_eos=True), batched=True)
    """

    @init_takes(EncoderOptions)
    def __init__(self, options: EncoderOptions) -> None:
        self._version = 2  # `.map` caches by pickled state: raise this when results change
        self._text_columns = as_column_list(options.text_columns)
        self._add_special_tokens = options.add_special_tokens
        self._special_tokens_as_text = options.split_special_tokens

        given = options.tokenizer
        tokenizer = load_quickly(given) if options.pattern is None else load_tokenizer(given, options.pattern)
        self._serialized = serialize(tokenizer)  # the `tokenizer.json`, if there is one
        self._slow_tokenizer: PreTrainedTokenizerBase | None = tokenizer  # only where that file does not give the ids
        self._surroundings = _Surroundings()
        self._eos_id: int | None = tokenizer.eos_token_id
        self._end_id = end_of_text_id(tokenizer)
        if self._serialized:
            self._use_file_if_it_gives_the_ids(tokenizer, given)
        if options.end_token is not None:
            self._end_id = self._id_of_end_token(options.end_token)
            self._eos_id = self._end_id
        if options.append_eos or options.end_token is not None:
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
    def tokenizer_digest(self) -> str:
        """The same for all tokenizers that give the same ids."""
        return tokenizer_digest(self._serialized or self._slow_tokenizer)

    def has_digest(self, stated: str | None) -> bool:
        """Whether a report with this `tokenizer_digest` was made with the same tokenizer."""
        return has_digest(self._serialized or self._slow_tokenizer, stated)

    def would_give(self, ids: list[int]) -> bool:
        """Whether encoding the text that these ids stand for gives them again. Its special tokens count as such."""
        if not all(type(one) is int and 0 <= one < self.vocab_size for one in ids):
            return False
        if self._gives_again(ids):
            return True
        # With SentencePiece, a chat's format may start the text after each special token afresh.
        slow = self._slow_tokenizer
        special = set(self._decoder.get_added_tokens_decoder() if slow is None else slow.all_special_ids)
        texts = [list(run) for is_special, run in groupby(ids, special.__contains__) if not is_special]
        return all(map(self._gives_again, texts))

    def _gives_again(self, ids: list[int]) -> bool:
        if self._slow_tokenizer is not None:
            text = self._slow_tokenizer.decode(ids, clean_up_tokenization_spaces=False)
            return ids == self._slow_tokenizer.encode(text, add_special_tokens=False, verbose=False)
        text = self._decoder.decode(ids, skip_special_tokens=False)
        return ids == self._decoder.encode(text, add_special_tokens=False).ids

    @cached_property
    def _decoder(self) -> Tokenizer:
        return Tokenizer.from_str(self._serialized)

    @cached_property
    def vocab_size(self) -> int:
        """One more than the highest id that it can give. Ids may have gaps, so this is no count of tokens."""
        ids: list[int] = [*self._vocabulary().values(), *self._surroundings.before, *self._surroundings.after]
        return 1 + max(ids)

    @property
    def end_token_id(self) -> int | None:
        """What ends a document: `end_token`, or else the end of text, which need not be a chat model's EOS."""
        return self._end_id

    @property
    def eos_token_id(self) -> int | None:
        """What generation stops at: `end_token`, or else the tokenizer's EOS."""
        return self._eos_id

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
        made_on_use = ("_bulk", "_backend", "_decoder", "vocab_size")
        return {name: value for name, value in vars(self).items() if name not in made_on_use}

    @cached_property
    def _bulk(self) -> BulkEncoder:
        return BulkEncoder(str(self._serialized), self._special_tokens_as_text, vars(self).pop("_backend", None))

    def _vocabulary(self) -> dict[str, int]:
        return self._bulk.vocabulary() if self._slow_tokenizer is None else dict(self._slow_tokenizer.get_vocab())

    def _id_of_end_token(self, token: str) -> int:
        vocabulary = self._vocabulary()
        if token not in vocabulary:
            hint = suggest(token, [known for known in vocabulary if known.startswith(("<", "["))])
            raise DataprepError(f"`end_token`: the tokenizer has no token {token!r}.{hint}")
        return vocabulary[token]

    def _use_file_if_it_gives_the_ids(self, tokenizer: "PreTrainedTokenizerBase", given: TokenizerLike) -> None:
        try:
            backend = Tokenizer.from_str(self._serialized)
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise DataprepError(f"{tokenizer_name(given)} is damaged: {error}. Fetch or write it again.") from None
        backend.encode_special_tokens = self._special_tokens_as_text
        self._backend = backend  # the bulk encoder takes it over, since opening a large one is slow

        before, after = self._surroundings_of(backend)
        # Some classes do more than their file says. A snapshot is made of none of those.
        if not isinstance(tokenizer, TokenizerSnapshot):
            by_file = [[*before, *backend.encode(text, add_special_tokens=False).ids, *after] for text in PROBES]
            if by_file != self._call(tokenizer, PROBES):
                return
        # Mistral's models need the BOS that its own library adds, and a converted tekken file does not.
        if self._add_special_tokens and tekken.HEADER_KEY in tokenizer.init_kwargs:
            before = (tokenizer.bos_token_id,)
        self._slow_tokenizer = None
        self._surroundings = _Surroundings(before, after)

    def _surroundings_of(self, backend: Tokenizer) -> _Surroundings:
        """What its post-processor adds, as one example shows. The ids that it adds belong to no sequence."""
        if not self._add_special_tokens:
            return _Surroundings()
        example = backend.encode("a")
        own_positions = [at for at, sequence in enumerate(example.sequence_ids) if sequence is not None] or [0]
        return _Surroundings(tuple(example.ids[: own_positions[0]]), tuple(example.ids[own_positions[-1] + 1 :]))

    def _append_end_token(self) -> None:
        if self._end_id is None:
            raise DataprepError(NO_END_TOKEN)
        if not self.ends_rows:
            before, after = self._surroundings
            self._surroundings = _Surroundings(before, (*after, self._end_id))

    def _call(self, tokenizer: "PreTrainedTokenizerBase", texts: list[str]) -> list[list[int]]:
        if not texts:
            return []
        keywords = {"add_special_tokens": self._add_special_tokens, "verbose": False}
        # transformers' wrapper of `mistral-common` never reads special tokens in text, and does not take this keyword.
        if not hasattr(tokenizer, "_tokenizer_path"):
            keywords["split_special_tokens"] = self._special_tokens_as_text
        return list(tokenizer(texts, **keywords)["input_ids"])


def flat_ids(lists: pa.Array) -> np.ndarray:
    """Lists of ids end to end, in their own type. `to_numpy` would import pandas."""
    ids = lists.flatten()
    return np.frombuffer(ids.buffers()[1] or b"", str(ids.type), len(ids), ids.type.byte_width * ids.offset)


def with_end_token(lists: pa.Array, end_id: int) -> Flat:
    """Add it to each list of ids that does not end with it."""
    ids = flat_ids(lists)
    offsets = np.array(lists.offsets.to_pylist(), np.int64)
    offsets -= offsets[0]
    ends = offsets[1:]
    is_open = ends == offsets[:-1]
    is_open[~is_open] = ids[ends[~is_open] - 1] != end_id
    if not is_open.any():
        return ids, offsets
    return np.insert(ids, ends[is_open], end_id), offsets + np.append(0, np.cumsum(is_open))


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
