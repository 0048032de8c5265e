"""The models and the texts that `evaluate` was given, each under its name."""

from collections.abc import Iterable, Mapping
from typing import TypeVar, cast

from hf_dataprep.bpe.model_like import ModelWithTokenizer, is_loaded, model_name
from hf_dataprep.bpe.tokenizer_like import is_location
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.sources.resolve import list_sources
from hf_dataprep.io.sources.source import Data, Source
from hf_dataprep.io.storage.names import public_name

Named = TypeVar("Named")


def name_models(models: object) -> dict[str, ModelWithTokenizer]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        is_several = isinstance(models, list | tuple) and not _is_loaded_pair(models)
        listed = list(cast(Iterable[object], models)) if is_several else [models]
        named = _numbered_apart((model_name(model), model) for model in listed)
    if not named:
        raise DataprepError("`models` is empty. Give at least one.")
    return {name: ModelWithTokenizer.open(model, name) for name, model in named.items()}


def name_texts(texts: Data | Mapping[str, Data]) -> dict[str, Data]:
    if isinstance(texts, Mapping):
        named = {str(name): text for name, text in texts.items()}
    else:
        named = _numbered_apart((_text_name(text), text) for text in list_sources(texts))
    if not named:
        raise DataprepError("`texts` is empty. Give at least one source.")
    return named


def _is_loaded_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and is_loaded(given[0])


def _text_name(given: object) -> str:
    location = given.location if isinstance(given, Source) else given
    if is_location(location):
        return public_name(location)
    return f"result of {vars(given)['report']['command']}" if hasattr(given, "report") else "text"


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
