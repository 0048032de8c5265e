"""The peers that are no dependency of ours. They stay out of the environment in which our own code is timed."""

import subprocess
import sys
from functools import cache

from measuring import RESULTS

# awkward comes with gigatoken. It registers a numba extension, which would slow the start of every job.
LIBRARIES = [
    "gigatoken==0.10.0",
    "awkward==2.15.1",
    "awkward-cpp==59",
    "importlib-metadata==8.7.0",  # which awkward imports before Python 3.12
    "zipp==3.23.0",
    "llama-models==0.3.0",  # for the vocabularies of Llama 3 and Llama 4
]
# datatrove needs an older xxhash than we do.
APART = ["gaoya==0.2.2", "datatrove==0.10.1", "xxhash<4", "orjson", "regex", "spacy", "tokenizers"]
# For its WARC reader and its extractor. python-magic needs the system's libmagic.
APART += ["faust-cchardet", "lxml_html_clean", "python-magic", "trafilatura", "warcio"]


@cache
def libraries_folder():
    """A folder to put on the module path."""
    folder = RESULTS / "peers"
    if not (folder / "ready").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade"]
        subprocess.run([*install, "--target", folder, *LIBRARIES], check=True)
        (folder / "ready").touch()
    return folder


@cache
def python_apart():
    """An interpreter that has gaoya and datatrove."""
    folder = RESULTS / "peers-apart"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *APART], check=True)
        (folder / "ready").touch()
    return python
