"""A map as one safetensors file: the arrays `offsets` and `children`, and a JSON header."""

import json
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from hf_dataprep.engine.jit import kernel
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.artifacts import local_folder
from hf_dataprep.io.storage.location import PathOrUrl
from hf_dataprep.meaning.options import MapOptions
from hf_dataprep.meaning.trees.hierarchy import Hierarchy

MAP_FILE = "meaning_map.safetensors"
FORMAT_VERSION = 1
_HEADER_KEY = "meaning_map"  # all is under one key, since safetensors writes several in no fixed order


def write_map(folder: Path, options: MapOptions, hierarchy: Hierarchy) -> None:
    arrays: dict[str, NDArray[np.integer]] = {"offsets": hierarchy.offsets, "children": hierarchy.children}
    header = {
        "format_version": FORMAT_VERSION,
        **options.settings(),
        "digest": _digest(options, hierarchy.offsets, hierarchy.children),
    }

    # safetensors leaves a file readable by its owner alone, so note the mode that any other new file gets.
    path = folder / MAP_FILE
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(arrays, path, metadata={_HEADER_KEY: json.dumps(header)})
    except safetensors.SafetensorError as error:  # a full disk, for one
        raise OSError(str(error)) from None
    path.chmod(usual_mode)


def read_map(location: PathOrUrl) -> tuple[MapOptions, Hierarchy]:
    path = local_folder(location, "meaning map", [MAP_FILE], "dataset") / MAP_FILE
    if not path.is_file():
        raise DataprepError(f"{location} has no {MAP_FILE}. Give a folder that `hf-dataprep meaning` wrote.")

    header = _read_header(path)
    options = _options_in(header, path)
    offsets, children = _read_arrays(path, options.num_meanings)
    if header.get("digest") != _digest(options, offsets, children):
        raise _damaged(path, "its digest does not match")
    if not _is_hierarchy(offsets, children, options.vocab_size, options.max_subitem):
        raise _damaged(path, "its children do not form trees")
    return options, Hierarchy.from_children(offsets, children, options.vocab_size)


def _read_header(path: Path) -> dict[str, object]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        header = json.loads(metadata.get(_HEADER_KEY, "{}"))
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise _damaged(path, str(error)) from None

    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(path, "it has no format version")
    if version > FORMAT_VERSION:
        raise DataprepError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade hf_dataprep.")
    return header


def _options_in(header: dict[str, object], path: Path) -> MapOptions:
    values = {field.name: header.get(field.name) for field in fields(MapOptions)}
    try:
        return MapOptions(**values)  # type: ignore[arg-type]  # it checks their types itself
    except DataprepError as error:
        raise DataprepError(f"{path} cannot be opened. {error}") from None


def _read_arrays(path: Path, num_meanings: int) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            offsets = file.get_tensor("offsets")
            children = file.get_tensor("children")
    except (safetensors.SafetensorError, OSError, TypeError) as error:  # the last for a type that NumPy lacks
        raise _damaged(path, str(error)) from None

    offsets_fit = offsets.dtype == np.int64 and offsets.shape == (num_meanings + 1,)
    children_fit = children.dtype == np.int32 and children.ndim == 1
    if not (offsets_fit and children_fit):
        raise _damaged(path, "its arrays do not fit its header")
    return offsets, children


def _digest(options: MapOptions, offsets: NDArray[np.int64], children: NDArray[np.int32]) -> str:
    digest = xxhash.xxh3_128(json.dumps(astuple(options)).encode())
    digest.update(offsets.data)
    digest.update(children.data)
    return digest.hexdigest()


def _damaged(path: Path, cause: str) -> DataprepError:
    return DataprepError(f"{path} is damaged: {cause.rstrip('.')}. Fetch or write it again.")


@kernel
def _is_hierarchy(offsets: NDArray[np.int64], children: NDArray[np.int32], vocab_size: int, max_subitem: int) -> bool:
    """Kernels check no bounds, so they must never meet a stray index, a cycle or a length that overflows."""
    tokens_have_children = offsets[0] != 0 or offsets[vocab_size] != 0
    if tokens_have_children or offsets[-1] != len(children):
        return False

    for meaning in range(len(offsets) - 1):
        first_edge = offsets[meaning]
        stop_edge = offsets[meaning + 1]
        if not first_edge <= stop_edge <= min(first_edge + max_subitem, len(children)):
            return False

        # Children add up to at most their parent, so no sequence is longer than its meaning's number.
        total = 0
        for edge in range(first_edge, stop_edge):
            child = children[edge]
            total += child
            if not 0 < child < meaning or total > meaning:
                return False
    return True
