"""A `ManaTokenizer` object as a finished folder, with a card and a report."""

from pathlib import Path
from typing import Any

import msgspec
import xxhash

from hf_dataprep.bpe.mana.spec import Spec
from hf_dataprep.bpe.mana_folder import save_mana
from hf_dataprep.io.reports import Report, bare_report, stated_origin
from hf_dataprep.io.results import Result

_SETTINGS = ["special_tokens_map", "chat_template", "padding_side", "truncation_side", "model_max_length"]
_SETTINGS += ["split_special_tokens", "model_input_names", "clean_up_tokenization_spaces"]


def spec_digest(spec: Spec) -> str:
    return f"xxh3-128:{xxhash.xxh3_128_hexdigest(msgspec.json.encode(spec))}"


def write_card(folder: Path, report: Report) -> None:
    from hf_dataprep.cards.render import write_model_card

    write_model_card(folder, "bpe/tokenizer.md.jinja", report, ["tokenizer", "bpe", "mana"])


class TokenizerArtifact(Result):
    """One that is as it was trained gives the training job's own files."""

    def __init__(self, tokenizer: Any) -> None:
        origin = stated_origin(tokenizer, spec_digest(tokenizer.spec))
        super().__init__(origin or bare_report({"pattern": tokenizer.pattern}, vocab_size=len(tokenizer)), [])
        self._tokenizer = tokenizer

    def _write(self, folder: Path) -> None:
        tokenizer = self._tokenizer
        usual = type(tokenizer)(spec=tokenizer.spec)
        if all(getattr(tokenizer, name) == getattr(usual, name) for name in _SETTINGS):
            save_mana(tokenizer.spec, folder)
        else:
            tokenizer.save_pretrained(folder)
        write_card(folder, self.report)
