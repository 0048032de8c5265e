"""Makes our classes and names known to the Hugging Face libraries."""

from importlib import import_module


def register() -> None:
    """Register the Auto classes and the pipeline. It is safe to call twice.

    Example:
        hd.register()
        model = transformers.AutoModel.from_pretrained("legal-dsir")
    """
    import_module("hf_dataprep.dsir.auto")
