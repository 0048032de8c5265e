"""A mix draws a number of rows from each of several files.

dataset:
  general: {data_paths: [chats.jsonl], ratio: 0.5, num: 10000}
  scarce: {data_paths: [scarce.jsonl], ratio: 3}
"""

import glob
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError, check_whole, suggest
from hf_dataprep.io.sources.small_files import label_of
from hf_dataprep.io.sources.source import Source, as_source
from hf_dataprep.io.sources.yaml_files import read_yaml
from hf_dataprep.io.storage.location import PathOrUrl

_ENTRY_KEYS = ("data_paths", "ratio", "num")
_MAX_RATIO = 10_000
_DRAW_STREAM = 0  # with the seed, it names the generator that draws rows; packs are shuffled from stream 1


class Quota(NamedTuple):
    """How much to draw from one input: `ratio` times its rows, but at most `num`."""

    ratio: float = 1
    num: int | None = None

    def rows_from(self, num_rows: int) -> int:
        count = math.floor(round(num_rows * self.ratio, 6))  # 100 × 0.29 is just under 29 in floats
        return count if self.num is None else min(count, self.num)


class MixEntry(NamedTuple):
    """One path of a mix file. Each input that it resolves to gets the whole quota."""

    source: Source
    ratio: float
    num: int | None

    @property
    def quota(self) -> Quota:
        return Quota(self.ratio, self.num)


def read_mix(file: PathOrUrl | Source) -> list[MixEntry]:
    """The entries that draw any rows. The reading options of a `Source` also hold for the files that it lists."""
    mix = as_source(file)
    content = read_yaml(mix)
    if not isinstance(content, dict) or not isinstance(content.get("dataset"), dict):
        raise DataprepError(f"{label_of(mix)} needs the key 'dataset', which maps names to data_paths, ratio and num.")

    entries = []
    for name, entry in content["dataset"].items():
        try:
            entries += _read_entry(entry, mix)
        except DataprepError as error:
            raise DataprepError(f"{label_of(mix)}, entry {name!r}: {error}") from None
    return entries


def draw_rows(quotas: Sequence[Quota], rows_per_input: Sequence[int], seed: int) -> NDArray[np.int64]:
    """The numbers of the rows to pack, shuffled. A quota above an input's size goes through its rows again."""
    generator = np.random.default_rng([seed, _DRAW_STREAM])
    drawn = [np.zeros(0, np.int64)]
    first_row = 0
    for quota, num_rows in zip(quotas, rows_per_input, strict=True):
        shuffled = first_row + generator.permutation(num_rows)
        drawn.append(np.resize(shuffled, quota.rows_from(num_rows)))  # which cuts or repeats
        first_row += num_rows
    return generator.permutation(np.concatenate(drawn))


def _read_entry(entry: object, mix: Source) -> list[MixEntry]:
    if not isinstance(entry, dict) or not entry.get("data_paths"):
        raise DataprepError("it needs data_paths, a list of files.")
    for key in entry:
        if key not in _ENTRY_KEYS:
            raise DataprepError(f"Unknown option {key!r}.{suggest(str(key), _ENTRY_KEYS)}")

    ratio = 1 if entry.get("ratio") is None else _as_number(entry["ratio"])
    if not isinstance(ratio, int | float) or not 0 <= ratio <= _MAX_RATIO:
        raise DataprepError(f"ratio must be a number from 0 to {_MAX_RATIO:,}; got {ratio!r}.")
    num = None if entry.get("num") is None else check_whole("num", _as_number(entry["num"]), 0)
    if ratio == 0 or num == 0:
        return []

    paths = entry["data_paths"]
    if not isinstance(paths, list):
        paths = [paths]
    return [MixEntry(_locate(str(path), mix), ratio, num) for path in paths]


def _as_number(value: object) -> object:
    """Our YAML reader leaves `0.50` and `10_000` as text, since they could be names."""
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return float(value)
    return value


def _locate(path: str, mix: Source) -> Source:
    """Look beside the mix file first. If nothing is there, the path means what it would anywhere else."""
    mix_folder = os.path.dirname(os.path.expanduser(mix.location))
    beside_mix = os.path.join(mix_folder, path)
    is_there = os.path.exists(beside_mix) or glob.glob(beside_mix)
    return replace(mix, location=beside_mix if is_there else path)
