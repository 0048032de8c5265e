"""The transformers config of a DSIR model."""

import os
from dataclasses import asdict
from importlib import import_module
from typing import Any, Self

from transformers import PretrainedConfig  # the spelling that transformers 4 has too

from .settings import AUTO_MAP, FORMAT_VERSION, MODEL_TYPE, PRESETS, Settings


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
        if __name__.startswith("hf_dataprep."):  # a saved copy of the code is copied again by transformers
            os.makedirs(save_directory, exist_ok=True)
            import_module("hf_dataprep.for_saved_code").write_dsir_code(save_directory)
        super().save_pretrained(save_directory, *arguments, **options)
