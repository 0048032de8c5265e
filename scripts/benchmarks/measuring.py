"""What the benchmarks share: the data, clocks, a memory gauge and tables.

BENCHMARK_SHARE=0.01 shrinks the inputs of the timed measures, to check that a script works. Its rows are not kept.
"""

import compileall
import json
import os
import random
import string
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from hf_dataprep.core.kernels import ALWAYS_KERNELS

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / ".benchmarks"
SHARED = Path(os.environ.get("HF_DATAPREP_TEST_DATA", ROOT.parent / "shared"))
DATA = SHARED / "data"
SHARE = float(os.environ.get("BENCHMARK_SHARE", 1))


def read_rows(name):
    with pa.input_stream(str(DATA / name)) as stream:
        return [json.loads(line) for line in stream.read().splitlines()]


def read_texts(name):
    return [row["text"] for row in read_rows(name)]


def write_rows(path, rows):
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return str(path)


def enciphered_copies(rows, copies):
    """The rows, then copies with the letters swapped: as much text as wanted, with no word repeated across copies."""
    for copy in range(copies):
        letters = "".join(random.Random(copy).sample(string.ascii_lowercase, 26)) if copy else string.ascii_lowercase
        cipher = bytes.maketrans(string.ascii_letters.encode(), (letters + letters.upper()).encode())
        yield from (row | {"text": row["text"].encode().translate(cipher).decode()} for row in rows)


def megabytes(texts):
    return sum(len(text.encode()) for text in texts) / 1e6


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


_GAUGE = """
import json, re, time
def _memory(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
{setup}
open("/proc/self/clear_refs", "w").write("5")
_before, _start = _memory("VmRSS"), time.perf_counter()
{work}
print(json.dumps(dict(seconds=time.perf_counter() - _start, added=_memory("VmHWM") - _before)))
"""


def in_new_process(work, setup):
    """Seconds of `work`, and the resident MB that it added at its peak to what `setup` left. Linux only."""
    command = [sys.executable, "-c", _GAUGE.format(setup=setup, work=work)]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(run.stdout.splitlines()[-1])


_rows = []


def show(*cells):
    """A row of a table."""
    _rows.append(cells)
    print(f"| {' | '.join(cells)} |", flush=True)


def times(ratio):
    decimals = 0 if ratio >= 10 else 1 if ratio >= 2 else 2
    return f"**{ratio:.{decimals}f}×**"


def rows_file(script, measure):
    return RESULTS / script / f"{measure}.json"


def run_named(*benchmarks):
    """Run those named on the command line, or all, and keep their rows for benchmark.py."""
    by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"The measures are: {' '.join(by_name)}")
    compileall.compile_dir(ROOT / "hf_dataprep", quiet=1)  # as pip does: Python may be told to write no bytecode
    os.environ[ALWAYS_KERNELS] = "1"  # or a small warm-up would be left to the plain twins, and load no kernel
    for name in sys.argv[1:] or by_name:
        _rows.clear()
        by_name[name]()
        if SHARE == 1:
            file = rows_file(Path(sys.argv[0]).stem, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(_rows))
