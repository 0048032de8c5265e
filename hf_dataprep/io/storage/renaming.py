"""Renaming a file or a folder, which Windows refuses for as long as anything has it, or a file in it, open."""

import gc
import os
import sys
import time

_WAITS = (0.0, 0.05, 0.2, 0.5, 1.0, 3.0)  # seconds


def rename(origin: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """A file at `destination` is replaced."""
    waits = _WAITS if sys.platform == "win32" else ()
    for wait in waits:
        try:
            os.replace(origin, destination)
            return
        except PermissionError:
            gc.collect()  # a model that was loaded only to check it may still map its weights
            time.sleep(wait)  # a virus scanner opens each new file for a moment
    os.replace(origin, destination)
