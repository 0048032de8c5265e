"""What `extend_vocab` returns."""

import shutil
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

from hf_dataprep.bpe.editing import verifying
from hf_dataprep.bpe.editing.bases import Base
from hf_dataprep.bpe.editing.saving import refuse, save_tokenizer
from hf_dataprep.bpe.editing.segmenting import Extension
from hf_dataprep.bpe.formats.ranks import format_ranks
from hf_dataprep.bpe.loading import is_location, load_tokenizer, tokenizer_name
from hf_dataprep.bpe.mana.spec import Spec
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.folders import Location, finished_file
from hf_dataprep.io.reports import Report
from hf_dataprep.io.results import Result


class ExtendedTokenizer(Result):
    """`new_tokens` maps each new token's bytes to its id. `model` is the resized model that `save` writes, if any.

    Example:
        extended = hd.extend_vocab("openai-community/gpt2", words={" cardiomyopathy": 10})
        extended.tokenizer.tokenize(" cardiomyopathy")
    """

    new_tokens: dict[bytes, int]
    model: Any

    def __init__(
        self, report: Report, paths: list[Path], base: Base, extension: Extension, words: verifying.Words
    ) -> None:
        super().__init__(report, paths)
        self._base, self._extension, self._words = base, extension, words
        self.new_tokens = extension.ids
        self.model = None
        self._processor_files: list[Path] = []

    @cached_property
    def _spec(self) -> Spec:
        return self._base.extended_spec(self._extension)

    @cached_property
    def tokenizer(self) -> Any:
        """The transformers tokenizer: a `ManaTokenizer` if the base was one, or was ranks.

        Example:
            extended.tokenizer("some text")["input_ids"]
        """
        if self._base.kind == "ranks":
            from hf_dataprep.bpe.mana.tokenization_mana import ManaTokenizer

            return ManaTokenizer(spec=self._spec)
        with tempfile.TemporaryDirectory() as folder:
            save_tokenizer(Path(folder), self._base, self._extension, self._spec, self._words)
            tokenizer = load_tokenizer(folder)
        tokenizer.name_or_path = tokenizer.init_kwargs["name_or_path"] = ""
        return tokenizer

    def _ranks(self) -> dict[bytes, int]:
        if self._base.kind != "ranks":
            raise DataprepError(f"{self._base.name} is not a rank file. Use extend-vocab, .tokenizer or .save.")
        return self._base.segmenter.ids | self.new_tokens

    @cached_property
    def encoding(self) -> Any:
        """The `tiktoken.Encoding`, if the base was a rank file or an `Encoding`.

        Example:
            hd.extend_vocab("qwen.tiktoken", words=["一只猫"]).encoding.encode("一只猫")
        """
        return verifying.as_encoding(self._base, self._ranks())

    def save_ranks(self, file: Location, overwrite: bool = False) -> Path:
        """Write only the new ranks, as Qwen's `add_merges.py` does.

        Example:
            hd.extend_vocab("qwen.tiktoken", words="words.tsv").save_ranks("extra.tiktoken")
        """
        refuse(verifying.rank_fault(self._ranks(), self._base, self._extension, self._words))
        with finished_file(file, overwrite, self._input_paths) as staging:
            staging.write_bytes(format_ranks(self.new_tokens))
        return Path(file)

    def resize(self, model: Any, *, pad_to_multiple_of: int = 1) -> Any:
        """Give the base's model rows for the new tokens, in place, and return it.

        In the embedding and the head, a new row is the mean of the rows of the pieces that its token replaces. Old
        rows do not change, and no matrix shrinks.

        Example:
            model = extended.resize(AutoModelForCausalLM.from_pretrained("openai-community/gpt2"))
        """
        from hf_dataprep.bpe.editing.embeddings import resize

        old = self._base.segmenter
        split = zip(self.new_tokens.values(), old.pieces(list(self.new_tokens)), strict=True)
        pieces = {token_id: [old.ids[piece] for piece in parts] for token_id, parts in split}
        base_rows = 1 + max(old.tokens.keys() - self._base.added.values())
        resize(model, pieces, base_rows, self.report["vocab_size"], pad_to_multiple_of)
        return model

    def _include_model(self, model: Any) -> None:
        from hf_dataprep.bpe.editing.embeddings import PROCESSOR_FILES, open_model

        name = tokenizer_name(model)
        if is_location(model):
            model, folder = open_model(model)
            self._processor_files = sorted(folder.glob(PROCESSOR_FILES))
        self.model = self.resize(model)
        embedding, head = model.get_input_embeddings().weight, getattr(model.get_output_embeddings(), "weight", None)
        figures = {"name": name, "class": type(model).__name__, "rows": len(embedding), "tied": head is embedding}
        self.report["model"] = figures

    def _write(self, folder: Path) -> None:
        from hf_dataprep.cards.plots import plot
        from hf_dataprep.cards.render import write_model_card

        if self.model is not None:
            self.model.save_pretrained(folder)
            for file in self._processor_files:
                shutil.copyfile(file, folder / file.name)
        save_tokenizer(folder, self._base, self._extension, self._spec, self._words)
        figures = self.report["savings"]
        saved = [100 * (1 - point["tokens"] / max(figures["tokens_before"], 1)) for point in figures["curve"]]
        with plot(folder / "savings.png", "tokens added", "tokens saved, %") as axes:
            axes.plot([point["new_tokens"] for point in figures["curve"]], saved, "C1", label=figures["text"])
            axes.set_ylim(0, 1.25 * max(*saved, 1))  # room for the legend
        write_model_card(folder, "bpe/extend/extended.md.jinja", self.report, ["tokenizer", "vocabulary-extension"])

    def __str__(self) -> str:
        report, figures, control = self.report, self.report["savings"], self.report["control"]
        return (
            f"{super().__str__()}\n{report['new_tokens']:,} new tokens from id {report['start_id']}\n"
            f"{figures['text']}: {figures['tokens_before']:,} tokens before, {figures['tokens_after']:,} after; "
            f"{len(figures['unused_tokens']):,} new tokens never used\n"
            f"{control['text']}: {control['share_changed']:.2%} tokenized differently"
        )
