"""The `hf-dataprep` command.

Start at `command.py`, the one command that runs every job. `parameters.py` gives it to click. `recipe.py` reads a
recipe, and `running.py` runs its steps through the same command.
"""

import atexit
import gc
import io
import os
import signal
import sys
from typing import NoReturn

from hf_dataprep.cli.parameters import app as app
from hf_dataprep.errors import DataprepError, printable

_OBJECTS_BETWEEN_COLLECTIONS = 300_000  # more than importing numba, NumPy and Arrow makes
_LARGEST_REUSED_BUFFER = 16 << 20
_EXIT_ON_SIGTERM = 143
_EXIT_ON_BUG = 70  # EX_SOFTWARE


def main() -> None:
    signal.signal(signal.SIGTERM, _unwind)
    # Imports and rows make millions of objects and few cycles, so at its usual pace the collector only costs time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or the last collection would walk them all once more
    # glibc hands freed memory back to the system, to be faulted in again, unless it has once freed a larger buffer.
    bytes(_LARGEST_REUSED_BUFFER)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core, and we use none
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not have every script
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # like our own bars, they are for terminals
    try:
        app(prog_name="hf-dataprep")
    except Exception as error:
        if os.environ.get("HF_DATAPREP_DEBUG"):
            raise
        _exit_with(error)


def _unwind(signal_number: int, frame: object) -> NoReturn:
    """Leave by an exception, so that no partial folder stays behind."""
    sys.exit(_EXIT_ON_SIGTERM)


def _exit_with(error: Exception) -> NoReturn:
    """Bad input, a failing disk and a lack of memory are the user's to mend. Anything else is our fault."""
    if isinstance(error, DataprepError | OSError | MemoryError):
        sys.exit(f"error: {printable(str(error)) or type(error).__name__}")
    print(
        f"internal error: {type(error).__name__}: {printable(str(error))}\n"
        "This is a bug in hf_dataprep. Please report it, with the traceback that HF_DATAPREP_DEBUG=1 shows.",
        file=sys.stderr,
    )
    sys.exit(_EXIT_ON_BUG)
