"""Progress bars: on a terminal only, and only once the work has taken a second."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol


class Progress(Protocol):
    """Something that is told how much more work is done."""

    def update(self, amount: int, /) -> object: ...


class NoProgress:
    """For work that nobody watches, such as a Ray task."""

    def update(self, amount: int, /) -> None:
        pass


def progress_bar(label: str, total: int | None, unit: str = "B") -> AbstractContextManager[Progress]:
    if sys.stderr is None or not sys.stderr.isatty():
        return nullcontext(NoProgress())
    from tqdm import tqdm

    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=1, leave=False)
