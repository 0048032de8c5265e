"""Whether a kernel is worth its start-up, or its plain twin would be done sooner. Both give the same answers.

Loading kernels takes about half a second, and compiling them many seconds. A twin works until the input that is known
to be coming, or the work already done, would have paid for that. So a job never waits much longer than it must.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hf_dataprep.engine.cache import user_cache_root

ALWAYS_KERNELS = "HF_DATAPREP_ALWAYS_KERNELS"  # for tests and benchmarks of the kernels themselves

_PACKAGE = Path(__file__).parents[1]
_expected_bytes: list[int] = []  # of each scan that is running


@contextmanager
def expecting(num_bytes: int | None) -> Iterator[None]:
    """Tell every choice that this much input is on its way."""
    _expected_bytes.append(num_bytes or 0)
    try:
        yield
    finally:
        _expected_bytes.remove(num_bytes or 0)


@dataclass
class TwinChoice:
    """The times are rough ones for an ordinary core. They decide only which way is quicker."""

    kernel_file: str  # in the package, and the last of its group to be compiled
    twin_speed: float  # in work a second
    load_seconds: float
    compile_seconds: float
    is_of_bytes: bool = True  # whether its work is bytes of input, or else items of its own
    _twin_work: int = 0
    _is_chosen: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def wants_kernel(self, work: int) -> bool:
        """For work of this size. If the answer is no, it counts as done by the twin."""
        if self._is_chosen or os.environ.get(ALWAYS_KERNELS):
            return True
        with self._lock:
            self._twin_work += work
            expected = _expected_bytes if self.is_of_bytes else []
            twin_seconds = max([self._twin_work, *expected]) / self.twin_speed
            if twin_seconds > self.load_seconds:
                self._is_chosen = twin_seconds > self.compile_seconds or self.is_compiled()
        return self._is_chosen

    def is_compiled(self) -> bool:
        """It looks where numba keeps its cache, without the time that importing numba takes."""
        source = _PACKAGE / self.kernel_file
        indices = f"{source.stem}.*.nbi"
        if named := os.environ.get("NUMBA_CACHE_DIR"):
            found = [*Path(named).glob(f"{source.parent.name}_*/{indices}")]
        else:
            found = [*source.parent.glob(f"__pycache__/{indices}")]
            found += user_cache_root().glob(f"numba/{source.parent.name}_*/{indices}")
        return any(file.stat().st_mtime >= source.stat().st_mtime for file in found)
