"""A fitted model without torch: its counts, and the folder that `AutoModel` opens."""

import ast
import os
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

import numpy as np
import safetensors
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.io.location import public_name
from hf_dataprep.pipeline.results import Result
from hf_dataprep.selection.model.checksums import verify_checksum, with_checksum
from hf_dataprep.selection.model.settings import AUTO_MAP, FORMAT_VERSION, MODEL_TYPE, Settings
from hf_dataprep.selection.model.weights import Weigher
from hf_dataprep.selection.options import ModelLike

if TYPE_CHECKING:
    from hf_dataprep.selection.model.modeling_dsir import DSIRModel


# ---
# The code that is saved with a model: the modules of `model/`, joined into three files.
#
# transformers warns of each file of remote code that it fetches, and its older releases follow only a file's own
# imports.


# Each file's modules, in an order in which a module follows those that it imports.
FILES = {
    "configuration_dsir": ("errors", "settings", "splitters", "configuration_dsir"),
    "kernels_dsir": ("intrinsics", "sha256_x86", "sha256_lanes", "words_kernel", "ngrams_kernel"),
    "modeling_dsir": ("checksums", "words", "ngrams_plain", "features", "weights", "documents", "modeling_dsir"),
}
_HOMES = {module: file for file, modules in FILES.items() for module in modules}
_FOLDER = Path(__file__).with_name("model")


def write_dsir_code(folder: str | os.PathLike[str]) -> None:
    for file, modules in FILES.items():
        parts = [f"# ===== {module} =====\n\n{_source_within(file, module)}" for module in modules]
        heading = f'"""Part of a DSIR model. hf_dataprep joined it from its modules {", ".join(modules)}."""\n'
        Path(folder, f"{file}.py").write_text("\n\n".join([heading, *parts]), encoding="utf-8", newline="\n")


def _source_within(file: str, module: str) -> str:
    """Imports from the same file are dropped, and the others name the file that now holds their module."""
    source = (_FOLDER / f"{module}.py").read_text(encoding="utf-8")
    lines = source.splitlines(keepends=True)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.level:
            home = _HOMES[str(node.module)]
            if home == file:
                _drop(lines, node)
            else:
                lines[node.lineno - 1] = lines[node.lineno - 1].replace(f"from .{node.module} ", f"from .{home} ")
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            _drop(lines, node)
    return "".join(lines)


def _drop(lines: list[str], node: ast.stmt) -> None:
    for number in range(node.lineno - 1, node.end_lineno or node.lineno):
        lines[number] = ""


# ---
# A fitted model without torch: its counts, and the folder that `AutoModel` opens.


_CONFIG_FILE = "config.json"
_COUNTS_FILE = "model.safetensors"


class ModelFigures(TypedDict):
    """What a report says of a model."""

    ngrams: dict[str, list[int] | int]
    buckets_used: dict[str, int]
    content_digest: str


@dataclass(frozen=True)
class Counts:
    """All that a model is."""

    settings: Settings
    targets: NDArray[np.int64]  # [targets, buckets]
    raw: NDArray[np.int64]  # all zero until the raw corpus is fitted

    @cached_property
    def pooled_weigher(self) -> Weigher:
        """It scores against all the targets together."""
        return Weigher(self.settings, self.targets.sum(axis=0), self.raw)

    def describe(self) -> ModelFigures:
        content = repr(asdict(self.settings)).encode() + self.targets.tobytes() + self.raw.tobytes()
        return ModelFigures(
            ngrams={"targets": self.targets.sum(axis=1).tolist(), "raw": int(self.raw.sum())},
            buckets_used={"target": int(self.targets.any(axis=0).sum()), "raw": int(np.count_nonzero(self.raw))},
            content_digest=f"xxh3-128:{xxhash.xxh3_128_hexdigest(content)}",
        )

    def save(self, folder: Path) -> None:
        """Write what `DSIRModel.save_pretrained` would, without the seconds that importing torch takes."""
        config = {
            "model_type": MODEL_TYPE,
            "architectures": ["DSIRModel"],
            "auto_map": AUTO_MAP,
            "format_version": FORMAT_VERSION,
            "num_targets": len(self.targets),
        }
        write_json(folder / _CONFIG_FILE, config | asdict(self.settings))
        tensors: dict[str, np.ndarray] = {
            "anchor": np.zeros(1, np.float32),
            "target_counts": self.targets,
            "raw_counts": self.raw,
        }
        (folder / _COUNTS_FILE).write_bytes(with_checksum(safetensors.numpy.save(tensors, {"format": "pt"})))
        write_dsir_code(folder)

    def to_model(self) -> "DSIRModel":
        import torch

        from hf_dataprep.selection.auto import DSIRConfig, DSIRModel

        model = DSIRModel(DSIRConfig(num_targets=len(self.targets), **asdict(self.settings)))
        model.target_counts = torch.tensor(self.targets)
        model.raw_counts = torch.tensor(self.raw)
        return model.eval()


class FittedResult(Result):
    """A result that holds a model, and so can be given wherever one is wanted."""

    _counts: Counts


def load_counts(model: ModelLike) -> Counts:
    """The counts of a model, a result, a folder or a Hub id. None of a folder's code is run."""
    if isinstance(model, FittedResult):
        return model._counts
    if _is_model(model):
        loaded = cast("DSIRModel", model)
        targets, raw = loaded.counts()
        return Counts(Settings.from_config(vars(loaded.config)), targets.copy(), raw.copy())
    folder = local_folder(model, "DSIR model", [_CONFIG_FILE, _COUNTS_FILE])
    settings = _read_settings(folder / _CONFIG_FILE, name=str(model))
    return _read_counts(folder / _COUNTS_FILE, settings, name=str(model))


def model_name(model: ModelLike) -> str:
    """What a report calls it."""
    if isinstance(model, FittedResult):
        return f"<result of {model.report['command']}>"
    return "<DSIRModel>" if _is_model(model) else public_name(model)


def _is_model(model: ModelLike) -> bool:
    """A model that was opened with its own remote code is no instance of our class."""
    return hasattr(model, "target_counts")


def _read_settings(file: Path, name: str) -> Settings:
    config = read_json(file) if file.is_file() else {}
    if config.get("model_type") != MODEL_TYPE:
        raise DataprepError(f"{name} is not a DSIR model. Fit one on a target first, or save that of a selection.")
    try:
        return Settings.from_config(config)
    except DataprepError as error:
        cause = str(error).replace("`", "")  # the names are the file's keys here, and not options
        raise DataprepError(f"{file} cannot be used. {cause}") from None


def _read_counts(file: Path, settings: Settings, name: str) -> Counts:
    try:
        with safetensors.safe_open(file, "numpy") as tensors:
            targets = tensors.get_tensor("target_counts")
            raw = tensors.get_tensor("raw_counts")
    except (safetensors.SafetensorError, OSError, TypeError) as error:  # TypeError is for a type that NumPy lacks
        raise DataprepError(f"{file} is damaged: {error}. Fetch or write it again.") from None
    verify_checksum(file)
    have_right_shapes = targets.shape[1:] == raw.shape == (settings.num_buckets,)
    if not (have_right_shapes and _holds_counts(targets) and _holds_counts(raw)):
        raise DataprepError(f"{name} is damaged: its counts do not fit its config. Fetch or write it again.")
    return Counts(settings, targets, raw)


def _holds_counts(array: np.ndarray) -> bool:
    return array.size > 0 and array.dtype == np.int64 and array.min() >= 0
