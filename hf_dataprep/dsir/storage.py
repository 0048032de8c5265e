"""A fitted model without torch: its counts, and the folder that `AutoModel` opens."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from hf_dataprep.dsir.model.settings import FORMAT_VERSION, MODEL_TYPE, Settings
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.artifacts import local_folder
from hf_dataprep.io.reports import read_json, write_json

REMOTE_CODE = (
    "configuration_dsir.py",
    "documents.py",
    "errors.py",
    "features.py",
    "modeling_dsir.py",
    "ngrams_kernel.py",
    "ngrams_plain.py",
    "settings.py",
    "sha256_lanes.py",
    "sha256_x86.py",
    "splitters.py",
    "intrinsics.py",
    "words.py",
    "weights.py",
    "words_kernel.py",
)
_CONFIG_FILE, _COUNTS_FILE = "config.json", "model.safetensors"


@dataclass(frozen=True)
class Counts:
    settings: Settings
    targets: np.ndarray  # [targets, buckets]
    raw: np.ndarray  # all zero until the raw corpus is fitted

    def describe(self) -> dict[str, Any]:
        content = repr(asdict(self.settings)).encode() + self.targets.tobytes() + self.raw.tobytes()
        return {
            "ngrams": {"targets": self.targets.sum(axis=1).tolist(), "raw": int(self.raw.sum())},
            "buckets_used": {"target": int(self.targets.any(axis=0).sum()), "raw": int(np.count_nonzero(self.raw))},
            "content_digest": f"xxh3-128:{xxhash.xxh3_128_hexdigest(content)}",
        }

    def save(self, folder: Path) -> None:
        config = {
            "model_type": MODEL_TYPE,
            "architectures": ["DSIRModel"],
            "auto_map": {"AutoConfig": "configuration_dsir.DSIRConfig", "AutoModel": "modeling_dsir.DSIRModel"},
            "format_version": FORMAT_VERSION,
            "num_targets": len(self.targets),
        }
        write_json(folder / _CONFIG_FILE, config | asdict(self.settings))
        tensors = {"anchor": np.zeros(1, np.float32), "target_counts": self.targets, "raw_counts": self.raw}
        (folder / _COUNTS_FILE).write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
        for name in REMOTE_CODE:
            shutil.copyfile(Path(__file__).with_name("model") / name, folder / name)

    def to_model(self) -> Any:
        import torch

        from hf_dataprep.dsir.auto import DSIRConfig, DSIRModel

        model = DSIRModel(DSIRConfig(num_targets=len(self.targets), **asdict(self.settings)))
        model.target_counts, model.raw_counts = torch.tensor(self.targets), torch.tensor(self.raw)
        return model.eval()


def _are_counts(*arrays: np.ndarray) -> bool:
    return all(array.size and array.dtype == np.int64 and array.min() >= 0 for array in arrays)


def load_counts(model: Any) -> Counts:
    """From a `DSIRModel`, its folder or its Hub id. None of the folder's code is run."""
    if hasattr(model, "target_counts"):
        targets, raw = model.counts()
        return Counts(Settings.from_config(vars(model.config)), targets.copy(), raw.copy())
    folder = local_folder(model, "DSIR model", [_CONFIG_FILE, _COUNTS_FILE])
    config = read_json(folder / _CONFIG_FILE) if (folder / _CONFIG_FILE).is_file() else {}
    if config.get("model_type") != MODEL_TYPE:
        raise DataprepError(f"{model} is not a DSIR model. Make one with fit-dsir, or with select --save-model.")
    try:
        settings = Settings.from_config(config)
    except DataprepError as error:
        raise DataprepError(f"{folder / _CONFIG_FILE} cannot be used. {error}") from None
    try:
        with safetensors.safe_open(folder / _COUNTS_FILE, "numpy") as file:
            targets, raw = file.get_tensor("target_counts"), file.get_tensor("raw_counts")
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise DataprepError(f"{folder / _COUNTS_FILE} is damaged: {error}. Fetch or write it again.") from None
    if not targets.shape[1:] == raw.shape == (settings.num_buckets,) or not _are_counts(targets, raw):
        raise DataprepError(f"{model} is damaged: its counts do not fit its config. Fetch or write it again.")
    return Counts(settings, targets, raw)
