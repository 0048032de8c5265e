"""Progress bars: on a terminal only, and only once the work has taken a second."""

from typing import TYPE_CHECKING, NoReturn, Protocol

if TYPE_CHECKING:
    from tqdm import tqdm


class Progress(Protocol):
    """Something that is told how much more work is done."""

    def update(self, amount: int, /) -> object: ...


class NoProgress:
    """For work that nobody watches, such as a Ray task."""

    def update(self, amount: int, /) -> None:
        pass


def progress_bar(label: str, total: int | None, unit: str = "B") -> "tqdm[NoReturn]":
    from tqdm import tqdm

    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=1, leave=False, disable=None)
