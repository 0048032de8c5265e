"""The tokenizer that a job changes. It is either tiktoken's ranks, or a `tokenizer.json` with a list of merges."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import tiktoken

from hf_dataprep.bpe.editing.chunking import Chunker
from hf_dataprep.bpe.editing.extension import Extension
from hf_dataprep.bpe.editing.file_rules import FileRules
from hf_dataprep.bpe.editing.segmenting import MergeSegmenter, RankSegmenter, Segmenter
from hf_dataprep.bpe.formats.files import spec_from_ranks
from hf_dataprep.bpe.mana.spec import Spec, merges_of, spell, with_added_tokens, without_gaps

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Kind = Literal["ranks", "byte-level", "sentencepiece"]


@dataclass
class Base(ABC):
    name: str
    kind: Kind
    digest: str
    segmenter: Segmenter
    chunker: Chunker
    added: dict[str, int]  # special and other added tokens
    first_free_id: int

    def spell(self, token: bytes) -> str:
        """The token as `tokenizer.json` writes it."""
        return token.decode() if self.kind == "sentencepiece" else spell(token)

    @property
    def rows_needed(self) -> int:
        """The fewest embedding rows that the base's model can have. Models often lack rows for added tokens."""
        return 1 + max(self.segmenter.tokens.keys() - self.added.values())

    @abstractmethod
    def vocabulary(self) -> dict[str, int]:
        """The id of each token, as transformers gives them."""

    @abstractmethod
    def extended_spec(self, extension: Extension) -> Spec:
        """The `tokenizer.json` of the base with the new tokens."""


@dataclass
class RankBase(Base):
    """A rank file, a folder that holds one, or a tiktoken `Encoding`."""

    segmenter: RankSegmenter
    pattern: str
    may_hide_special_tokens: bool  # a rank file does not list them, so ids that look free may be taken

    def vocabulary(self) -> dict[str, int]:
        return {spell(token): token_id for token, token_id in self.segmenter.ids.items()} | self.added

    def extended_ranks(self, extension: Extension) -> dict[bytes, int]:
        return self.segmenter.ids | extension.ids

    def extended_spec(self, extension: Extension) -> Spec:
        return without_gaps(spec_from_ranks(self.extended_ranks(extension), self.pattern, self.added))

    def encoding_with(self, ranks: dict[bytes, int]) -> tiktoken.Encoding:
        """An encoding that has the base's pattern and special tokens, and these ranks."""
        return tiktoken.Encoding("extended", pat_str=self.pattern, mergeable_ranks=ranks, special_tokens=self.added)


@dataclass
class MergeBase(Base):
    """A byte-level or SentencePiece-style BPE, as transformers loads it."""

    segmenter: MergeSegmenter
    tokenizer: "PreTrainedTokenizerBase"
    spec: Spec
    file_rules: FileRules | None = None  # those of its own `tokenizer.json`, if transformers has replaced them

    def vocabulary(self) -> dict[str, int]:
        return self.spec["model"]["vocab"] | self.added

    def extended_spec(self, extension: Extension) -> Spec:
        model = self.spec["model"]
        new_tokens = {self.spell(token): token_id for token, token_id in extension.ids.items()}
        # Added tokens go into the vocabulary, or `tokenizers` would renumber them after the new tokens.
        vocabulary = model["vocab"] | self.added | new_tokens
        merges = [list(pair) for pair in merges_of(self.spec)]
        merges += [[self.spell(left), self.spell(right)] for left, right in extension.merges]
        spec = self.spec | {"model": model | {"vocab": vocabulary, "merges": merges}}
        return without_gaps(with_added_tokens(spec, spec["added_tokens"]))
