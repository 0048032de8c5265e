"""Running whole commands, ours and the peers', as a user would type them."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from pathlib import Path

from installing import libraries_folder
from measuring import ALWAYS_KERNELS, ROOT, compile_modules

FIRST_RELEASE = "ab7c58f"
LAST_RELEASE = "47ebd10"
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
RUN = WORK / "run"
PEER_SCRIPTS = Path(__file__).parent / "peers"


def run_anew(words, expected_status=0, **variables):
    """In a new process, with an empty `RUN` folder, so that no earlier output or checkpoint is reused."""
    shutil.rmtree(RUN, ignore_errors=True)
    RUN.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != ALWAYS_KERNELS} | variables
    process = subprocess.run(list(map(str, words)), cwd=WORK, env=environment, capture_output=True, text=True)
    if process.returncode != expected_status:
        sys.exit(f"{words} ended with status {process.returncode}:\n{process.stderr[-2000:]}")
    return process.stdout


def run_ours(command, code=ROOT, **options):
    words = [sys.executable, "-m", "hf_dataprep", *command.split(), "--out", RUN / "out"]
    return run_anew(words, PYTHONPATH=str(code), **options)


def run_peer(script, *arguments, python=sys.executable):
    libraries = {"PYTHONPATH": str(libraries_folder())} if "gigatoken" in script else {}
    return run_anew([python, PEER_SCRIPTS / f"{script}.py", *arguments, RUN], **libraries)


@cache
def released_code(commit):
    archive = subprocess.run(["git", "archive", commit, "hf_dataprep"], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(WORK / commit, filter="data")
    compile_modules(WORK / commit)
    return WORK / commit
