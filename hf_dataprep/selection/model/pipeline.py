"""`pipeline("dsir-scoring", model=...)`."""

from collections.abc import Iterator

from transformers import Pipeline

from .documents import DatasetLike, Documents
from .words import Document

TASK = "dsir-scoring"


class DSIRPipeline(Pipeline):
    """Gives a float for a text, and a list of floats for a list."""

    _load_processor = False
    _load_image_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    def __call__(
        self, inputs: str | Documents, *args: object, **kwargs: object
    ) -> float | list[float] | Iterator[float]:
        if isinstance(inputs, list | tuple | DatasetLike):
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
