"""Refuses at once what could never fit in memory, since the system would kill the process without a word."""

import os
from contextlib import suppress
from pathlib import Path

from hf_dataprep.errors import DataprepError

_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),  # cgroups version 2; it holds "max" where there is no limit
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),  # version 1
)


def check_fits(needed_bytes: int, cause: str, fix: str) -> None:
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
