"""What the results of `extend_vocab` and `prune_vocab` share."""

import copy
import tempfile
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location
from hf_dataprep.model.files import folder_of
from hf_dataprep.pipeline.results import Result
from hf_dataprep.publish.reports import Report
from hf_dataprep.tokenizer.loading import load_tokenizer
from hf_dataprep.remote.spec import unused_token
from hf_dataprep.vocab.base import Base, MergeBase

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


# ---
# What a calibration reports. Importing this loads nothing slow.


class CannotCalibrate(DataprepError):
    """There is too little text, or the model is not of the kind. Unless calibration was asked for, the means stay."""


class Losses(TypedDict):
    """Bits a byte on text that nothing was fitted to."""

    bytes: int
    mean: float
    calibrated: float


class Calibration(TypedDict):
    strength: float  # how far the rows went from the mean towards the fitted ones: 0 if those were no better
    tokens_read: int
    tokens_counted: int
    held_out: Losses
    control: Losses


def describe(calibration: Calibration) -> str:
    if calibration["strength"] == 0:
        return "Calibration did not clearly beat the mean on held-out text, or cost the control text: the means stay."
    held_out = calibration["held_out"]
    control = calibration["control"]
    return (
        f"Calibration took held-out text from {held_out['mean']:.3f} to {held_out['calibrated']:.3f} bits a byte, "
        f"and control text from {control['mean']:.3f} to {control['calibrated']:.3f}."
    )


# ---
# What the results of `extend_vocab` and `prune_vocab` share.


_VOCABULARY_FILES = ("tokenizer.json", "tekken.json", "vocab.json", "vocab.txt", "*.model")


class ChangedTokenizer(Result):
    """`model` is the resized model that `save` writes beside the tokenizer, if there is one."""

    model: "PreTrainedModel | None"

    def __init__(self, report: Report, inputs: Iterable[Location], base: Base) -> None:
        super().__init__(report, inputs)
        self.model = None
        self._base = base
        self._settings_as_made: list[object] | None = None  # of `.tokenizer`, once that has been asked for

    @abstractmethod
    def _write_tokenizer(self, folder: Path) -> None: ...

    @abstractmethod
    def _write_for_llama_cpp(self, folder: Path) -> None: ...

    def _reloaded_tokenizer(self) -> "PreTrainedTokenizerBase":
        """It is loaded from files, so that it is the very tokenizer that a saved folder gives."""
        with tempfile.TemporaryDirectory() as folder:
            self._write_tokenizer(Path(folder))
            tokenizer = load_tokenizer(folder)
        tokenizer.name_or_path = ""
        tokenizer.init_kwargs["name_or_path"] = ""
        return self._handed_out(tokenizer)

    def _handed_out(self, tokenizer: "PreTrainedTokenizerBase") -> "PreTrainedTokenizerBase":
        self._settings_as_made = _settings(tokenizer)
        return tokenizer

    @property
    def _is_tokenizer_edited(self) -> bool:
        return self._settings_as_made is not None and self._settings_as_made != _settings(vars(self)["tokenizer"])

    def _write_model_and_tokenizer(self, folder: Path) -> None:
        if self._is_tokenizer_edited:
            raise DataprepError(
                "The result's .tokenizer was changed, and `save` would lose that change. Make it to the base and run "
                "the job again, or use .tokenizer.save_pretrained."
            )
        if self.model is not None:
            from hf_dataprep.model.saving import save_model

            save_model(folder, self.model)
        self._write_tokenizer(folder)
        self._write_for_llama_cpp(folder)

    def _check_can_resize(self, model: "PreTrainedModel") -> None:
        """Of what came with the model. Its own tensors are checked as they are resized."""
        from hf_dataprep.model.saving import origin_of
        from hf_dataprep.model.token_tables import refusal, unwrapped

        origin = origin_of(model)
        rows = getattr(unwrapped(model).config.get_text_config(decoder=True), "vocab_size", None)
        if rows is None:
            return  # such a model is refused for that
        for name, tensor in origin.leftovers.unused.items():
            if rows in tensor.shape:
                raise refusal(model, f"its checkpoint's {name} has a row for each token, and transformers ignores it")

        vocabulary = origin.vocabulary
        if isinstance(vocabulary, Path):
            is_bases_folder = isinstance(self._base, MergeBase) and folder_of(self._base.tokenizer) == vocabulary
            vocabulary = None if is_bases_folder else _vocabulary_in(vocabulary)
        if vocabulary and (difference := _first_difference(vocabulary, self._base, rows)):
            raise DataprepError(
                f"The model has another tokenizer than {self._base.name}: {difference}. Give the base's own model, or "
                "the model's own tokenizer as the base."
            )


def _settings(tokenizer: "PreTrainedTokenizerBase") -> list[object]:
    names = ("chat_template", "special_tokens_map", "all_special_tokens", "padding_side", "model_max_length")
    return [len(tokenizer), *(copy.copy(getattr(tokenizer, name)) for name in names)]


def _vocabulary_in(folder: Path) -> dict[str, int] | None:
    """None if there is no tokenizer, or only one that needs its own code."""
    if not any(any(folder.glob(pattern)) for pattern in _VOCABULARY_FILES):
        return None  # transformers would make up an empty one
    try:
        return dict(load_tokenizer(folder).get_vocab())
    except DataprepError:
        return None


def _first_difference(vocabulary: dict[str, int], base: Base, rows: int) -> str | None:
    """The base may have further added tokens, or new names for some, as a fine-tune's tokenizer does."""
    base_vocabulary = base.vocabulary()
    in_base, in_model = (
        {token_id: token for token, token_id in tokens.items() if token != unused_token(token_id)}
        for tokens in (base_vocabulary, vocabulary)
    )
    added_ids = set(base.added.values())
    for token_id in sorted(in_base.keys() | in_model.keys()):
        ours, theirs = in_base.get(token_id), in_model.get(token_id)
        is_renamed = token_id in added_ids and theirs not in base_vocabulary
        has_no_row = ours is None and token_id >= rows
        if ours != theirs and not is_renamed and not has_no_row:
            for_model, for_base = ("unused" if token is None else repr(token) for token in (theirs, ours))
            return f"the id {token_id} is {for_model} for the model, and {for_base} for the base"
    return None
