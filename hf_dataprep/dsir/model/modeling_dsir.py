"""DSIR as a transformers model: two tables of counts, and the weights that follow from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from .configuration_dsir import DSIRConfig
from .documents import document_batches, map_batches
from .errors import DataprepError
from .features import Document, Features, words_of_documents
from .weights import Weigher, normalize

Columns = str | Sequence[str] | None


@dataclass
class DSIROutput(ModelOutput):
    weight: torch.Tensor | None = None  # [documents]
    prob_dists: torch.Tensor | None = None  # [documents, buckets]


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
        config = DSIRConfig() if config is None else config
        super().__init__(config)
        # transformers reads a model's device and dtype from its first parameter.
        self.anchor = torch.nn.Parameter(torch.zeros(1), requires_grad=False)
        self.register_buffer("target_counts", torch.zeros(config.num_targets, config.num_buckets, dtype=torch.int64))
        self.register_buffer("raw_counts", torch.zeros(config.num_buckets, dtype=torch.int64))
        self._memo: tuple[Any, Weigher] | None = None
        self.post_init()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_memo": None}  # or scoring would change a `.map` fingerprint

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The bucket counts of each target, [targets, buckets], and of the raw corpus."""
        return self.target_counts.cpu().numpy(), self.raw_counts.cpu().numpy()

    def _features(self, data: Any, num_proc: int | None, text_columns: Columns) -> Iterator[Features]:
        return map_batches(self._featurize, document_batches(data, text_columns), num_proc or 1)

    def _featurize(self, documents: Sequence[Document]) -> Features:
        settings = self.config.settings
        return Features(words_of_documents(documents, settings.splitter), settings)

    def _count(self, data: Any, role: str, num_proc: int | None, text_columns: Columns) -> torch.Tensor:
        counts = np.zeros(self.config.num_buckets + 1, np.int64)
        for features in self._features(data, num_proc, text_columns):
            features.count_into(counts)
        if not counts.any():
            raise DataprepError(f"The {role} holds no words. Check the data and text_columns=.")
        return torch.tensor(counts[:-1], device=self.device)

    def fit(self, target: Any, raw: Any = None, *, num_proc: int | None = None, text_columns: Columns = None) -> Any:
        """Count the target, and the raw corpus if given, replacing earlier counts. Returns the model."""
        target_counts = self._count(target, "target", num_proc, text_columns)[None]
        if raw is not None:
            self.fit_raw_dataset(raw, num_proc, text_columns=text_columns)
        self.target_counts, self.config.num_targets, self._memo = target_counts, 1, None
        return self

    def fit_raw_dataset(self, dataset: Any, num_proc: int | None = None, *, text_columns: Columns = None) -> Any:
        """Count the corpus to select from, replacing any earlier one. Returns the model."""
        self.raw_counts, self._memo = self._count(dataset, "raw corpus", num_proc, text_columns), None
        return self

    def _weigher(self) -> Weigher:
        buffers = (self.target_counts, self.raw_counts)
        key = self.config.settings, [(id(buffer), buffer.is_inference() or buffer._version) for buffer in buffers]
        if self._memo is None or self._memo[0] != key:
            targets, raw = self.counts()
            self._memo = key, Weigher(self.config.settings, targets.sum(axis=0), raw)
        return self._memo[1]

    @property
    def prob_dist(self) -> torch.Tensor:
        """The target's share of each bucket."""
        return torch.tensor(normalize(self.counts()[0].sum(axis=0)))

    @property
    def raw_dist(self) -> torch.Tensor:
        return torch.tensor(normalize(self.counts()[1]))

    @property
    def log_diff_dist(self) -> torch.Tensor:
        """ln(target) - ln(raw) for each bucket, after smoothing."""
        return torch.tensor(self._weigher().log_ratios)

    def score(self, texts: Any, *, num_proc: int | None = None, text_columns: Columns = None) -> np.ndarray:
        """Each document's weight, as float64."""
        return np.concatenate([np.zeros(0), *map(self._weigher().weigh, self._features(texts, num_proc, text_columns))])

    def compute_single_prob_dist(self, tokens: Document) -> torch.Tensor:
        """One document's bucket counts."""
        return torch.tensor(self._featurize([tokens]).dense_counts(self.config.num_buckets)[0])

    def compute_importance_score(self, tokens: Document) -> float:
        """One document's weight."""
        return float(self.score([tokens])[0])

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: Any) -> Any:
        """As `hf_dataprep.push`, where the package is installed. A new repository is private unless `private=False`."""
        try:
            from hf_dataprep import push
        except ImportError:
            return super().push_to_hub(repo_id, private=private is not False, **options)
        options.pop("max_shard_size", None)
        return push(self, repo_id, public=private is False, **options).commit

    def forward(self, batch: Any) -> DSIROutput:
        """Weights, and each document's bucket shares. Those rows are dense: score a corpus with `score`."""
        features = self._featurize([document for part in document_batches(batch) for document in part])
        shares = normalize(features.dense_counts(self.config.num_buckets))
        weights = self._weigher().weigh(features)
        return DSIROutput(torch.from_numpy(weights).to(self.device), torch.from_numpy(shares).to(self.device))


DSIRModel.register_for_auto_class("AutoModel")
