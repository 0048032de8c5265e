"""The options that decide a map and its rows, checked before any work."""

import os
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from hf_dataprep.core.options import Option, Options
from hf_dataprep.errors import DataprepError, check_whole
from hf_dataprep.pipeline.options import JobOptions

_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),  # cgroups version 2; it holds "max" where there is no limit
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),  # version 1
)

ALGORITHM_VERSION = "1"  # in every cache key: raise it when the same options give other rows
MAX_SEED = 2**32 - 1  # what NumPy's RandomState takes

_MAX_MEANINGS = 2**31  # children are int32
_MAX_SUBITEM = 2**15 - 1  # positions among siblings are int16
_BYTES_PER_DRAW = 64  # the meaning, its length, and the sorting that a split does

VocabSize = Annotated[int, Option("Meanings below this are tokens. Token 0 is part of no other meaning.", least=1)]
MaxSubitem = Annotated[int, Option("The most children that a meaning has.", least=2, most=_MAX_SUBITEM)]
Seed = Annotated[int, Option("The same seed gives the same result.", least=0, most=MAX_SEED)]
GroundTruth = Annotated[bool, Option("Add each token's depth, sibling position and ancestors.")]


def _check_fits(needed_bytes: int, cause: str, fix: str) -> None:
    """Refuse at once what could never fit in memory, since the system would kill the process without a word."""
    limit = _memory_limit()
    if limit is None or needed_bytes <= limit:
        return
    needed_gigabytes = needed_bytes // 10**8 / 10
    raise DataprepError(
        f"{cause} needs about {needed_gigabytes:,} GB of memory, and there are {limit / 1e9:,.1f} GB. {fix}"
    )


def _memory_limit() -> int | None:
    """The machine's memory or the container's limit, where the system tells."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(file.read_text()))
    return min(limits, default=None)


@dataclass(frozen=True)
class MapOptions(Options):
    """What decides a map."""

    num_meanings: Annotated[
        int,
        Option(
            "How many meanings there are, tokens included. Each takes about 18 + 2 × `max_subitem` bytes.",
            least=1,
            most=2**63,
        ),
    ] = 1048576
    vocab_size: VocabSize = 4096
    max_subitem: MaxSubitem = 10
    seed: Seed = 42

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_map_size("num_meanings", self.num_meanings, self.vocab_size, self.max_subitem)


@dataclass(frozen=True)
class DrawOptions(Options):
    """What decides the rows, before any split."""

    start: Annotated[int, Option("The smallest meaning to draw.", least=0)] = 131072
    end: Annotated[int, Option("Meanings in the map. Rows are drawn below it.", least=1, most=2**63)] = (
        MapOptions.num_meanings
    )
    size: Annotated[int, Option("How many to draw.", least=1, most=2**63)] = 32768
    seed: Seed = MapOptions.seed
    _: KW_ONLY
    vocab_size: VocabSize = MapOptions.vocab_size
    max_subitem: MaxSubitem = MapOptions.max_subitem
    min_seq_len: Annotated[
        int, Option("Leave out shorter sequences, and count them. A few meanings are empty.", least=0)
    ] = 2
    ground_truth: GroundTruth = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_map_size("end", self.end, self.vocab_size, self.max_subitem)
        if self.start >= self.end:
            raise DataprepError(
                f"`start` ({self.start:,}) must be below `end` ({self.end:,}). Lower the first or raise the second."
            )
        _check_fits(self.size * _BYTES_PER_DRAW, f"`size={self.size}`", "Lower it.")

    @property
    def map_options(self) -> MapOptions:
        return MapOptions(self.end, self.vocab_size, self.max_subitem, self.seed)


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(DrawOptions):
    """What decides the rows of each split."""

    validation_share: Annotated[float, Option("Put this share in a validation split.", least=0, most=1)] = 0.0
    disjoint: Annotated[
        bool,
        Option("Let the splits share no sequence, so the share is approximate. Otherwise validation is the last rows."),
    ] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_share == 1:
            raise DataprepError("`validation_share=1` leaves no rows to train on. Lower it.")


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(JobOptions, DatasetOptions):
    """Of `generate_meaning`."""


def _check_map_size(option: str, num_meanings: int, vocab_size: int, max_subitem: int) -> None:
    """`option` is what the user calls the number of meanings: `num_meanings` for a map, and `end` for a dataset."""
    if num_meanings < vocab_size:
        raise DataprepError(
            f"`{option}` ({num_meanings:,}) is under `vocab_size` ({vocab_size:,}), but every token is a meaning. "
            "Raise the first or lower the second."
        )
    offset_and_length_bytes = 16 * num_meanings
    children_bytes = 2 * (max_subitem + 1) * (num_meanings - vocab_size)  # on average (K + 1) / 2, of 4 bytes each
    cause = f"A map with `{option}={num_meanings}` and `max_subitem={max_subitem}`"
    _check_fits(offset_and_length_bytes + children_bytes, cause, "Lower one of them.")
    check_whole(option, num_meanings, 1, _MAX_MEANINGS)
