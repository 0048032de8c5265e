"""`pipeline("dsir-scoring", model=...)`."""

from typing import Any

from transformers import Pipeline

TASK = "dsir-scoring"


class DSIRPipeline(Pipeline):
    """Gives a float for a text, and a list of floats for a list."""

    _load_processor = _load_image_processor = _load_feature_extractor = _load_tokenizer = False

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, list | tuple) or hasattr(inputs, "with_format"):
            return self.model.score(inputs).tolist()  # in bulk, where the base class would go one by one
        return super().__call__(inputs, *args, **{**kwargs, "batch_size": 1})

    def _sanitize_parameters(self, **_: Any) -> tuple[dict, dict, dict]:
        return {}, {}, {}

    def preprocess(self, document: Any) -> dict[str, Any]:
        return {"document": document}

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {"weight": self.model.score([inputs["document"]])[0]}

    def postprocess(self, outputs: dict[str, Any]) -> float:
        return float(outputs["weight"])
