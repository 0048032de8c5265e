"""Makes our classes and names known to the Hugging Face libraries."""

from importlib import import_module
from typing import Any

# A dot and no slash, so that nobody can claim these names on the Hub.
_BUILDERS = {
    "hf_dataprep.meaning": "hf_dataprep.meaning.builder",
    "hf_dataprep.mistral_pack": "hf_dataprep.trainset.builder",
}


def _register_builders() -> None:
    """`datasets` has no registry of builders, so its look-up is wrapped, for our names only."""
    from datasets import load

    original = load.dataset_module_factory
    if getattr(original, "knows_hf_dataprep", False):
        return

    def find_module(path: str, *args: Any, **kwargs: Any) -> Any:
        if path not in _BUILDERS:
            return original(path, *args, **kwargs)
        version = import_module(_BUILDERS[path]).ALGORITHM_VERSION  # part of the cache key
        return load.DatasetModule(_BUILDERS[path], version, {"dataset_name": path.replace(".", "_")})

    find_module.knows_hf_dataprep = True  # type: ignore[attr-defined]
    load.dataset_module_factory = find_module


def register() -> None:
    """Register the Auto classes, the pipeline and the `load_dataset` names. It is safe to call twice.

    Example:
        hd.register()
        model = transformers.AutoModel.from_pretrained("legal-dsir")
        dataset = datasets.load_dataset("hf_dataprep.meaning", size=1000)
    """
    import_module("hf_dataprep.dsir.auto")
    _register_builders()
