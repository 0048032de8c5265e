"""Progress bars: on a terminal only, and only once the work has taken a second."""

from typing import Any

from tqdm import tqdm


def progress_bar(label: str, total: int | None, unit: str = "B") -> Any:
    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=1, leave=False, disable=None)
