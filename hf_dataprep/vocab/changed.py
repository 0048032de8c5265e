"""What `extend_vocab` and `prune_vocab` share: opening the base and its model, and most of their results."""

import copy
import tempfile
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import tiktoken

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.location import Location
from hf_dataprep.io.writing import Draft
from hf_dataprep.model.arguments import ModelResult
from hf_dataprep.model.files import folder_of, save_tokenizer, tokenizer_settings
from hf_dataprep.model.options import Weights
from hf_dataprep.publish.reports import Report
from hf_dataprep.remote.spec import Spec, unused_token
from hf_dataprep.tokenizer.loading import load_tokenizer
from hf_dataprep.tokenizer.options import is_location, is_result
from hf_dataprep.vocab.base import Base, MergeBase, RankBase, open_base
from hf_dataprep.vocab.llama_cpp import write_sentencepiece
from hf_dataprep.vocab.options import ExtendOptions, PruneOptions
from hf_dataprep.vocab.segmenting import Extension
from hf_dataprep.vocab.tokenizer_files import Words, write_checked

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase


_VOCABULARY_FILES = ("tokenizer.json", "tekken.json", "vocab.json", "vocab.txt", "*.model")


class ChangedTokenizer(ModelResult):
    """It is `kept`, which is all of the base or a part of it, followed by the new tokens of `extension`, if any."""

    def __init__(
        self, report: Report, inputs: Iterable[Location], base: Base, kept: Base, extension: Extension, words: Words
    ) -> None:
        super().__init__(report, inputs)
        self.model = None
        self._base = base
        self._kept = kept
        self._extension = extension
        self._words = words
        self._settings_as_made: list[object] | None = None  # of `.tokenizer`, once that has been asked for

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The transformers tokenizer that a saved folder gives: a `ManaTokenizer` if the base was one, or was ranks.

        Example:
            result.tokenizer("some text")["input_ids"]
        """
        if isinstance(self._kept, RankBase):
            from hf_dataprep.tokenizer.mana import ManaTokenizer

            tokenizer = ManaTokenizer(spec=self._spec)
        else:
            with tempfile.TemporaryDirectory() as folder:
                write_checked(Path(folder), self._kept, self._extension, self._spec, self._words)
                tokenizer = load_tokenizer(folder)
            tokenizer.name_or_path = ""
            tokenizer.init_kwargs["name_or_path"] = ""
        self._settings_as_made = tokenizer_settings(tokenizer)
        return tokenizer

    @cached_property
    def encoding(self) -> tiktoken.Encoding:
        """The `tiktoken.Encoding`, if the base was a rank file or an `Encoding`.

        Example:
            hd.extend_vocab("qwen.tiktoken", words=["一只猫"]).encoding.encode("一只猫")
        """
        kept = self._kept_ranks()
        return kept.encoding_with(kept.extended_ranks(self._extension))

    @cached_property
    def _spec(self) -> Spec:
        return self._kept.extended_spec(self._extension)

    def _kept_ranks(self) -> RankBase:
        if not isinstance(self._kept, RankBase):
            raise DataprepError(f"{self._base.name} is not a rank file. Use .tokenizer or .save.")
        return self._kept

    @abstractmethod
    def _as_base(self) -> Base:
        """To be changed again."""

    @property
    def _is_tokenizer_edited(self) -> bool:
        return self._settings_as_made is not None and self._settings_as_made != tokenizer_settings(self.tokenizer)

    def _write(self, draft: Draft) -> None:
        if self._is_tokenizer_edited:
            raise DataprepError(
                "The result's .tokenizer was changed, and `save` would lose that change. Make it to the base and run "
                "the job again, or use .tokenizer.save_pretrained."
            )
        super()._write(draft)

    def _write_tokenizer(self, folder: Path) -> None:
        if self._is_tokenizer_edited:  # and then a model was trained with it
            save_tokenizer(folder, self.tokenizer, own_folder=None)
            return
        write_checked(folder, self._kept, self._extension, self._spec, self._words)
        if isinstance(self._kept, MergeBase) and self._kept.kind == "sentencepiece":
            write_sentencepiece(folder, self._kept, self._spec)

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


def base_of(options: ExtendOptions | PruneOptions) -> Base:
    has_rank_file_options = options.pattern is not None or options.special_tokens is not None
    if isinstance(options.base, ChangedTokenizer) and not has_rank_file_options:
        return options.base._as_base()
    return open_base(options.base, options.pattern, options.special_tokens)


def model_to_resize(options: ExtendOptions | PruneOptions) -> Weights | None:
    """What `resize_model` names. True stands for the model that the base came with."""
    given = options.resize_model
    base = options.base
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


def describe_base(base: Base, vocab_size: int) -> dict[str, object]:
    """The report's `base`."""
    return {"name": base.name, "kind": base.kind, "digest": base.digest, "vocab_size": vocab_size}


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
