"""The package's error, for the files that are saved with a model."""

try:
    from hf_dataprep.for_saved_code import DataprepError
except ImportError:  # a saved model, where the package is absent
    DataprepError = ValueError  # type: ignore[misc, assignment]

__all__ = ["DataprepError"]
