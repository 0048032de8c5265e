"""What may be given wherever a model and its tokenizer are wanted. Importing this loads nothing slow."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, Union, cast

from hf_dataprep.bpe.tokenizer_like import TokenizerLike, TokenizerResult, is_location, is_result
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.names import public_name

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

Weights: TypeAlias = Union[str, os.PathLike[str], "PreTrainedModel"]
# A folder or a Hub id, a job's result that holds a model, or a model with its tokenizer.
ModelLike: TypeAlias = str | os.PathLike[str] | TokenizerResult | tuple[Weights, TokenizerLike]


@dataclass
class ModelWithTokenizer:
    """The weights are loaded only when they are asked for, so that one model is in memory at a time."""

    model: Weights
    tokenizer: "PreTrainedTokenizerBase"

    @classmethod
    def open(cls, given: object, name: str) -> "ModelWithTokenizer":
        from hf_dataprep.bpe.loading import load_tokenizer

        if is_location(given):
            return cls(given, load_tokenizer(given))
        if isinstance(given, tuple) and len(given) == 2 and (is_loaded(given[0]) or is_location(given[0])):
            return cls(given[0], load_tokenizer(cast(TokenizerLike, given[1])))
        if is_result(given):
            model = getattr(given, "model", None)
            if model is None:
                raise DataprepError(f"{name} holds no model. Make it with `resize_model`, or give (model, result).")
            return cls(model, given.tokenizer)
        # A loaded model remembers where it came from, but the tokenizer there may no longer be its own.
        raise DataprepError(
            f"{name}: a model is a folder, a Hub id, a result with a model, or a pair (model, tokenizer); "
            f"got {type(given).__name__}."
        )

    def load(self) -> "PreTrainedModel":
        if not is_location(self.model):
            return self.model

        from hf_dataprep.bpe.editing.saved_models import open_model

        return open_model(self.model).model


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
