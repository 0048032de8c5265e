"""What `extend_vocab` returns."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError, check_choice, check_whole
from hf_dataprep.io.location import PathOrUrl, as_path_or_url
from hf_dataprep.io.source import Data
from hf_dataprep.io.writing import finished_file
from hf_dataprep.model.options import Weights
from hf_dataprep.pipeline.corpus import Corpus
from hf_dataprep.publish.cards import WORDS_TO_DETECT_BY, detect_languages, typical_words, write_model_card
from hf_dataprep.publish.reports import Report
from hf_dataprep.tokenizer.formats import format_ranks
from hf_dataprep.tokenizer.loading import tokenizer_name
from hf_dataprep.vocab.base import Base, MergeBase, RankBase, open_base, open_ranks
from hf_dataprep.vocab.changed import ChangedTokenizer
from hf_dataprep.vocab.options import (
    CALIBRATION_TOKENS,
    FEWEST_CALIBRATION_TOKENS,
    NO_TEXT_TO_CALIBRATE_ON,
    CannotCalibrate,
    ExtendOptions,
    Init,
)
from hf_dataprep.vocab.savings import Changes, Savings
from hf_dataprep.vocab.segmenting import Extension
from hf_dataprep.vocab.texts import CALIBRATION, CONTROL, TRAINING, Texts, control_documents
from hf_dataprep.vocab.tokenizer_files import Words, raise_if_faulty, rank_fault

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from hf_dataprep.vocab.calibration import Calibration

logger = logging.getLogger(__name__)

_WORDS_SHOWN = 5


class ExtendedTokenizer(ChangedTokenizer):
    """The report measures `held_out`, or else the corpus, or else the words weighted by their frequencies.

    | Key | Holds |
    |---|---|
    | `savings` | That text's `tokens_before` and `tokens_after`, and the `share_saved` |
    | `savings.curve` | Its tokens with only the first n new tokens, in 40 steps. The card plots it |
    | `savings.unused_tokens` | New tokens that never appear in it, including steps towards longer ones |
    | `control` | The share of the control's tokens that lie in a changed word, and in Python some `examples` |
    | `advice.is_worthwhile` | Whether it saves 10% or more. It is null for a word list without `held_out` |
    | `advice.enough` | The first point of the curve that has 90% of the saving |
    | `advice.tokens_with_arabic_letters` | How many new tokens have an Arabic yeh or kaf |
    | `advice.notes` | The advice as it is printed |
    | `model.calibration` | The same as `calibration` below |

    For a base of ranks, the folder is a Mana tokenizer with three more files. `new.tiktoken` has the new ranks,
    `extended.tiktoken` has all of them, and `tiktoken_config.json` has the `pattern` and the `special_tokens`.

    Attributes:
        new_tokens: Each new token's bytes, with its id.
        model: The resized model that `save` writes, if any.
        calibration: The last calibration's bits a byte on `held_out` and `control` text. Its `strength` is the share of
            the fitted change that was kept, which is 0 if the means were as good.
    """

    new_tokens: dict[bytes, int]
    calibration: "Calibration | None"

    def __init__(
        self, report: Report, options: ExtendOptions, texts: Texts, base: Base, extension: Extension, words: Words
    ) -> None:
        super().__init__(report, options.named_locations() + texts.locations, base, base, extension, words)
        self.new_tokens = extension.ids
        self.calibration = None
        self._why_means = ""  # why the last `resize` could not calibrate
        # These are kept in case a model is calibrated later.
        self._options = options
        self._texts = texts
        self._text = texts.corpora.get(CALIBRATION) or texts.corpora.get(TRAINING)
        self._control = texts.corpora.get(CONTROL)

    def save_ranks(self, file: PathOrUrl, overwrite: bool = False) -> Path | str:
        """Write only the new ranks, as Qwen's `add_merges.py` does. Returns the file as a `Path`, or its URL.

        Example:
            hd.extend_vocab("qwen.tiktoken", words="words.tsv").save_ranks("extra.tiktoken")
        """
        base = self._kept_ranks()
        raise_if_faulty(rank_fault(base.segmenter.ids | self.new_tokens, base, self._extension, self._words))
        with finished_file(file, overwrite, self._inputs) as draft:
            draft.write_bytes(format_ranks(self.new_tokens))
        return as_path_or_url(file)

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
        That takes minutes on a CPU. `init="mean"` leaves it out, and `init="calibrated"` insists on it. A head's
        bias, and any other table with a row for each token, keep their means. After two extensions, resize with each
        of them in turn.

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
        has_named_text = calibration_text is not None or self._options.calibration_text is not None
        may_keep_means = init == "auto" and not has_named_text

        texts = None
        if init != "mean" and self.new_tokens:  # what can be refused is refused before the model changes
            with self._keeping_means_if(may_keep_means):
                if calibration_text is not None or self._text is not None:
                    check_can_calibrate(inner, device)
                corpus = self._open_text(calibration_text)
                texts = prepare_texts(inner, self.tokenizer, corpus, self._open_control(), budget)
        sub_token_ids = self._add_rows(model, pad_to_multiple_of)
        if texts is not None:
            with self._keeping_means_if(may_keep_means):
                self.calibration = calibrate(inner, sub_token_ids, texts, device)
        if self.calibration and self.calibration["strength"] == 0:
            logger.warning(_describe_calibration(self.calibration))
        return model

    def _open_text(self, given: Data | None) -> Corpus:
        if given is not None:
            return self._options.open(given, read_once=True)
        if self._text is None:
            raise CannotCalibrate(NO_TEXT_TO_CALIBRATE_ON)
        if self._texts.is_used_up(self._text):
            raise DataprepError('The corpus was a stream, and is used up. Give `calibration_text`, or `init="mean"`.')
        return self._text

    def _open_control(self) -> Corpus | Sequence[str]:
        if self._control is None:
            return control_documents()
        if self._texts.is_used_up(self._control):
            raise DataprepError("`control` was a stream, and is used up. To calibrate, give it as a list or a file.")
        return self._control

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
            f"{counted(self.report['new_tokens'], 'new token')} from id {self.report['start_id']}",
            f"{savings['text']}: {savings['tokens_before']:,} tokens before, {savings['tokens_after']:,} after; "
            f"{counted(len(savings['unused_tokens']), 'new token')} never used",
            f"{control['text']}: {control['share_changed']:.2%} tokenized differently",
            *self.report["advice"]["notes"],
        ]
        if model := self.report["model"]:
            if model["calibration"]:
                lines.append(_describe_calibration(model["calibration"]))
            elif self.new_tokens:
                lines.append(f"The new rows are means, which need training. {self._why_means}".strip())
        return "\n".join(lines)

    def _as_base(self) -> Base:
        """Ranks stay ranks, as they do through a saved folder."""
        if not isinstance(self._base, RankBase):
            base = open_base(self.tokenizer)
            if isinstance(base, MergeBase) and isinstance(self._base, MergeBase):
                base.file_rules = self._base.file_rules  # the file that `.tokenizer` came from has gone
            return base
        ranks = self._base.extended_ranks(self._extension)
        return open_ranks(f"<{type(self).__name__}>", ranks, self._base.pattern, self._base.added)

    def _include_model(self, given: Weights) -> None:
        """Resize the base's model, and keep it to be saved with the tokenizer."""
        from hf_dataprep.model.resizing import has_tied_head
        from hf_dataprep.model.saving import open_model

        options = self._options
        model = open_model(given, to_save=True)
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

    def _write_card(self, folder: Path) -> None:
        from hf_dataprep.publish.plots import plot_curve

        savings: Savings = self.report["savings"]
        tokens_before = max(savings["tokens_before"], 1)
        points = [(point["new_tokens"], 100 * (1 - point["tokens"] / tokens_before)) for point in savings["curve"]]
        plot_curve(folder / "savings.png", points, "tokens added", f"% of the tokens saved, on the {savings['text']}")
        write_model_card(folder, "vocab/extended.md.jinja", self.report, ["tokenizer", "vocabulary-extension"])

    def _languages(self) -> list[str]:
        tokens = (token.decode(errors="replace").replace("▁", " ") for token in self.new_tokens)
        return detect_languages(typical_words(tokens, count=WORDS_TO_DETECT_BY))


def _describe_calibration(calibration: "Calibration") -> str:
    if calibration["strength"] == 0:
        return "Calibration did not clearly beat the mean on held-out text, or cost the control text: the means stay."
    held_out = calibration["held_out"]
    control = calibration["control"]
    return (
        f"Calibration took held-out text from {held_out['mean']:.3f} to {held_out['calibrated']:.3f} bits a byte, "
        f"and control text from {control['mean']:.3f} to {control['calibrated']:.3f}."
    )
