"""`hd.DSIRModel`, and its pipeline. Importing this registers them with transformers."""

from collections.abc import Iterator, Sequence
from typing import Any

from transformers import AutoConfig, AutoModel, Pipeline
from transformers.pipelines import PIPELINE_REGISTRY

from hf_dataprep.io.rows import row_text
from hf_dataprep.publish.push import push
from hf_dataprep.remote import modeling_dsir as plain
from hf_dataprep.remote.dsir import Document, Features
from hf_dataprep.remote.modeling_dsir import DSIRConfig as DSIRConfig
from hf_dataprep.selection.counts import ModelFolder
from hf_dataprep.selection.features import hash_words, words_of


class DSIRModel(plain.DSIRModel):
    """Scores documents by how much more they resemble a target than a raw corpus does.

    Methods take an iterable of texts, token lists or rows, a `Dataset` or an Arrow table. `num_proc` counts threads.
    `pipeline("dsir-scoring", model=model)` gives the weights too. Saved counts carry a SHA-256 checksum, as
    `dsir_sha256_v1` in the metadata of `model.safetensors`. It does not cover `config.json`, which you may edit.

    Example:
        model = hd.DSIRModel(hd.DSIRConfig()).fit(["The court held so."], ["The court sat.", "Boil the rice."])
        model.score(["The court held.", "Add rice."])  # the first is higher
    """

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **options: Any) -> str | None:
        """As `hf_dataprep.push`. A new repository is private unless `private=False`."""
        options.pop("max_shard_size", None)
        return push(self, repo_id, public=private is False, **options).commit

    def _as_result(self) -> ModelFolder:
        """What `push` saves and sends."""
        return ModelFolder.of_model(self)

    def _featurize(self, documents: Sequence[Document]) -> Features:
        settings = self.config.settings
        return hash_words(words_of(documents, settings.splitter), settings)

    def _row_text(self, row: plain.Row, columns: Sequence[str] | None) -> str:
        return row_text(row, columns)


class DSIRPipeline(Pipeline):
    """Gives a float for a text, and a list of floats for a list."""

    _load_processor = False
    _load_image_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    def __call__(
        self, inputs: str | plain.Documents, *args: object, **kwargs: object
    ) -> float | list[float] | Iterator[float]:
        if isinstance(inputs, list | tuple | plain.DatasetLike):
            return self.model.score(inputs).tolist()  # in bulk, where the base class would go one by one
        kwargs["batch_size"] = 1  # the base class would collate documents as tensors
        return super().__call__(inputs, *args, **kwargs)

    def _sanitize_parameters(self, **_: object) -> tuple[dict, dict, dict]:
        """None of the three steps below takes a parameter."""
        return {}, {}, {}

    def preprocess(self, document: Document) -> dict[str, Document]:
        return {"document": document}

    def _forward(self, inputs: dict[str, Document]) -> dict[str, float]:
        return {"weight": self.model.compute_importance_score(inputs["document"])}

    def postprocess(self, outputs: dict[str, float]) -> float:
        return outputs["weight"]


AutoConfig.register(DSIRConfig.model_type, DSIRConfig, exist_ok=True)
AutoModel.register(DSIRConfig, DSIRModel, exist_ok=True)
PIPELINE_REGISTRY.register_pipeline("dsir-scoring", DSIRPipeline, pt_model=AutoModel, type="text")
