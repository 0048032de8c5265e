"""When DSIR's kernels are worth their start-up, and compiling them on two cores."""

import subprocess
import sys
import threading

import numpy as np

from hf_dataprep.core.kernels import TwinChoice
from hf_dataprep.core.workers import Runner

_CHOICE = TwinChoice("selection/model/ngrams_kernel.py", twin_speed=1.5e6, load_seconds=0.5, compile_seconds=5)
_LOCK = threading.Lock()
_is_ready = threading.Event()


def wants_dsir_kernels(num_bytes: int) -> bool:
    if not _CHOICE.wants_kernel(num_bytes):
        return False
    if not _is_ready.is_set():
        with _LOCK:
            if not _is_ready.is_set() and not _CHOICE.is_compiled() and Runner.choose(None).threads > 1:
                _compile_side_by_side()
            _is_ready.set()
    return True


def _compile_side_by_side() -> None:
    """numba compiles one function at a time in a process. So another puts half of the kernels in the cache."""
    from hf_dataprep.selection.model.words import split_in_kernel

    code = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as choice; choice.compile_hashing()"
    command = [sys.executable, "-c", code, *map(str, sys.path)]
    # If it fails, or cannot write to the cache, those kernels are compiled here when they are first called.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        split_in_kernel(np.frombuffer(b"a b", np.uint8), np.array([0, 3]), "wordpunct")


def compile_hashing() -> None:
    from hf_dataprep.selection.model.features import Features
    from hf_dataprep.selection.model.settings import Settings
    from hf_dataprep.selection.model.words import split_in_python

    Features(split_in_python(["a b"], "wordpunct", is_for_kernels=True), Settings())
