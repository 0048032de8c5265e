"""`hd.ManaTokenizer`: the plain one that is saved in a folder, with our encoder, our formats, training and pushing."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from hf_dataprep.core.options import takes
from hf_dataprep.io.source import Data
from hf_dataprep.publish.push import push
from hf_dataprep.remote import tokenization_mana as plain
from hf_dataprep.remote.mana_backend import Backend, IdLists
from hf_dataprep.remote.spec import Spec
from hf_dataprep.tokenizer.bulk import BulkEncoder
from hf_dataprep.tokenizer.counting import count_chunks
from hf_dataprep.tokenizer.formats import read_spec, write_spec
from hf_dataprep.tokenizer.learning import learn_spec
from hf_dataprep.tokenizer.options import TrainOptions
from hf_dataprep.tokenizer.publishing import TokenizerArtifact

_BULK_CHARACTERS = 2000  # below this, setting up a batch costs more than it saves


class _BulkBackend(Backend):
    def _ids(self, texts: Sequence[str]) -> IdLists:
        if sum(map(len, texts)) < _BULK_CHARACTERS:
            return super()._ids(texts)
        return self._encoder.encode_lists(texts)

    @cached_property
    def _encoder(self) -> BulkEncoder:
        return BulkEncoder(self._serialized, self._special_tokens_as_text)


class ManaTokenizer(plain.ManaTokenizer):
    """Get one from `hd.train_tokenizer`, `from_pretrained` or `from_file`.

    It takes the arguments of a fast tokenizer, including those for offsets and `return_assistant_tokens_mask`.
    `AutoTokenizer` never gives this class, since a folder names transformers' own in order to open without remote code.

    Every encoding method takes `allowed_special`: "all" (the default) reads special tokens in the text, "none" reads
    them as plain text, "none_raise" refuses them, and a set reads just those.

    Example:
        tokenizer = hd.ManaTokenizer.from_pretrained("my-tokenizer")
        tokenizer.batch_encode(["سلام دنیا", "<|end|> is text here"], allowed_special="none")
    """

    _backend_class = _BulkBackend

    @classmethod
    def from_file(
        cls,
        file: str | os.PathLike[str],
        *,
        pattern: str | None = None,
        special_tokens: Mapping[str, int] | None = None,
    ) -> Self:
        """Import a `tokenizer.json`, a `.model` file, or a rank file with its pattern and special ids.

        A `.model` file is that of minbpe or BatchBPE, and a rank file is tiktoken's. The ranks of GPT-2, `p50k_base`,
        `cl100k_base`, `o200k_base`, Llama 3, Llama 4 and Qwen are known by their content, and need no `pattern`. A
        token in either file may have 4,096 bytes. For other jobs, this is how a rank file gets its special tokens.
        """
        return cls(spec=read_spec(file, pattern, special_tokens))

    def export(self, file: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write a `.json`, `.tiktoken` or `.model` file, or say why that format cannot give the same ids.

        Only `.json` can hold every tokenizer. A `.tiktoken` file keeps neither the pattern nor the special tokens, and
        tiktoken may cut text differently at letters that are newer than its Unicode data.
        """
        return Path(write_spec(self.spec, file, overwrite))

    def train_new_from_iterator(
        self,
        text_iterator: Iterable[str | Iterable[str]],
        vocab_size: int,
        length: int | None = None,
        new_special_tokens: Sequence[str] | None = None,
        special_tokens_map: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Self:
        """Train on texts, or batches of them, with this one's pattern and special tokens. See `hd.train_tokenizer`."""
        new_names = special_tokens_map or {}
        special_tokens = [new_names.get(token, token) for token in self._special_token_texts()]
        options.setdefault("special_tokens", [*special_tokens, *(new_special_tokens or ())])
        options.setdefault("pattern", self.pattern)
        spec = _train_spec(_as_rows(text_iterator), vocab_size, **options)

        chat_template = self.chat_template
        if isinstance(chat_template, str):
            for old_name, new_name in new_names.items():
                chat_template = chat_template.replace(old_name, new_name)
        return type(self)(
            spec=spec,
            chat_template=chat_template,
            padding_side=self.padding_side,
            truncation_side=self.truncation_side,
            model_max_length=self.model_max_length,
            **{role: new_names.get(token, token) for role, token in self.special_tokens_map.items()},
        )

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: Any) -> str | None:
        """As `hf_dataprep.push`. A new repository is private unless `private=False`."""
        options.pop("max_shard_size", None)
        return push(self, repo_id, public=private is False, **options).commit

    def _as_result(self) -> TokenizerArtifact:
        """What `push` saves and sends."""
        return TokenizerArtifact(self)


@takes(TrainOptions)
def _train_spec(options: TrainOptions) -> Spec:
    corpus = options.open(cast(Data, options.data), read_once=True)
    return learn_spec(count_chunks(corpus, options), options).spec


def _as_rows(texts_or_batches: Iterable[str | Iterable[str]]) -> Iterator[dict[str, str]]:
    for item in texts_or_batches:
        batch = [item] if isinstance(item, str) else item
        for text in batch:
            yield {"text": text}
