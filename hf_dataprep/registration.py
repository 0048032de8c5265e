"""Makes our classes and names known to the Hugging Face libraries."""

from importlib import import_module

# The module that holds each name's builder. A name has a dot and no slash, so that nobody can claim it on the Hub.
_BUILDER_MODULES = {
    "hf_dataprep.meaning": "hf_dataprep.meaning.builder",
    "hf_dataprep.mistral_pack": "hf_dataprep.packing.builder",
}


def register() -> None:
    """Register the Auto classes, the pipeline and the `load_dataset` names. It is safe to call twice.

    Example:
        hd.register()
        model = transformers.AutoModel.from_pretrained("legal-dsir")
        dataset = datasets.load_dataset("hf_dataprep.meaning", size=1000)
    """
    import_module("hf_dataprep.selection.model")  # importing it registers the model's classes and pipeline
    _register_builders()


def _register_builders() -> None:
    """`datasets` has no registry of builders, so its look-up is wrapped, for our names only."""
    from datasets import load

    find_any_module = load.dataset_module_factory
    if getattr(find_any_module, "knows_hf_dataprep", False):
        return

    def find_module(path: str, *arguments: object, **keywords: object) -> "load.DatasetModule":
        if path not in _BUILDER_MODULES:
            return find_any_module(path, *arguments, **keywords)
        module_name = _BUILDER_MODULES[path]
        return load.DatasetModule(
            module_path=module_name,
            hash=import_module(module_name).ALGORITHM_VERSION,  # part of the cache key
            builder_kwargs={"dataset_name": path.replace(".", "_")},
        )

    find_module.knows_hf_dataprep = True  # type: ignore[attr-defined]
    load.dataset_module_factory = find_module
