"""DSIR as a transformers model: two tables of counts, and the weights that follow from them.

It must not need `datasets`, Arrow or pandas, so their objects are known by the methods that they have.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PretrainedConfig, PreTrainedModel  # the spelling that transformers 4 has too
from transformers.utils import ModelOutput, cached_file

from .dsir import (
    Document,
    Features,
    Weigher,
    copy_model_code,
    normalize,
    split_documents,
    verify_checksum,
    with_checksum,
)
from .dsir_settings import AUTO_MAP, FORMAT_VERSION, MODEL_TYPE, PRESETS, Settings
from .errors import DataprepError

Row = Mapping[str, object]
Columns = str | Sequence[str] | None

_BATCH_CHARACTERS = 1 << 20
_CHARACTERS_IN_A_WORD = 5
_DOCUMENT_OVERHEAD = 16  # in characters, so that a batch of empty documents ends too
_ROWS_AT_ONCE = 1000
_BATCHES_PER_THREAD = 4  # read ahead of the threads, which bounds the memory
_ONE_FILE = 2**62  # bytes, as a `max_shard_size`
_WHERE_TO_LOOK = ("cache_dir", "revision", "subfolder")  # among the options of `from_pretrained`


@runtime_checkable
class DatasetLike(Protocol):
    """A `Dataset` or an `IterableDataset`."""

    @property
    def column_names(self) -> list[str] | None: ...
    def select_columns(self, column_names: list[str]) -> Self: ...
    def with_format(self, type: None) -> Self: ...
    def iter(self, batch_size: int) -> Iterator[dict[str, list[object]]]: ...


@runtime_checkable
class ArrowLike(Protocol):
    """An Arrow table, batch or array."""

    def __len__(self) -> int: ...
    def slice(self, offset: int, length: int) -> Self: ...
    def to_pylist(self) -> list[object]: ...


@runtime_checkable
class FrameLike(Protocol):
    """A pandas `DataFrame`."""

    columns: object

    def to_dict(self, orient: str) -> list[Row]: ...


Documents = Iterable[Document | Row | None] | DatasetLike | ArrowLike | FrameLike


class DSIRConfig(PretrainedConfig):
    """How documents become features, and features become weights. Every field is saved, defaults too.

    Args:
        n: The longest run of words that is hashed (2).
        num_buckets: How many hash buckets there are (262,144).
        splitter: "default", "wordpunct" (the reference's) or "word_tokenize" (nltk's).
        smoothing: "witten_bell" leans the target on the raw corpus, and that on even shares.
            "epsilon" adds `epsilon` (1e-8) to both distributions.
        weighting: "sum" or "mean" of a document's log ratios, or "scaled_mean": the mean after adding `shrink_ngrams`
            (32) average raw n-grams, times `scale_ngrams` (256).
        min_words: Shorter documents are never selected (1).

    Example:
        hd.DSIRConfig(n=3, num_buckets=2**20)
    """

    model_type = MODEL_TYPE

    def __init__(self, *, num_targets: int = 1, **kwargs: object) -> None:
        settings = asdict(Settings.from_config(kwargs))
        values = kwargs | settings | {"num_targets": num_targets, "format_version": FORMAT_VERSION}
        super().__init__(**values)

    @classmethod
    def reference(cls, **changes: Any) -> Self:
        """The settings of `data-selection` 1.0.3, which give the same weights."""
        values = asdict(PRESETS["reference"]) | changes
        return cls(**values)

    @property
    def settings(self) -> Settings:
        """The current values, checked and frozen."""
        return Settings.from_config(vars(self))

    def save_pretrained(self, save_directory: str | os.PathLike[str], *arguments: Any, **options: Any) -> None:
        """As transformers' own. The model's code is written too, so that it opens where the package is absent."""
        self.auto_map = dict(AUTO_MAP)
        os.makedirs(save_directory, exist_ok=True)
        copy_model_code(save_directory)
        super().save_pretrained(save_directory, *arguments, **options)


@dataclass
class DSIROutput(ModelOutput):
    weight: torch.Tensor | None = None  # [documents]
    prob_dists: torch.Tensor | None = None  # [documents, buckets]


class _CachedWeigher(NamedTuple):
    made_from: object  # equal for as long as the settings and the counts stay the same
    weigher: Weigher


class DSIRModel(PreTrainedModel):
    """Scores documents by how much more they resemble a target than a raw corpus does.

    Methods take an iterable of texts, token lists or rows, a `Dataset` or an Arrow table. `hf_dataprep.DSIRModel` gives
    the same weights much faster, and also reads chats.
    """

    config_class = DSIRConfig
    main_input_name = "batch"
    target_counts: torch.Tensor
    raw_counts: torch.Tensor

    def __init__(self, config: DSIRConfig | None = None) -> None:
        if config is None:
            config = DSIRConfig()
        super().__init__(config)
        # transformers reads a model's device and dtype from its first parameter.
        self.anchor = torch.nn.Parameter(torch.zeros(1), requires_grad=False)
        self.register_buffer("target_counts", torch.zeros(config.num_targets, config.num_buckets, dtype=torch.int64))
        self.register_buffer("raw_counts", torch.zeros(config.num_buckets, dtype=torch.int64))
        self._cached: _CachedWeigher | None = None
        self.post_init()

    def __getstate__(self) -> dict[str, object]:
        # `.map` fingerprints a function by its pickled state, which scoring must not change.
        return {**super().__getstate__(), "_cached": None}

    def counts(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The bucket counts of each target, [targets, buckets], and of the raw corpus."""
        return self.target_counts.cpu().numpy(), self.raw_counts.cpu().numpy()

    def fit(
        self,
        target: Documents,
        raw: Documents | None = None,
        *,
        num_proc: int | None = None,
        text_columns: Columns = None,
    ) -> Self:
        """Count the target, and the raw corpus if given, replacing earlier counts. Returns the model."""
        target_counts = self._count(target, "target", num_proc, text_columns)
        if raw is not None:
            self.fit_raw_dataset(raw, num_proc, text_columns=text_columns)
        # Only now, so that an error in the raw corpus leaves the model as it was.
        self.target_counts = target_counts.unsqueeze(0)
        self.config.num_targets = 1
        self._cached = None
        return self

    def fit_raw_dataset(self, dataset: Documents, num_proc: int | None = None, *, text_columns: Columns = None) -> Self:
        """Count the corpus to select from, replacing any earlier one. Returns the model."""
        self.raw_counts = self._count(dataset, "raw corpus", num_proc, text_columns)
        self._cached = None
        return self

    @property
    def prob_dist(self) -> torch.Tensor:
        """The target's share of each bucket."""
        targets, _ = self.counts()
        return torch.tensor(normalize(targets.sum(axis=0)))

    @property
    def raw_dist(self) -> torch.Tensor:
        """The raw corpus's share of each bucket."""
        _, raw = self.counts()
        return torch.tensor(normalize(raw))

    @property
    def log_diff_dist(self) -> torch.Tensor:
        """ln(target) - ln(raw) for each bucket, after smoothing."""
        return torch.tensor(self._weigher().log_ratios)

    def score(
        self, texts: Documents, *, num_proc: int | None = None, text_columns: Columns = None
    ) -> NDArray[np.float64]:
        """Each document's weight, as float64."""
        weigher = self._weigher()
        weights = [weigher.weigh(features) for features in self._features(texts, num_proc, text_columns)]
        return np.concatenate(weights) if weights else np.zeros(0)

    def compute_single_prob_dist(self, tokens: Document) -> torch.Tensor:
        """One document's bucket counts."""
        [counts] = self._featurize([tokens]).dense_counts()
        return torch.tensor(counts)

    def compute_importance_score(self, tokens: Document) -> float:
        """One document's weight."""
        [weight] = self.score([tokens])
        return float(weight)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *arguments: Any, **options: Any) -> Any:
        """As transformers' own, but counts that do not match their checksum are refused."""
        loaded = super().from_pretrained(pretrained_model_name_or_path, *arguments, **options)
        if pretrained_model_name_or_path is None:  # the counts came as a `state_dict`
            return loaded
        name = _counts_file_name(options.get("variant"))
        where = {key: options[key] for key in _WHERE_TO_LOOK if key in options}
        try:
            file = cached_file(pretrained_model_name_or_path, name, local_files_only=True, **where)
        except OSError:  # the counts are in several files, as only a model without a checksum has them
            return loaded
        if file is not None:
            verify_checksum(Path(file))
        return loaded

    def save_pretrained(self, save_directory: str | os.PathLike[str], *arguments: Any, **options: Any) -> None:
        """As transformers' own, but the counts always go in one file, with their checksum."""
        if len(arguments) < 4:  # or else it was given by position
            options["max_shard_size"] = _ONE_FILE
        super().save_pretrained(save_directory, *arguments, **options)
        _add_checksum(Path(save_directory, _counts_file_name(options.get("variant"))))

    def _upload_modified_files(self, working_dir: str | os.PathLike[str], *arguments: Any, **options: Any) -> Any:
        # With `push_to_hub=True`, transformers uploads before `save_pretrained` has added the checksum.
        for file in Path(working_dir).glob("model*.safetensors"):
            _add_checksum(file)
        return super()._upload_modified_files(working_dir, *arguments, **options)

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: Any) -> str | None:
        """A new repository is private unless `private=False`."""
        return super().push_to_hub(repo_id, private=private is not False, **options)

    def forward(self, batch: Documents) -> DSIROutput:
        """Weights, and each document's bucket shares. Those rows are dense: score a corpus with `score`."""
        documents = [document for some in self._batches(batch, None) for document in some]
        features = self._featurize(documents)
        weights = self._weigher().weigh(features)
        shares = normalize(features.dense_counts())
        return DSIROutput(
            weight=torch.from_numpy(weights).to(self.device),
            prob_dists=torch.from_numpy(shares).to(self.device),
        )

    def _featurize(self, documents: Sequence[Document]) -> Features:
        settings = self.config.settings
        return Features.of(split_documents(documents, settings.splitter), settings)

    def _batches(self, data: Documents, text_columns: Columns) -> Iterator[list[Document]]:
        """The documents of `data` in order, about a million characters at a time."""
        columns = [text_columns] if isinstance(text_columns, str) else text_columns
        batch: list[Document] = []
        characters = 0
        for item in _items(data, columns):
            document = item if isinstance(item, str) else self._as_document(item, columns)
            batch.append(document)
            characters += _DOCUMENT_OVERHEAD
            characters += len(document) if isinstance(document, str) else len(document) * _CHARACTERS_IN_A_WORD
            if characters >= _BATCH_CHARACTERS:
                yield batch
                batch = []
                characters = 0
        if batch:
            yield batch

    def _as_document(self, item: object, columns: Sequence[str] | None) -> Document:
        if item is None:
            return ""
        if isinstance(item, Mapping):
            return self._row_document(item, columns)
        if isinstance(item, Iterable):
            return list(item)
        raise DataprepError(f"A document is a text, a list of tokens or a row; got {type(item).__name__}.")

    def _row_document(self, row: Row, columns: Sequence[str] | None) -> Document:
        """The row's list of words if it has one, and otherwise its text."""
        names = columns or ["text" if "text" in row else "tokens"]
        values = [row.get(name) for name in names]
        match values:
            case [list(words)] if all(isinstance(word, str) for word in words):
                return words
        if text := self._row_text(row, columns):
            return text

        has_column = any(name in row for name in names)
        holds_other_values = any(value and not isinstance(value, str) for value in values)
        if not has_column or holds_other_values:
            found = ", ".join(map(str, row))
            raise DataprepError(f"Found no text in a row with the columns {found}. Pass `text_columns`.")
        return "\n\n".join(value for value in values if value and isinstance(value, str))

    def _row_text(self, row: Row, columns: Sequence[str] | None) -> str | None:
        """For a subclass that knows more kinds of row."""
        return None

    def _features(self, data: Documents, threads: int | None, text_columns: Columns) -> Iterator[Features]:
        """The features of each batch of `data`, in order."""
        batches = self._batches(data, text_columns)
        if not threads or threads == 1:
            yield from map(self._featurize, batches)
            return
        with ThreadPoolExecutor(threads) as pool:
            while wave := list(islice(batches, _BATCHES_PER_THREAD * threads)):
                yield from pool.map(self._featurize, wave)

    def _count(self, data: Documents, role: str, threads: int | None, text_columns: Columns) -> torch.Tensor:
        counts = np.zeros(self.config.num_buckets + 1, np.int64)  # with the spare bucket
        for features in self._features(data, threads, text_columns):
            features.count_into(counts)
        if not counts.any():
            raise DataprepError(f"The {role} holds no words. Check the data and `text_columns`.")
        return torch.tensor(counts[:-1], device=self.device)

    def _weigher(self) -> Weigher:
        """The weigher for the current counts. It is kept, since making one takes a logarithm for every bucket."""
        settings = self.config.settings
        made_from = (settings, _version(self.target_counts), _version(self.raw_counts))
        if self._cached is None or self._cached.made_from != made_from:
            targets, raw = self.counts()
            self._cached = _CachedWeigher(made_from, Weigher(settings, targets.sum(axis=0), raw))
        return self._cached.weigher


def _items(data: Documents, columns: Sequence[str] | None) -> Iterable[object]:
    """The texts, lists of words or rows that `data` holds."""
    if isinstance(data, list):  # the usual case, ahead of the slower tests for protocols
        return data
    if isinstance(data, str | bytes | os.PathLike):
        raise DataprepError(
            "Expected documents, not one string. Wrap a text in a list; for files, use hf_dataprep.fit_dsir."
        )
    if isinstance(data, DatasetLike):
        return _dataset_rows(data, columns)
    if isinstance(data, ArrowLike):
        return _arrow_items(data)
    if isinstance(data, FrameLike):  # it would iterate over its column names
        return data.to_dict("records")
    if isinstance(data, Mapping):
        return _rows_of_columns(data)
    return data


def _dataset_rows(dataset: DatasetLike, columns: Sequence[str] | None) -> Iterator[Row]:
    present = set(dataset.column_names or ())
    wanted = list(columns or ["text"])
    may_hold_chats = not columns and "messages" in present
    if present.issuperset(wanted) and not may_hold_chats:
        dataset = dataset.select_columns(wanted)  # other columns may be costly to decode
    for batch in dataset.with_format(None).iter(_ROWS_AT_ONCE):
        yield from _rows_of_columns(batch)


def _arrow_items(data: ArrowLike) -> Iterator[object]:
    for start in range(0, len(data), _ROWS_AT_ONCE):
        yield from data.slice(start, _ROWS_AT_ONCE).to_pylist()


def _rows_of_columns(columns: Mapping[str, list[object]]) -> Iterator[Row]:
    if not all(isinstance(column, list) for column in columns.values()):
        raise DataprepError("Expected documents, not a dict. Pass one split, or wrap a row in a list.")
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


def _version(tensor: torch.Tensor) -> tuple[int, int | None]:
    """Differs once the tensor is replaced or changed in place. One made in inference mode does not count changes."""
    return id(tensor), None if tensor.is_inference() else tensor._version


def _counts_file_name(variant: str | None) -> str:
    return "model.safetensors" if variant is None else f"model.{variant}.safetensors"


def _add_checksum(file: Path) -> None:
    if not file.is_file():  # only the main process writes
        return
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    draft.write_bytes(with_checksum(file.read_bytes()))
    draft.replace(file)
