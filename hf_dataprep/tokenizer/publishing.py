"""A Mana tokenizer as a finished folder, written without importing transformers."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import xxhash

from hf_dataprep.io.guard import write_json
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.results import Result
from hf_dataprep.publish.cards import typical_words, write_model_card
from hf_dataprep.publish.reports import Report, bare_report, stated_origin
from hf_dataprep.remote.spec import LOADING_CONFIG, Spec, copy_tokenizer_code, portable_config, unspell, usual_settings

if TYPE_CHECKING:
    from hf_dataprep.remote.tokenization_mana import ManaTokenizer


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


def save_mana(spec: Spec, folder: Path) -> None:
    settings = usual_settings(spec)
    chat_template = settings.pop("chat_template", None)
    if chat_template:
        (folder / "chat_template.jinja").write_text(chat_template, encoding="utf-8", newline="\n")
    (folder / "tokenizer.json").write_text(json.dumps(spec, ensure_ascii=False), encoding="utf-8")
    write_json(folder / "tokenizer_config.json", portable_config({**LOADING_CONFIG, **settings}))
    copy_tokenizer_code(folder)


def spec_digest(spec: Spec) -> str:
    return f"xxh3-128:{xxhash.xxh3_128_hexdigest(msgspec.json.encode(spec))}"


def example_words(spec: Spec, **options: int) -> str:
    """The first merges are the commonest."""
    return typical_words((unspell(token).decode(errors="replace") for token in spec["model"]["vocab"]), **options)


def write_card(folder: Path, report: Report) -> None:
    write_model_card(folder, "tokenizer/tokenizer.md.jinja", report, ["tokenizer", "bpe", "mana"])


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
        write_card(draft.path, self.report)

    def _has_usual_settings(self) -> bool:
        usual = type(self._tokenizer)(spec=self._tokenizer.spec)
        return all(getattr(self._tokenizer, name) == getattr(usual, name) for name in _SETTINGS)
