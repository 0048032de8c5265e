"""The models and the texts that `evaluate` was given, each under its name."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

from hf_dataprep.bpe.loading import load_tokenizer
from hf_dataprep.bpe.tokenizer_like import TokenizerLike, is_location, is_result
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.resolve import list_sources
from hf_dataprep.io.sources.source import Data, Source
from hf_dataprep.io.storage.names import public_name

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

Named = TypeVar("Named")


@dataclass
class Entrant:
    """A model's weights are loaded only for its turn, so that one model is in memory at a time."""

    model: "str | os.PathLike[str] | PreTrainedModel"
    tokenizer: "PreTrainedTokenizerBase"

    def load(self) -> "PreTrainedModel":
        if not is_location(self.model):
            return self.model

        from hf_dataprep.bpe.editing.saved_models import open_model

        return open_model(self.model).model


def name_models(models: object) -> dict[str, Entrant]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        is_several = isinstance(models, list | tuple) and not _is_loaded_pair(models)
        listed = list(cast(Iterable[object], models)) if is_several else [models]
        named = _numbered_apart((_model_name(model), model) for model in listed)
    if not named:
        raise DataprepError("`models` is empty. Give at least one.")
    return {name: _entrant(name, model) for name, model in named.items()}


def name_texts(texts: Data | Mapping[str, Data]) -> dict[str, Data]:
    if isinstance(texts, Mapping):
        named = {str(name): text for name, text in texts.items()}
    else:
        named = _numbered_apart((_text_name(text), text) for text in list_sources(texts))
    if not named:
        raise DataprepError("`texts` is empty. Give at least one source.")
    return named


def _is_loaded(model: object) -> bool:
    return hasattr(model, "get_input_embeddings")


def _is_loaded_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and _is_loaded(given[0])


def _entrant(name: str, given: object) -> Entrant:
    if is_location(given):
        return Entrant(given, load_tokenizer(given))
    if isinstance(given, tuple) and len(given) == 2 and (_is_loaded(given[0]) or is_location(given[0])):
        return Entrant(given[0], load_tokenizer(cast(TokenizerLike, given[1])))
    if is_result(given):
        model = getattr(given, "model", None)
        if model is None:
            raise DataprepError(f"{name} holds no model. Make it with `resize_model`, or give (model, result).")
        return Entrant(model, given.tokenizer)
    # A loaded model remembers where it came from, but the tokenizer there may no longer be its own.
    raise DataprepError(
        f"{name}: a model is a folder, a Hub id, a result with a model, or a pair (model, tokenizer); "
        f"got {type(given).__name__}."
    )


def _model_name(given: object) -> str:
    if isinstance(given, tuple) and given:
        return _model_name(given[0])
    if is_result(given):
        return _result_name(given)
    location = given if is_location(given) else getattr(given, "name_or_path", None)
    return public_name(location) if location else type(given).__name__


def _text_name(given: object) -> str:
    location = given.location if isinstance(given, Source) else given
    if is_location(location):
        return public_name(location)
    return _result_name(given) if hasattr(given, "report") else "text"


def _result_name(result: object) -> str:
    return f"result of {vars(result)['report']['command']}"


def _numbered_apart(pairs: Iterable[tuple[str, Named]]) -> dict[str, Named]:
    named: dict[str, Named] = {}
    for name, value in pairs:
        unique = name
        number = 1
        while unique in named:
            number += 1
            unique = f"{name} ({number})"
        named[unique] = value
    return named
