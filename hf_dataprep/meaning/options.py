"""The options that decide a map and its rows, checked before any work."""

import os
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from hf_dataprep.errors import DataprepError, check_whole

ALGORITHM_VERSION = "1"  # in every cache key: raise it when the same options give other rows
MAX_SEED = 2**32 - 1
_BYTES_PER_DRAW = 64  # the meaning, its length, and the sorting that a split does


def memory_limit() -> int | None:
    """The machine's memory or the container's limit, where the system tells."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(ValueError, OSError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits, default=None)


def _check_fits(needed: int, cause: str, fix: str) -> None:
    if (limit := memory_limit()) is not None and needed > limit:
        raise DataprepError(
            f"{cause} needs about {needed // 10**8 / 10:,} GB of memory, and there are {limit / 1e9:,.1f} GB. {fix}"
        )


def check_map(size_name: str, size: Any, vocab_size: Any, max_subitem: Any, seed: Any) -> tuple[int, int, int, int]:
    """The four as plain ints. The size is `num_meanings` to a map and `end` to a dataset."""
    size, vocab_size = check_whole(size_name, size, 1, 2**63), check_whole("vocab_size", vocab_size, 1)
    max_subitem = check_whole("max_subitem", max_subitem, 2, 2**15 - 1)  # positions are int16
    if size < vocab_size:
        raise DataprepError(
            f"{size_name} ({size:,}) is under vocab_size ({vocab_size:,}), but every token is a meaning. "
            f"Raise {size_name} or lower vocab_size."
        )
    needed = 16 * size + 2 * (max_subitem + 1) * (size - vocab_size)  # on average (K + 1) / 2 children of 4 bytes
    _check_fits(needed, f"A map with {size_name}={size:,} and max_subitem={max_subitem:,}", "Lower one of them.")
    check_whole(size_name, size, 1, 2**31)  # children are int32
    return size, vocab_size, max_subitem, check_whole("seed", seed, 0, MAX_SEED)


def check_share(option: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise DataprepError(f"{option} must be a number from 0 to 1; got {value!r}.")
    return float(value)


def check_flag(option: str, value: Any) -> bool:
    if value not in (True, False):
        raise DataprepError(f"{option} must be True or False; got {value!r}.")
    return bool(value)


@dataclass
class Options:
    """Values become plain Python ones, so that equal options make equal reports and cache keys."""

    start: int = 131072
    end: int = 1048576
    size: int = 32768
    seed: int = 42
    vocab_size: int = 4096
    max_subitem: int = 10
    min_seq_len: int = 2
    ground_truth: bool = False
    validation_share: float = 0.0
    disjoint: bool = True

    def __post_init__(self) -> None:
        self.end, self.vocab_size, self.max_subitem, self.seed = check_map(
            "end", self.end, self.vocab_size, self.max_subitem, self.seed
        )
        self.start = check_whole("start", self.start, 0)
        if self.start >= self.end:
            raise DataprepError(f"start ({self.start:,}) must be below end ({self.end:,}). Lower start or raise end.")
        self.size = check_whole("size", self.size, 1, 2**63)
        _check_fits(self.size * _BYTES_PER_DRAW, f"size={self.size:,}", "Lower it.")
        self.min_seq_len = check_whole("min_seq_len", self.min_seq_len, 0)
        self.ground_truth = check_flag("ground_truth", self.ground_truth)
        self.disjoint = check_flag("disjoint", self.disjoint)
        self.validation_share = check_share("validation_share", self.validation_share)
        if self.validation_share == 1:
            raise DataprepError("validation_share=1 leaves no rows to train on. Lower it.")
