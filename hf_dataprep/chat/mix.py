"""The mix file: how many rows to draw from each of several files."""

import glob
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_dataprep.chat.options import check_names
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.yaml_files import read_yaml


class Share(NamedTuple):
    source: Any
    ratio: float = 1
    num: int | None = None


def _entry(entry: Any, folder: Path) -> list[Share]:
    if not isinstance(entry, dict) or not entry.get("data_paths"):
        raise DataprepError("it needs data_paths, a list of files.")
    check_names(entry, ["data_paths", "ratio", "num"])
    ratio, num = 1 if entry.get("ratio") is None else entry["ratio"], entry.get("num")
    if not isinstance(ratio, int | float) or not 0 <= ratio <= 10_000:
        raise DataprepError(f"ratio must be a number from 0 to 10,000; got {ratio!r}.")
    num = None if num is None else check_whole("num", num, 0)
    paths = [
        str(path) for path in (entry["data_paths"] if isinstance(entry["data_paths"], list) else [entry["data_paths"]])
    ]
    # Beside the mix file, if it is there; otherwise as the reader would take it.
    beside = [os.path.join(folder, path) for path in paths]
    found = [
        near if os.path.exists(near) or glob.glob(near) else path for near, path in zip(beside, paths, strict=True)
    ]
    return [Share(path, ratio, num) for path in found if ratio and num != 0]


def read_mix(file: Any) -> list[Share]:
    content = read_yaml(Path(file))
    if not isinstance(content, dict) or not isinstance(content.get("dataset"), dict):
        raise DataprepError(f"{file} needs the key `dataset`, which maps names to data_paths, ratio and num.")
    shares = []
    for name, entry in content["dataset"].items():
        try:
            shares += _entry(entry, Path(file).parent)
        except DataprepError as error:
            raise DataprepError(f"{file}, entry {name!r}: {error}") from None
    return shares


def draw(shares: list[Share], rows_per_file: list[int], seed: int) -> np.ndarray:
    """The row numbers to pack, in their shuffled order, given one share for each file."""
    generator, drawn, first = np.random.default_rng([seed, 0]), [np.zeros(0, np.int64)], 0
    for share, rows in zip(shares, rows_per_file, strict=True):
        count = math.floor(round(rows * share.ratio, 6))  # 100 × 0.29 is just under 29 in floats
        drawn.append(first + np.resize(generator.permutation(rows), min(count, share.num or count)))
        first += rows
    return generator.permutation(np.concatenate(drawn))
