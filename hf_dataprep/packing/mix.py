"""The mix file: how many rows to draw from each of several files."""

import glob
import math
import os
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.io.source import Source, as_source
from hf_dataprep.io.yaml_files import read_yaml
from hf_dataprep.keywords import check_names


class Share(NamedTuple):
    source: Any
    ratio: float = 1
    num: int | None = None


def _as_number(value: Any) -> Any:
    """`0.50` and `10_000` arrive as they were written."""
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return value


def _entry(entry: Any, mix: Source) -> list[Share]:
    if not isinstance(entry, dict) or not entry.get("data_paths"):
        raise DataprepError("it needs data_paths, a list of files.")
    check_names(entry, ["data_paths", "ratio", "num"])
    ratio, num = 1 if entry.get("ratio") is None else _as_number(entry["ratio"]), _as_number(entry.get("num"))
    if not isinstance(ratio, int | float) or not 0 <= ratio <= 10_000:
        raise DataprepError(f"ratio must be a number from 0 to 10,000; got {ratio!r}.")
    num = None if num is None else check_whole("num", num, 0)
    paths = entry["data_paths"] if isinstance(entry["data_paths"], list) else [entry["data_paths"]]
    return [Share(_locate(str(path), mix), ratio, num) for path in paths if ratio and num != 0]


def _locate(path: str, mix: Source) -> Source:
    """Beside the mix file, if it is there; otherwise as the reader would take it."""
    near = os.path.join(os.path.dirname(os.path.expanduser(mix.location)), path)
    return replace(mix, location=near if os.path.exists(near) or glob.glob(near) else path)


def read_mix(file: Any) -> list[Share]:
    """The reading options of a `Source` also hold for the files that it lists."""
    source = as_source(file)
    content, file = read_yaml(source), source.location
    if not isinstance(content, dict) or not isinstance(content.get("dataset"), dict):
        raise DataprepError(f"{file} needs the key `dataset`, which maps names to data_paths, ratio and num.")
    shares = []
    for name, entry in content["dataset"].items():
        try:
            shares += _entry(entry, source)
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
