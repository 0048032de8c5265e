"""What may be given wherever a model and its tokenizer are wanted. Importing this loads no torch."""

import copy
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union, cast

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import public_name
from hf_dataprep.tokenizer.loading import TokenizerLike, TokenizerResult, is_location, is_result

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


# ---
# Keeps what transformers draws while it loads and saves a model out of logs and pipes.


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its progress bars follow the rule for ours: on a terminal only, and only once the work has taken a second."""
    from transformers.utils import logging

    if not hasattr(logging, "set_tqdm_hook"):  # an older release, whose bars then stay
        yield
        return

    def like_ours(make_bar: Callable[..., object], arguments: tuple[object, ...], named: dict[str, object]) -> object:
        return make_bar(*arguments, **named | {"disable": named.get("disable") or None, "delay": 1, "leave": False})

    hook_before = logging.set_tqdm_hook(like_ours)
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook_before)


# ---
# What may be given wherever a model and its tokenizer are wanted. Importing this loads nothing slow.


Weights: TypeAlias = Union[str, os.PathLike[str], "PreTrainedModel"]
# A folder or a Hub id, a job's result that holds a model, or a model with its tokenizer.
ModelLike: TypeAlias = str | os.PathLike[str] | TokenizerResult | tuple[Weights, TokenizerLike]


@dataclass
class ModelWithTokenizer:
    """The weights are loaded only when they are asked for, so that one model is in memory at a time."""

    model: Weights
    tokenizer: "PreTrainedTokenizerBase"
    tokenizer_source: object  # what it was given as

    @classmethod
    def open(cls, given: object, name: str) -> "ModelWithTokenizer":
        from hf_dataprep.tokenizer.loading import load_tokenizer

        if is_location(given):
            return cls(given, load_tokenizer(given), given)
        if isinstance(given, tuple) and len(given) == 2 and (is_loaded(given[0]) or is_location(given[0])):
            return cls(given[0], load_tokenizer(cast(TokenizerLike, given[1])), given[1])
        if is_result(given):
            model = getattr(given, "model", None)
            if model is None:
                raise DataprepError(f"{name} holds no model. Make it with `resize_model`, or give (model, result).")
            return cls(model, given.tokenizer, given)
        # A loaded model remembers where it came from, but the tokenizer there may no longer be its own.
        raise DataprepError(
            f"{name}: a model is a folder, a Hub id, a result with a model, or a pair (model, tokenizer); "
            f"got {type(given).__name__}."
        )

    def load(self, *, to_save: bool = False) -> "PreTrainedModel":
        return load_model(self.model, to_save=to_save)

    def save_tokenizer(self, folder: Path) -> None:
        """The model must be in the folder already, since it changes what `AutoTokenizer` does."""
        from hf_dataprep.model.files import save_tokenizer
        from hf_dataprep.tokenizer.loading import locate
        from hf_dataprep.vocab.edited import ChangedTokenizer
        from hf_dataprep.vocab.llama_cpp import write_converter

        source = self.tokenizer_source
        while isinstance(start := getattr(source, "_start", None), ModelWithTokenizer):  # of an earlier training
            source = start.tokenizer_source
        if isinstance(source, ChangedTokenizer) and not source._is_tokenizer_edited:
            source._write_tokenizer(folder)
            source._write_for_llama_cpp(folder)
            return
        path = locate(source) if is_location(source) else None
        save_tokenizer(folder, self.tokenizer, path if path and path.is_dir() else None)
        write_converter(folder)


def load_model(given: Weights, *, to_save: bool = False) -> "PreTrainedModel":
    """With `to_save`, the rest of its folder comes with it, and a model that cannot be saved whole is refused."""
    from hf_dataprep.model.saving import open_model, origin_of

    if is_location(given):
        return open_model(given, to_save=to_save)
    if to_save:
        origin_of(given)  # before the model changes
    return given


def model_to_resize(given: Weights | bool | None, base: TokenizerLike) -> Weights | None:
    """What `resize_model` names. True stands for the model that the base came with."""
    if given is not True:
        return None if given is False else given
    if is_result(base):
        if (model := getattr(base, "model", None)) is not None:
            return copy.deepcopy(model)  # a job does not change its base
    elif location := base if is_location(base) else getattr(base, "name_or_path", None):
        path = Path(location).expanduser()
        if not path.exists():
            return location
        folder = path if path.is_dir() else path.parent
        if (folder / "config.json").is_file():
            return folder
    raise DataprepError("The base has no model with it. Give `resize_model` the folder or the Hub id of its model.")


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
