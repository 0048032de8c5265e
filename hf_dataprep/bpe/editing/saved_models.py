"""Opening the model that belongs to a base, and saving it beside the changed tokenizer."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import transformers
from transformers import PreTrainedModel

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.artifacts import local_folder

_PROCESSOR_FILES = "*processor_config.json"
_FILES = ["config.json", "generation_config.json", _PROCESSOR_FILES, "model*.safetensors", "model*.index.json"]


@dataclass
class OpenedModel:
    model: PreTrainedModel
    processor_files: list[Path] = field(default_factory=list)  # of a model that also takes pictures or sound


def open_model(location: str | os.PathLike[str]) -> OpenedModel:
    """Load a model as the class and dtype that it was saved with, from safetensors only. None of its code is run."""
    folder = local_folder(location, "model", _FILES)
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        class_name = config.architectures[0] if config.architectures else ""
        model_class = getattr(transformers, class_name, transformers.AutoModelForCausalLM)
        model, loading_info = model_class.from_pretrained(
            folder, dtype="auto", use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # the errors of transformers and safetensors share no base class
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise DataprepError(
            f"{location} did not open as a model: {cause}. Load it yourself, and call .resize(model) on the result."
        ) from None
    if loading_info["missing_keys"]:
        missing = min(loading_info["missing_keys"])
        raise DataprepError(f"{location} lacks weights such as {missing}, which would be random. Fetch it again.")
    return OpenedModel(model, sorted(folder.glob(_PROCESSOR_FILES)))


def save_model(folder: Path, model: PreTrainedModel, processor_files: list[Path]) -> None:
    model.save_pretrained(folder)
    for file in processor_files:
        shutil.copyfile(file, folder / file.name)
