"""DSIR as a transformers model: two tables of counts, and the weights that follow from them."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel
from transformers.utils import ModelOutput, cached_file

from .checksums import verify_checksum, with_checksum
from .configuration_dsir import DSIRConfig
from .documents import Columns, Documents, document_batches
from .errors import DataprepError
from .features import Features
from .weights import Weigher, normalize
from .words import Document, words_of_documents

_BATCHES_PER_THREAD = 4  # read ahead of the threads, which bounds the memory
_ONE_FILE = 2**62  # bytes, as a `max_shard_size`
_WHERE_TO_LOOK = ("cache_dir", "revision", "subfolder")  # among the options of `from_pretrained`


@dataclass
class DSIROutput(ModelOutput):
    weight: torch.Tensor | None = None  # [documents]
    prob_dists: torch.Tensor | None = None  # [documents, buckets]


class _CachedWeigher(NamedTuple):
    made_from: object  # equal for as long as the settings and the counts stay the same
    weigher: Weigher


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


class DSIRModel(PreTrainedModel):
    """Scores documents by how much more they resemble a target than a raw corpus does.

    Methods take an iterable of texts, token lists or rows, a `Dataset` or an Arrow table. `num_proc` counts threads.

    Example:
        model = hd.DSIRModel(hd.DSIRConfig()).fit(["The court held so."], ["The court sat.", "Boil the rice."])
        model.score(["The court held.", "Add rice."])  # the first is higher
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
        """As `hf_dataprep.push`, where the package is installed. A new repository is private unless `private=False`."""
        is_public = private is False
        try:
            from hf_dataprep.for_saved_code import push
        except ImportError:
            return super().push_to_hub(repo_id, private=not is_public, **options)
        options.pop("max_shard_size", None)
        return push(self, repo_id, public=is_public, **options).commit

    def forward(self, batch: Documents) -> DSIROutput:
        """Weights, and each document's bucket shares. Those rows are dense: score a corpus with `score`."""
        documents = [document for some in document_batches(batch) for document in some]
        features = self._featurize(documents)
        weights = self._weigher().weigh(features)
        shares = normalize(features.dense_counts())
        return DSIROutput(
            weight=torch.from_numpy(weights).to(self.device),
            prob_dists=torch.from_numpy(shares).to(self.device),
        )

    def _featurize(self, documents: Sequence[Document]) -> Features:
        settings = self.config.settings
        return Features(words_of_documents(documents, settings.splitter), settings)

    def _features(self, data: Documents, threads: int | None, text_columns: Columns) -> Iterator[Features]:
        """The features of each batch of `data`, in order."""
        batches = document_batches(data, text_columns)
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
