"""Running whole commands, ours and the peers', as a user would type them."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from installing import libraries_folder
from measuring import ALWAYS_KERNELS, ROOT

SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
RUN = WORK / "run"
PEER_SCRIPTS = Path(__file__).parent / "peers"


def run_anew(words, **variables):
    """In a new process, with an empty `RUN` folder, so that no earlier output or checkpoint is reused."""
    shutil.rmtree(RUN, ignore_errors=True)
    RUN.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != ALWAYS_KERNELS} | variables
    process = subprocess.run(list(map(str, words)), cwd=WORK, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{words} ended with status {process.returncode}:\n{process.stderr[-2000:]}")
    return process.stdout


def run_ours(command, **variables):
    words = [sys.executable, "-m", "hf_dataprep", *command.split(), "--out", RUN / "out"]
    return run_anew(words, PYTHONPATH=str(ROOT), **variables)


def run_peer(script, *arguments, python=sys.executable):
    libraries = {"PYTHONPATH": str(libraries_folder())} if "gigatoken" in script else {}
    return run_anew([python, PEER_SCRIPTS / f"{script}.py", *arguments, RUN], **libraries)
