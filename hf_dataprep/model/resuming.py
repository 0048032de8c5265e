"""Where a run keeps its checkpoints, and which one it may go on from.

    <work_dir>/training-<fingerprint>/checkpoint-<step>/

The fingerprint is of all that the weights depend on, so a run never meets the checkpoints of another. `Trainer` writes
the files, and they are read with `weights_only=True`. Their digests are written last, and are verified before any use.
"""

import json
import logging
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.compute as pc
import torch
import transformers
import xxhash
from transformers import PreTrainedModel

from hf_dataprep.core.cache import fingerprint
from hf_dataprep.io.guard import write_json
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.model.options import WORK_FOLDER
from hf_dataprep.version import __version__

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

_SEAL = "digests.json"
_FORMAT_VERSION = 1
_BYTES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    @classmethod
    def of(
        cls, work_dir: PathOrUrl | None, model: PreTrainedModel, packs: "Dataset", settings: object
    ) -> "Checkpoints":
        """`model` is as it will be trained, with any adapters."""
        versions = [_FORMAT_VERSION, __version__, str(torch.__version__), transformers.__version__]
        key = fingerprint(versions, settings, _describe_model(model), _describe_packs(packs))
        return cls(Path(work_dir or WORK_FOLDER).expanduser().absolute() / f"training-{key}")

    def latest(self) -> Path | None:
        """One that was left half written, or has been damaged, is passed over."""
        sealed = [seal.parent for seal in self.folder.glob(f"checkpoint-*/{_SEAL}")]
        for checkpoint in sorted(sealed, key=step_of, reverse=True):
            with suppress(OSError, ValueError):
                if json.loads((checkpoint / _SEAL).read_bytes()) == _digests(checkpoint):
                    return checkpoint
            logger.warning(f"{checkpoint} is damaged, so the run does not go on from it.")
        return None

    def seal(self, step: int) -> None:
        """Mark a checkpoint as whole. Only then do the others go."""
        checkpoint = self.folder / f"checkpoint-{step}"
        write_json(checkpoint / _SEAL, _digests(checkpoint))
        for other in set(self.folder.iterdir()) - {checkpoint}:
            shutil.rmtree(other, ignore_errors=True)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # it holds other work
            self.folder.parent.rmdir()


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def _digests(checkpoint: Path) -> dict[str, str]:
    digests = {}
    for path in checkpoint.iterdir():
        if path.name != _SEAL and not path.name.startswith("."):
            with path.open("rb") as file:
                digests[path.name] = _digest(iter(partial(file.read, _BYTES_AT_ONCE), b""))
    return digests


def _describe_model(model: PreTrainedModel) -> object:
    config = model.config.to_dict() | {"_name_or_path": None}
    adapters = [
        adapter.to_dict() | {"base_model_name_or_path": None} for adapter in getattr(model, "peft_config", {}).values()
    ]
    settings = json.dumps([config, adapters], sort_keys=True, default=_as_json)
    tensors = {
        name: [str(tensor.dtype), list(tensor.shape), tensor.requires_grad, _digest([_bytes_of(tensor)])]
        for name, tensor in model.state_dict(keep_vars=True).items()
        if isinstance(tensor, torch.Tensor)
    }
    return [type(model).__name__, settings, tensors]


def _as_json(value: object) -> object:
    return sorted(value) if isinstance(value, set) else str(value)


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data


def _describe_packs(packs: "Dataset") -> list[str]:
    """It does not depend on how the rows are stored."""
    columns = [packs.data.column(name) for name in ("input_ids", "labels", "seq_lengths")]
    parts = (part for column in columns for part in (pc.list_value_length(column), pc.list_flatten(column)))
    return [_digest(chunk.to_numpy().astype("int64").data for chunk in part.chunks) for part in parts]


def _digest(pieces: Iterable[bytes | memoryview]) -> str:
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
