"""`ModelFilter`: a text classifier as a filter for `clean`. torch is imported when a job starts."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_dataprep.cleaning.filters import Filter
from hf_dataprep.core.cache import file_digest, fingerprint
from hf_dataprep.errors import DataprepError, check_whole, first_line

_SETTINGS = {"model": str, "label": str, "reason": str, "column": str, "device": str}
_SETTINGS_OF_NUMBERS = {"least": float, "most": float, "windows": int}
_EXAMPLE = "model=OWNER/NAME,label=LABEL,least=0.5"

_LONGEST_WINDOW = 2048  # in tokens, for a model that takes more
_TOKENS_AT_ONCE = {"cpu": 4096, "other": 32_768}
_CHARACTERS_A_TOKEN = 8  # at most, so that no more of a book is tokenized than can be read
_TRAINING_FILES = (".pt", ".pth", ".md")  # of a checkpoint; they do not change its scores


@dataclass(eq=False)
class ModelFilter(Filter):
    """Keeps the texts that a classifier scores within a limit. It runs on a GPU if there is one.

    A stopped job resumes unless the model's files have changed. The report names a Hub model, and never a folder.

    Args:
        model: A Hub id or a folder that `AutoModelForSequenceClassification` opens.
        label: The class whose probability is the score. Leave it out for a model with one output, which is the score.
        least, most: The limit. Give one of the two.
        windows: A text that is too long for the model gets the mean of up to this many windows, spread over it.
        reason: What the report calls the removed rows.
        column: If set, the kept rows get their score in a new column of this name.
        device: Such as "cpu" or "cuda:1".

    Example:
        educational = hd.ModelFilter("HuggingFaceFW/fineweb-edu-classifier", least=2.5)
        hd.clean("crawl/", filters=[educational])
    """

    model: str | os.PathLike[str]
    label: str | None = None
    _: KW_ONLY
    least: float | None = None
    most: float | None = None
    windows: int = 4
    reason: str = ""
    column: str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike):
            raise DataprepError(f"ModelFilter takes a Hub id or a folder; got {type(self.model).__name__}. Save it.")
        if (self.least is None) == (self.most is None):
            raise DataprepError("ModelFilter needs one limit. Give it `least` or `most`.")
        check_whole("windows", self.windows, 1)
        self.reason = self.reason or f"{'low' if self.most is None else 'high'} {self.label or 'model'} score"
        self._classifier: _Classifier | None = None
        self._version: str | None = None  # of the model, as the job found it

    def _prepare(self) -> None:
        folder = Path(self.model).expanduser()
        version = _folder_digest(folder) if folder.is_dir() else _hub_commit(str(self.model))
        if version != self._version:
            self._version = version
            self._classifier = None
        self._loaded().output_of(self.label)
        is_probability = self._loaded().is_probability(self.label)
        if is_probability and not 0 <= self._limit <= 1:
            raise DataprepError(f"ModelFilter has the limit {self._limit}, but a label's probability is from 0 to 1.")
        name = "a local model" if folder.is_dir() else self.model  # the report may be published
        self.figure = f"probability of {self.label} by {name}" if is_probability else f"score by {name}"

    def cache_key(self) -> object:
        return [self._version, self.label, self.windows, self.device]

    def score(self, texts: list[str]) -> Sequence[float]:
        return self._loaded().score(texts, self.label, self.windows)

    def _loaded(self) -> "_Classifier":
        if self._classifier is None:
            folder = Path(self.model).expanduser()
            place = (str(folder), None) if folder.is_dir() else (str(self.model), self._version)
            self._classifier = _Classifier(*place, self.device)
        return self._classifier

    def __getstate__(self) -> dict[str, object]:
        """Each of Ray's workers loads its own model."""
        return vars(self) | {"_classifier": None}


def with_model_filters(given: Any) -> Any:
    """Commands and recipes write one as text: model=OWNER/NAME,label=LABEL,least=0.5."""
    if isinstance(given, list | tuple):
        return list(map(with_model_filters, given))
    if not (isinstance(given, str) and re.match(r"\w+=", given)):
        return given
    kinds = _SETTINGS | _SETTINGS_OF_NUMBERS
    settings: dict[str, Any] = {}
    for setting in re.split(r",\s*(?=\w+=)", given):
        name, _, value = setting.partition("=")
        if name not in kinds:
            raise DataprepError(f"`filters` has the setting {name!r}. A model takes: {', '.join(kinds)}.")
        try:
            settings[name] = kinds[name](value)
        except ValueError:
            raise DataprepError(f"`filters` has {setting!r}, but {name} is a number. Write {_EXAMPLE}.") from None
    if "model" not in settings:
        raise DataprepError(f"`filters` has {given!r}, which names no model. Write {_EXAMPLE}.")
    return ModelFilter(**settings)


def _folder_digest(folder: Path) -> str:
    digests = {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.endswith(_TRAINING_FILES):
            with path.open("rb") as file:
                digests[path.name] = file_digest(file)
    return fingerprint(digests)


def _hub_commit(name: str) -> str:
    from transformers.utils import cached_file

    try:
        return Path(str(cached_file(name, "config.json"))).parent.name
    except (OSError, ValueError) as error:
        cause = first_line(error).rstrip(".")
        raise DataprepError(f"{name} is no folder, and the Hub gave no such model ({cause}). Check it.") from None


class _Classifier:
    def __init__(self, name: str, revision: str | None, device: str | None) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self._name = name
        options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        try:
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name, **options)
            model, loading = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True, **options
            )
            self._model = model.to(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
        except Exception as error:  # transformers, safetensors and torch each have their own
            raise DataprepError(f"{name} does not open as a text classifier: {first_line(error)}") from None
        if missing := sorted(loading["missing_keys"]):
            raise DataprepError(f"{name} lacks {missing[0]}, so its scores would be random. Name a text classifier.")
        if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):  # transformers makes one up
            raise DataprepError(f"{name} has no tokenizer. Save the model's own beside it.")

        config = model.config
        positions = getattr(config, "max_position_embeddings", None) or _LONGEST_WINDOW
        is_stated = self._tokenizer.model_max_length <= positions
        # RoBERTa's positions start at 2.
        self._window = min(self._tokenizer.model_max_length if is_stated else positions - 2, _LONGEST_WINDOW)
        # A decoder finds a text's end by the padding id in its config.
        self._can_pad = self._tokenizer.pad_token_id is not None and config.pad_token_id == self._tokenizer.pad_token_id

    def output_of(self, label: str | None) -> int:
        labels = {name: int(number) for number, name in self._model.config.id2label.items()}
        if label is None and len(labels) == 1:
            return 0
        if label not in labels:
            wrong = "needs a label" if label is None else f"has no label {label!r}"
            raise DataprepError(f"The filter of {self._name} {wrong}. Its labels are: {', '.join(list(labels)[:30])}.")
        return labels[label]

    def is_probability(self, label: str | None) -> bool:
        return label is not None and self._model.config.problem_type != "regression"

    def score(self, texts: list[str], label: str | None, most_windows: int) -> list[float]:
        owners, windows = zip(*self._windows(texts, most_windows), strict=True)
        lengths = np.array([len(window) for window in windows])
        scores = np.zeros(len(windows))
        order = np.argsort(-lengths, kind="stable")
        tokens_at_once = _TOKENS_AT_ONCE.get(self._model.device.type, _TOKENS_AT_ONCE["other"])
        while len(order):
            size = max(tokens_at_once // lengths[order[0]], 1) if self._can_pad else 1
            batch, order = order[:size], order[size:]
            scores[batch] = self._run([windows[index] for index in batch], label)
        return list(np.bincount(owners, scores * lengths) / np.bincount(owners, lengths))

    def _windows(self, texts: list[str], most: int) -> Iterator[tuple[int, list[int]]]:
        """The ids of each window, after the number of its text."""
        reach = self._window * _CHARACTERS_A_TOKEN
        owners = []
        parts = []
        for number, text in enumerate(texts):
            is_long = len(text) > most * reach
            starts = np.linspace(0, len(text) - reach // 2, most, dtype=np.int64).tolist() if is_long else [0]
            parts += [text[start : start + reach] if is_long else text for start in starts]
            owners += [(number, 1 if is_long else most)] * len(starts)

        encoded = self._tokenizer(parts, return_special_tokens_mask=True, split_special_tokens=True, verbose=False)
        for (number, count), ids, marks in zip(owners, encoded.input_ids, encoded.special_tokens_mask, strict=True):
            if len(ids) <= self._window:
                yield number, ids
                continue
            first, last = marks.index(0), len(marks) - marks[::-1].index(0)  # each window gets the marks around these
            room = self._window - (len(ids) - (last - first))
            for start in np.linspace(first, last - room, min(count, -((first - last) // room)), dtype=np.int64):
                yield number, [*ids[:first], *ids[start : start + room], *ids[last:]]

    def _run(self, windows: list[list[int]], label: str | None) -> list[float]:
        import torch

        inputs = self._tokenizer.pad({"input_ids": windows}, padding=self._can_pad, return_tensors="pt", verbose=False)
        with torch.inference_mode():
            outputs = self._model(**inputs.to(self._model.device)).logits
        if self.is_probability(label):
            is_independent = self._model.config.problem_type == "multi_label_classification" or outputs.shape[1] == 1
            outputs = outputs.sigmoid() if is_independent else outputs.softmax(-1)
        scores: list[float] = outputs[:, self.output_of(label)].tolist()
        return scores
