"""The rules in a base's own `tokenizer.json`, where transformers replaces them.

A class such as `GPT2Tokenizer` takes the vocabulary from the file and builds the rest from code, so SmolLM2's rule for
digits is lost on loading. Programs that read the file directly still follow it. Each reader keeps its ids if the saved
folder has the base's class and the base file's rules.
"""

import json
from typing import TYPE_CHECKING, NamedTuple

from hf_dataprep.bpe.editing.model_files import folder_of
from hf_dataprep.bpe.mana.spec import Spec

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_STEPS = ("normalizer", "pre_tokenizer", "decoder")


class FileRules(NamedTuple):
    steps: Spec
    ignore_merges: bool

    @classmethod
    def of(cls, spec: Spec) -> "FileRules":
        return cls({step: spec.get(step) for step in _STEPS}, bool(spec["model"].get("ignore_merges")))

    def applied_to(self, spec: Spec) -> Spec:
        return spec | self.steps | {"model": spec["model"] | {"ignore_merges": self.ignore_merges}}


def has_own_class(tokenizer: "PreTrainedTokenizerBase") -> bool:
    """Whether its class is one model's, as against the generic class that follows the file."""
    return type(tokenizer).__module__.startswith("transformers.models.")


def replaced_rules(tokenizer: "PreTrainedTokenizerBase", spec: Spec) -> FileRules | None:
    """The rules of the file that the tokenizer was loaded from, if they are not those of its `spec`."""
    folder = folder_of(tokenizer) if has_own_class(tokenizer) else None
    if folder is None or not (folder / "tokenizer.json").is_file():
        return None
    stored = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary = stored["model"].get("vocab")
    is_same_tokenizer = isinstance(vocabulary, dict) and vocabulary.items() <= spec["model"]["vocab"].items()
    if not is_same_tokenizer or FileRules.of(stored) == FileRules.of(spec):
        return None
    return FileRules.of(stored)
