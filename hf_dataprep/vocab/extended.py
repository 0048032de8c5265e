"""What `extend_vocab` returns."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import tiktoken

from hf_dataprep.errors import DataprepError, check_choice, check_whole
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.source import Data
from hf_dataprep.io.writing import Draft, finished_file
from hf_dataprep.model.arguments import Weights, load_model
from hf_dataprep.publish.cards import WORDS_TO_DETECT_BY, detect_languages, typical_words
from hf_dataprep.publish.reports import Report
from hf_dataprep.tokenizer.formats import format_ranks
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.remote.spec import Spec
from hf_dataprep.vocab.base import Base, MergeBase, RankBase, open_base, open_ranks
from hf_dataprep.vocab.edited import Calibration, CannotCalibrate, ChangedTokenizer, describe
from hf_dataprep.vocab.options import CALIBRATION_TOKENS, FEWEST_CALIBRATION_TOKENS, ExtendOptions, Init
from hf_dataprep.vocab.saving import Words, raise_if_faulty, rank_fault, save_extended
from hf_dataprep.vocab.savings import Changes, Savings
from hf_dataprep.vocab.segmenting import Extension
from hf_dataprep.vocab.texts import CalibrationSources

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_WORDS_SHOWN = 5


class ExtendedTokenizer(ChangedTokenizer):
    """`new_tokens` maps each new token's bytes to its id. `model` is the resized model that `save` writes, if any.

    `calibration` has the figures of the last `resize`, if that calibrated.

    Example:
        extended = hd.extend_vocab("openai-community/gpt2", words={" cardiomyopathy": 10})
        extended.tokenizer.tokenize(" cardiomyopathy")
    """

    new_tokens: dict[bytes, int]
    calibration: Calibration | None

    def __init__(
        self,
        report: Report,
        inputs: list[Location],
        base: Base,
        extension: Extension,
        words: Words,
        sources: CalibrationSources,
    ) -> None:
        super().__init__(report, inputs, base)
        self.new_tokens = extension.ids
        self.calibration = None
        self._why_means = ""  # why the last `resize` could not calibrate
        self._sources = sources
        self._extension = extension
        self._words = words

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The transformers tokenizer: a `ManaTokenizer` if the base was one, or was ranks.

        Example:
            extended.tokenizer("some text")["input_ids"]
        """
        if isinstance(self._base, RankBase):
            from hf_dataprep.tokenizer.mana import ManaTokenizer

            return self._handed_out(ManaTokenizer(spec=self._spec))
        return self._reloaded_tokenizer()

    @cached_property
    def encoding(self) -> tiktoken.Encoding:
        """The `tiktoken.Encoding`, if the base was a rank file or an `Encoding`.

        Example:
            hd.extend_vocab("qwen.tiktoken", words=["一只猫"]).encoding.encode("一只猫")
        """
        base = self._rank_base()
        return base.encoding_with(base.extended_ranks(self._extension))

    def save_ranks(self, file: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write only the new ranks, as Qwen's `add_merges.py` does. Returns the file as a `Path`, or its URL.

        Example:
            hd.extend_vocab("qwen.tiktoken", words="words.tsv").save_ranks("extra.tiktoken")
        """
        base = self._rank_base()
        raise_if_faulty(rank_fault(base.segmenter.ids | self.new_tokens, base, self._extension, self._words))
        with finished_file(file, overwrite, self._inputs) as draft:
            draft.write_bytes(format_ranks(self.new_tokens))
        return str(file) if "://" in str(file) else Path(file)

    def resize(
        self,
        model: "PreTrainedModel",
        *,
        pad_to_multiple_of: int = 1,
        init: Init = "auto",
        calibration_text: Data | None = None,
        calibration_tokens: int = CALIBRATION_TOKENS,
        device: str | None = None,
    ) -> "PreTrainedModel":
        """Give the base's model rows for the new tokens, in place, and return it.

        Old rows do not change, and no matrix shrinks. A new row starts as the mean of the rows of the sub-tokens that
        its token replaces. For a causal model it is then fitted to `calibration_text`, which is the corpus by default.
        That takes minutes on a CPU. `init="mean"` leaves it out, and `init="calibrated"` insists on it.

        Example:
            model = extended.resize(AutoModelForCausalLM.from_pretrained("openai-community/gpt2"))
        """
        from hf_dataprep.model.token_tables import unwrapped
        from hf_dataprep.vocab.calibration import calibrate, check_can_calibrate, prepare_texts

        check_choice("init", init, get_args(Init))
        if init == "mean" and calibration_text is not None:
            raise DataprepError('`calibration_text` does not go with `init="mean"`.')
        budget = check_whole("calibration_tokens", calibration_tokens, FEWEST_CALIBRATION_TOKENS)
        self._check_can_resize(model)
        inner = unwrapped(model)
        self.calibration = None
        self._why_means = ""
        has_named_text = calibration_text is not None or self._sources.is_text_named
        may_keep_means = init == "auto" and not has_named_text

        texts = None
        if init != "mean" and self.new_tokens:  # what can be refused is refused before the model changes
            with self._keeping_means_if(may_keep_means):
                if calibration_text is not None or self._sources.text is not None:
                    check_can_calibrate(inner, device)
                corpus = self._sources.open_text(calibration_text)
                texts = prepare_texts(inner, self.tokenizer, corpus, self._sources.open_control(), budget)
        sub_token_ids = self._add_rows(model, pad_to_multiple_of)
        if texts is not None:
            with self._keeping_means_if(may_keep_means):
                self.calibration = calibrate(inner, sub_token_ids, texts, device)
        if self.calibration and self.calibration["strength"] == 0:
            logger.warning(describe(self.calibration))
        return model

    @contextmanager
    def _keeping_means_if(self, is_allowed: bool) -> Iterator[None]:
        try:
            yield
        except CannotCalibrate as error:
            if not is_allowed:
                raise
            self._why_means = str(error)

    def _add_rows(self, model: "PreTrainedModel", pad_to_multiple_of: int) -> dict[int, list[int]]:
        """They are the means. Returns the ids of each new token's sub-tokens."""
        from hf_dataprep.model.resizing import add_rows
        from hf_dataprep.model.saving import origin_of

        old = self._base.segmenter
        sub_token_ids = {}
        for token_id, sub_tokens in zip(self.new_tokens.values(), old.sub_tokens(list(self.new_tokens)), strict=True):
            sub_token_ids[token_id] = [old.ids[sub_token] for sub_token in sub_tokens]
        add_rows(
            model,
            sub_token_ids,
            base_rows=self._base.rows_needed,
            vocab_size=self.report["vocab_size"],
            pad_to_multiple_of=pad_to_multiple_of,
        )
        new_ids = {self._base.spell(token): token_id for token, token_id in self.new_tokens.items()}
        origin_of(model).vocabulary = self._base.vocabulary() | new_ids
        return sub_token_ids

    def __str__(self) -> str:
        savings: Savings = self.report["savings"]
        control: Changes = self.report["control"]
        # No saved file quotes these. A word that is a token already is no loss.
        words = [row for row in self.report["skipped_rows"] if "word" in row and row["reason"] != "already a token"]
        lines = [
            super().__str__(),
            *(f"  {row['place']}: left out {row['word']!r}: {row['reason']}" for row in words[:_WORDS_SHOWN]),
            f"{self.report['new_tokens']:,} new tokens from id {self.report['start_id']}",
            f"{savings['text']}: {savings['tokens_before']:,} tokens before, {savings['tokens_after']:,} after; "
            f"{len(savings['unused_tokens']):,} new tokens never used",
            f"{control['text']}: {control['share_changed']:.2%} tokenized differently",
            *self.report["advice"]["notes"],
        ]
        if model := self.report["model"]:
            if model["calibration"]:
                lines.append(describe(model["calibration"]))
            elif self.new_tokens:
                lines.append(f"The new rows are means, which need training. {self._why_means}".strip())
        return "\n".join(lines)

    @cached_property
    def _spec(self) -> Spec:
        return self._base.extended_spec(self._extension)

    def _rank_base(self) -> RankBase:
        if not isinstance(self._base, RankBase):
            raise DataprepError(f"{self._base.name} is not a rank file. Use extend-vocab, .tokenizer or .save.")
        return self._base

    def _as_base(self) -> Base:
        """To be changed again. Ranks stay ranks, as they do through a saved folder."""
        if not isinstance(self._base, RankBase):
            base = open_base(self.tokenizer)
            if isinstance(base, MergeBase) and isinstance(self._base, MergeBase):
                base.file_rules = self._base.file_rules  # the file that `.tokenizer` came from has gone
            return base
        ranks = self._base.extended_ranks(self._extension)
        return open_ranks(f"<{type(self).__name__}>", ranks, self._base.pattern, self._base.added)

    def _include_model(self, given: Weights, options: ExtendOptions) -> None:
        """Resize the base's model, and keep it to be saved with the tokenizer."""
        from hf_dataprep.model.resizing import has_tied_head

        model = load_model(given, to_save=True)
        self.model = self.resize(
            model, init=options.init, calibration_tokens=options.calibration_tokens, device=options.device
        )
        self.report["model"] = {
            "name": tokenizer_name(given),
            "class": type(model).__name__,
            "rows": len(model.get_input_embeddings().weight),
            "tied": has_tied_head(model),
            "calibration": self.calibration,
        }

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_model_card

        folder = draft.path
        self._write_model_and_tokenizer(folder)
        _plot_savings(folder / "savings.png", self.report["savings"])
        write_model_card(folder, "vocab/extended.md.jinja", self.report, ["tokenizer", "vocabulary-extension"])

    def _languages(self) -> list[str]:
        tokens = (token.decode(errors="replace").replace("▁", " ") for token in self.new_tokens)
        return detect_languages(typical_words(tokens, count=WORDS_TO_DETECT_BY))

    def _write_for_llama_cpp(self, folder: Path) -> None:
        from hf_dataprep.vocab.llama_cpp import prepare_for_llama_cpp

        prepare_for_llama_cpp(folder, self._base, self._spec)

    def _write_tokenizer(self, folder: Path) -> None:
        save_extended(folder, self._base, self._extension, self._spec, self._words)


def _plot_savings(file: Path, savings: Savings) -> None:
    from hf_dataprep.publish.plots import plot_curve

    tokens_before = max(savings["tokens_before"], 1)
    points = [(point["new_tokens"], 100 * (1 - point["tokens"] / tokens_before)) for point in savings["curve"]]
    plot_curve(file, points, "tokens added", f"% of the tokens saved, on the {savings['text']}")
