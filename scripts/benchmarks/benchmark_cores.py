"""How whole commands use their cores and the memory. Linux only. See large.py for its settings.

Usage: python scripts/benchmarks/benchmark_cores.py

The driver is the thread that runs the job, and the workers are all other threads and processes. Each has its own
clock of CPU time. Start-up is the same command on a few rows, and is taken off both clocks. Then, with two workers:

    serial share = driver / (driver + workers)

That does not see the GIL, the disk, the memory's bandwidth, or the one thread that decompresses a file.
"""

import json
import statistics
import sys
from typing import NamedTuple

from inputs import GPT2, tokenizer_folder
from large import ROUNDS, corpus, few_rows, legal, timed
from measuring import ALWAYS_KERNELS, ROOT, run_named, show
from processes import RUN, run_anew

JOBS = ("clean", "dedup", "select", "tokenize", "pack", "train-tokenizer")

_CLOCKED_COMMAND = """
import atexit, os, re, time

@atexit.register
def show_usage():
    driver = time.thread_time()
    children = os.times().children_user + os.times().children_system
    peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
    print([driver, time.process_time() + children - driver, peak])

from hf_dataprep.cli import main
main()
"""


class Usage(NamedTuple):
    seconds: float
    driver: float  # CPU seconds, as `workers` is
    workers: float
    peak: float  # resident MB


def flags_of(job):
    if job == "select":
        return f"--target {legal()} --fraction 0.05"
    if job == "tokenize":
        return f"--tokenizer {tokenizer_folder(GPT2)}"
    if job == "pack":
        return f"--tokenizer {tokenizer_folder(GPT2)} --max-length 1024"
    return "--vocab-size 32768 --pattern gpt2" if job == "train-tokenizer" else ""


def run_once(job, file, workers):
    words = [sys.executable, "-c", _CLOCKED_COMMAND, job, file, *flags_of(job).split()]
    words += ["--workers", workers, "--out", RUN / "out"]
    variables = {"PYTHONPATH": str(ROOT), ALWAYS_KERNELS: "1"}  # so that a few rows also load the kernels
    printed = []
    elapsed = timed(lambda: printed.append(run_anew(words, **variables)))
    return Usage(elapsed, *json.loads(printed[0].splitlines()[-1]))


def usage(job, file, workers=2):
    runs = [run_once(job, file, workers) for _ in range(ROUNDS)]
    return Usage(*map(statistics.median, zip(*runs, strict=True)))


def scaling():
    """Job | Start-up | One worker | Two | Serial share | Peak memory | The same on a tenth of the corpus"""
    for job in JOBS:
        run_once(job, corpus(1), 2)  # compiles the kernels, and sees the tokenizer for the first time
        start_up = usage(job, few_rows())
        tenth = usage(job, corpus(1))
        one = usage(job, corpus(), 1)
        two = usage(job, corpus())
        driver = max(two.driver - start_up.driver, 0)
        workers = max(two.workers - start_up.workers, 0)
        show(
            f"`{job}`",
            *(f"{run.seconds:.1f}" for run in (start_up, one, two)),
            f"{driver / (driver + workers):.0%}",
            *(f"{run.peak:.0f}" for run in (two, tenth)),
        )


if __name__ == "__main__":
    run_named(scaling)
