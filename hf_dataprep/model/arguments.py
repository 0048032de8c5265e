"""What a job takes as a model, and the result that holds one. Importing this loads no torch.

Weights are opened and saved in `saving.py`, and nowhere else.
"""

import copy
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, cast

from hf_dataprep.chat.chat_format import ChatFormat
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import public_name
from hf_dataprep.io.writing import Draft
from hf_dataprep.model.files import replace_chat_template, save_tokenizer, tokenizer_settings, write_gguf_converter
from hf_dataprep.model.options import Weights
from hf_dataprep.pipeline.results import Result
from hf_dataprep.tokenizer.loading import load_tokenizer, locate
from hf_dataprep.tokenizer.options import TokenizerLike, is_location, is_result

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class ModelResult(Result):
    """A tokenizer, and perhaps its model. It is saved as one folder, and can be given to another job as a model."""

    model: "PreTrainedModel | None"

    def _write(self, draft: Draft) -> None:
        if self.model is not None:
            from hf_dataprep.model.saving import save_model

            save_model(draft.path, self.model)
        self._write_tokenizer(draft.path)
        write_gguf_converter(draft.path)
        self._write_card(draft.path)

    @abstractmethod
    def _write_tokenizer(self, folder: Path) -> None:
        """Any model is in the folder already, since it changes what `AutoTokenizer` does."""

    @abstractmethod
    def _write_card(self, folder: Path) -> None:
        """With any other files that tell what the job did."""


class ModelWithTokenizer:
    """A model argument. Its weights are not opened here, so that one model is in memory at a time."""

    model: Weights

    def __init__(self, given: object, name: str) -> None:
        self._tokenizer_source = given
        if is_location(given):
            self.model = given
        elif isinstance(given, tuple) and len(given) == 2 and (is_loaded(given[0]) or is_location(given[0])):
            self.model, self._tokenizer_source = given
        elif is_result(given):
            self.model = getattr(given, "model", None)
            if self.model is None:
                raise DataprepError(f"{name} holds no model. Make it with `resize_model`, or give (model, result).")
        else:  # a loaded model remembers where it came from, but the tokenizer there may no longer be its own
            raise DataprepError(
                f"{name}: a model is a folder, a Hub id, a result with a model, or a pair (model, tokenizer); "
                f"got {type(given).__name__}."
            )
        self.tokenizer = load_tokenizer(cast(TokenizerLike, self._tokenizer_source))
        self._settings_as_opened = tokenizer_settings(self.tokenizer)
        self._new_format: ChatFormat | None = None

    def take_template(self, chat_format: ChatFormat) -> None:
        """The tokenizer that was given stays as it is, since it may still serve the original model."""
        if chat_format.chat_template not in (None, self.tokenizer.chat_template):
            self.tokenizer = copy.deepcopy(self.tokenizer)
            self.tokenizer.chat_template = chat_format.chat_template
            self._settings_as_opened = tokenizer_settings(self.tokenizer)
            self._new_format = chat_format

    def write_tokenizer(self, folder: Path) -> None:
        """As the files that it came from, unless the user has changed it since."""
        source = self._tokenizer_source
        is_unchanged = tokenizer_settings(self.tokenizer) == self._settings_as_opened
        if isinstance(source, ModelResult) and (is_unchanged or self._new_format is None):
            source._write_tokenizer(folder)
        else:
            path = locate(cast(TokenizerLike, source)) if is_location(source) and is_unchanged else None
            save_tokenizer(folder, self.tokenizer, path if path and path.is_dir() else None)
        if self._new_format and self.tokenizer.chat_template == self._new_format.chat_template:
            replace_chat_template(folder, self._new_format)


def is_loaded(model: object) -> bool:
    return hasattr(model, "get_input_embeddings")


def model_name(given: object) -> str:
    """What reports and messages call it."""
    if isinstance(given, tuple) and given:
        return model_name(given[0])
    if is_result(given):
        return f"result of {vars(given)['report']['command']}"
    location = given if is_location(given) else getattr(given, "name_or_path", None)
    return public_name(location) if location else type(given).__name__
