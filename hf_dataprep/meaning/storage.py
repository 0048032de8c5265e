"""A map as one safetensors file: the arrays `offsets` and `children`, and a JSON header."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from hf_dataprep.engine.jit import kernel
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.artifacts import local_folder
from hf_dataprep.meaning.growing import Arrays, measure
from hf_dataprep.meaning.options import check_map

MAP_FILE = "meaning_map.safetensors"
FORMAT_VERSION = 1
_HEADER = "meaning_map"  # one key, since safetensors writes several in no fixed order
_OPTIONS = ("num_meanings", "vocab_size", "max_subitem", "seed")

MapOptions = tuple[int, int, int, int]


def _digest(options: MapOptions, offsets: np.ndarray, children: np.ndarray) -> str:
    digest = xxhash.xxh3_128(json.dumps(options).encode())
    digest.update(offsets.data)
    digest.update(children.data)
    return digest.hexdigest()


def write_map(folder: Path, options: MapOptions, arrays: Arrays) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        **dict(zip(_OPTIONS, options, strict=True)),
        "digest": _digest(options, arrays.offsets, arrays.children),
    }
    path, tensors = folder / MAP_FILE, {"offsets": arrays.offsets, "children": arrays.children}
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave the file readable by its owner alone
    try:
        safetensors.numpy.save_file(tensors, path, {_HEADER: json.dumps(header)})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(mode)


@kernel
def _is_hierarchy(offsets: np.ndarray, children: np.ndarray, vocab_size: int, max_subitem: int) -> bool:
    """Kernels check no bounds, so they must never meet a stray index, a cycle or a length that overflows."""
    if offsets[0] != 0 or offsets[vocab_size] != 0 or offsets[-1] != len(children):
        return False
    for meaning in range(len(offsets) - 1):
        first, stop, total = offsets[meaning], offsets[meaning + 1], 0
        if not first <= stop <= min(first + max_subitem, len(children)):
            return False
        for edge in range(first, stop):
            total += children[edge]
            if not 0 < children[edge] < meaning or total > meaning:
                return False
    return True


def _damaged(path: Path, cause: object) -> DataprepError:
    return DataprepError(f"{path} is damaged: {str(cause).rstrip('.')}. Fetch or write it again.")


def _read_header(path: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get(_HEADER, "null"))
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise _damaged(path, error) from None
    version = header.get("format_version") if isinstance(header, dict) else None
    if not isinstance(version, int) or version < 1:
        raise _damaged(path, "it has no format version")
    if version > FORMAT_VERSION:
        raise DataprepError(f"{path} has format version {version}, newer than {FORMAT_VERSION}. Upgrade hf_dataprep.")
    return header


def read_map(location: Any) -> tuple[MapOptions, Arrays]:
    path = local_folder(location, "meaning map", [MAP_FILE], "dataset") / MAP_FILE
    if not path.is_file():
        raise DataprepError(f"{location} has no {MAP_FILE}. Give a folder that `hf-dataprep meaning` wrote.")
    header = _read_header(path)
    try:
        options = check_map("num_meanings", *map(header.get, _OPTIONS))
    except DataprepError as error:
        raise DataprepError(f"{path} cannot be opened. {error}") from None
    try:
        with safetensors.safe_open(path, "numpy") as file:
            offsets, children = file.get_tensor("offsets"), file.get_tensor("children")
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise _damaged(path, error) from None
    num_meanings, vocab_size, max_subitem, _ = options
    if (offsets.shape, offsets.dtype, children.ndim, children.dtype) != ((num_meanings + 1,), np.int64, 1, np.int32):
        raise _damaged(path, "its arrays do not fit its header")
    if header.get("digest") != _digest(options, offsets, children):
        raise _damaged(path, "its digest does not match")
    if not _is_hierarchy(offsets, children, vocab_size, max_subitem):
        raise _damaged(path, "its children do not form trees")
    return options, measure(offsets, children, vocab_size)
