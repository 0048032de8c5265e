"""What `prune_vocab` returns."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import tiktoken

from hf_dataprep.bpe.editing.bases import Base, RankBase
from hf_dataprep.bpe.editing.extension import Extension
from hf_dataprep.bpe.editing.result import ChangedTokenizer
from hf_dataprep.bpe.editing.saving import save_extended
from hf_dataprep.bpe.mana.spec import Spec
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.storage.json_files import write_json
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.writing import Draft

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

ID_MAP_FILE = "id_map.json"
ID_MAP_VERSION = 1


class Cost(TypedDict):
    """The report's `cost` and `control`."""

    text: str
    tokens_before: int
    tokens_after: int
    share_added: float


class PrunedTokenizer(ChangedTokenizer):
    """`id_map` takes each kept token's old id to its new one. `model` is the shrunk model that `save` writes, if any.

    Example:
        pruned = hd.prune_vocab("openai-community/gpt2", "corpus.jsonl", 30_000)
        pruned.id_map[50256] == pruned.tokenizer.eos_token_id
    """

    id_map: dict[int, int]

    def __init__(
        self, report: Report, inputs: list[Location], base: Base, pruned: Base, id_map: dict[int, int]
    ) -> None:
        super().__init__(report, inputs, base)
        self.id_map = id_map
        self._pruned = pruned

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The transformers tokenizer, as a saved folder gives it.

        Example:
            pruned.tokenizer("some text")["input_ids"]
        """
        return self._reloaded_tokenizer()

    @cached_property
    def encoding(self) -> tiktoken.Encoding:
        """The `tiktoken.Encoding`, if the base was a rank file or an `Encoding`.

        Example:
            hd.prune_vocab(tiktoken.get_encoding("cl100k_base"), "corpus.jsonl", 30_000).encoding.encode("text")
        """
        if not isinstance(self._pruned, RankBase):
            raise DataprepError(f"{self._pruned.name} is not a rank file. Use .tokenizer or .save.")
        return self._pruned.encoding_with(self._pruned.segmenter.ids)

    def resize(self, model: "PreTrainedModel") -> "PreTrainedModel":
        """Remove the rows of the pruned tokens from the base's model, in place, and return it.

        Kept tokens keep their logits, and the ids in its configs are renumbered.

        Example:
            model = pruned.resize(AutoModelForCausalLM.from_pretrained("openai-community/gpt2"))
        """
        from hf_dataprep.bpe.editing.saved_models import origin_of
        from hf_dataprep.bpe.prune.rows import remove_rows

        self._check_can_resize(model)
        if isinstance(self._base, RankBase) and not self._base.added and _has_rows_beyond(model, self._base):
            raise DataprepError(
                f"The model has rows beyond the ranks of {self._base.name}, which lists no special tokens. "
                "Name them in `special_tokens`, or their rows would be lost."
            )
        remove_rows(model, self.id_map, base_rows=self._base.rows_needed)
        origin_of(model).vocabulary = self._pruned.vocabulary()
        return model

    def __str__(self) -> str:
        report = self.report
        lines = [
            super().__str__(),
            f"{report['vocab_size']:,} of {report['base']['vocab_size']:,} tokens kept; "
            f"the corpus used {report['removed']['used_by_corpus']:,} of the others",
        ]
        for cost in (report["cost"], report["control"]):
            lines.append(
                f"{cost['text']}: {cost['tokens_before']:,} tokens before, {cost['tokens_after']:,} after "
                f"({cost['share_added']:+.2%})"
            )
        if model := report["model"]:
            lines.append(f"{model['parameters_before']:,} parameters before, {model['parameters_after']:,} after")
        else:
            lines.append("Ids have changed, so the base's model needs `resize_model` or .resize(model).")
        return "\n".join(lines)

    @cached_property
    def _spec(self) -> Spec:
        return self._pruned.extended_spec(Extension(len(self.id_map)))

    def _as_base(self) -> Base:
        """To be changed again."""
        return self._pruned

    def _include_model(self, model: "PreTrainedModel", name: str) -> None:
        """Shrink the base's model, and keep it to be saved with the tokenizer."""
        parameters_before = model.num_parameters()
        self.model = self.resize(model)
        self.report["model"] = {
            "name": name,
            "class": type(self.model).__name__,
            "parameters_before": parameters_before,
            "parameters_after": self.model.num_parameters(),
        }

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.cards.render import write_model_card

        folder = draft.path
        self._write_model_and_tokenizer(folder)
        write_json(folder / ID_MAP_FILE, {"format_version": ID_MAP_VERSION, "old_ids": list(self.id_map)})
        write_model_card(folder, "bpe/prune/pruned.md.jinja", self.report, ["tokenizer", "vocabulary-pruning"])

    def _write_for_llama_cpp(self, folder: Path) -> None:
        from hf_dataprep.bpe.editing.llama_cpp import prepare_for_llama_cpp

        prepare_for_llama_cpp(folder, self._pruned, self._spec)

    def _write_tokenizer(self, folder: Path) -> None:
        """It is written, reloaded and checked as an extension with no new tokens."""
        save_extended(folder, self._pruned, Extension(len(self.id_map)), self._spec, {})


def _has_rows_beyond(model: "PreTrainedModel", base: Base) -> bool:
    return len(model.get_input_embeddings().weight) > base.rows_needed
