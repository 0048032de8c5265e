"""A fitted model without torch: its counts, and the folder that `AutoModel` opens."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypedDict, cast

import numpy as np
import safetensors
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.downloads import local_folder
from hf_dataprep.io.guard import read_json, write_json
from hf_dataprep.io.location import Location, PathOrUrl, public_name
from hf_dataprep.io.writing import Draft
from hf_dataprep.pipeline.results import Result
from hf_dataprep.publish.reports import Report, bare_report, stated_origin
from hf_dataprep.remote.dsir import Weigher, copy_model_code, verify_checksum, with_checksum
from hf_dataprep.remote.dsir_settings import AUTO_MAP, FORMAT_VERSION, MODEL_TYPE, Settings
from hf_dataprep.selection.likeness import Yardstick

if TYPE_CHECKING:
    from hf_dataprep.remote.modeling_dsir import DSIRModel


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

    def yardsticks(self, separate_targets: bool) -> list[Yardstick]:
        return self._yardsticks_apart if separate_targets else [self._pooled_yardstick]

    @cached_property
    def _pooled_yardstick(self) -> Yardstick:
        return Yardstick.of(self.settings, self.targets.sum(axis=0), self.raw)

    @cached_property
    def _yardsticks_apart(self) -> list[Yardstick]:
        return [Yardstick.of(self.settings, target, self.raw) for target in self.targets]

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
        copy_model_code(folder)


class FittedResult(Result):
    """A result that holds a model, and so can be given wherever one is wanted."""

    _counts: Counts


class ModelFolder(FittedResult):
    """A result that is saved as a model."""

    def __init__(self, report: Report, inputs: Iterable[Location], counts: Counts) -> None:
        super().__init__(report, inputs)
        self._counts = counts

    @classmethod
    def of_model(cls, model: "DSIRModel") -> Self:
        # One that is still as a job fitted it gets that job's report.
        counts = load_counts(model)
        if not counts.targets.any():
            raise DataprepError("The model's target is not fitted, so there is nothing to publish. Call fit first.")
        figures = counts.describe()
        report = stated_origin(model, figures["content_digest"]) or bare_report(asdict(counts.settings), figures)
        return cls(report, [], counts)

    def _write(self, draft: Draft) -> None:
        from hf_dataprep.publish.cards import write_model_card

        self._counts.save(draft.path)
        write_model_card(
            draft.path,
            "selection/model.md.jinja",
            self.report,
            ["dsir", "data-selection", "custom_code"],
            pipeline_tag="text-classification",
        )


def load_counts(model: "DSIRModel | FittedResult | PathOrUrl") -> Counts:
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


def model_name(model: "DSIRModel | FittedResult | PathOrUrl") -> str:
    """What a report calls it."""
    if isinstance(model, FittedResult):
        return f"<result of {model.report['command']}>"
    return "<DSIRModel>" if _is_model(model) else public_name(model)


def _is_model(model: object) -> bool:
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
