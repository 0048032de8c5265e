"""A `ManaTokenizer` object as a finished folder, with a card and a report."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import xxhash

from hf_dataprep.bpe.mana.spec import Spec, unspell
from hf_dataprep.bpe.mana_folder import save_mana
from hf_dataprep.cards.about import typical_words
from hf_dataprep.io.output.reports import Report, bare_report, stated_origin
from hf_dataprep.io.storage.writing import Draft
from hf_dataprep.jobs.results import Result

if TYPE_CHECKING:
    from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer

_SETTINGS = (  # what a user can change on a tokenizer without changing its spec
    "special_tokens_map",
    "chat_template",
    "padding_side",
    "truncation_side",
    "model_max_length",
    "split_special_tokens",
    "model_input_names",
    "clean_up_tokenization_spaces",
)


def spec_digest(spec: Spec) -> str:
    return f"xxh3-128:{xxhash.xxh3_128_hexdigest(msgspec.json.encode(spec))}"


def example_words(spec: Spec, **options: int) -> str:
    """The first merges are the commonest."""
    return typical_words((unspell(token).decode(errors="replace") for token in spec["model"]["vocab"]), **options)


def write_card(folder: Path, report: Report, spec: Spec) -> None:
    from hf_dataprep.cards.render import write_model_card

    write_model_card(folder, "bpe/tokenizer.md.jinja", report, ["tokenizer", "bpe", "mana"])


class TokenizerArtifact(Result):
    """A tokenizer that is still as it was trained gives the training job's own files and report."""

    def __init__(self, tokenizer: "ManaTokenizer") -> None:
        report = stated_origin(tokenizer, spec_digest(tokenizer.spec))
        if report is None:
            report = bare_report({"pattern": tokenizer.pattern}, {"vocab_size": len(tokenizer)})
        super().__init__(report, inputs=[])
        self._tokenizer = tokenizer

    def _write(self, draft: Draft) -> None:
        if self._has_usual_settings():
            save_mana(self._tokenizer.spec, draft.path)
        else:
            self._tokenizer.save_pretrained(draft.path)
        write_card(draft.path, self.report, self._tokenizer.spec)

    def _has_usual_settings(self) -> bool:
        usual = type(self._tokenizer)(spec=self._tokenizer.spec)
        return all(getattr(self._tokenizer, name) == getattr(usual, name) for name in _SETTINGS)
