"""How whole commands use their cores, and what that predicts for more. Linux only. See large.py for its settings.

Usage: python scripts/benchmarks/benchmark_cores.py [serial_shares|compressed|memory]

The driver is the thread that runs the job, and the workers are all other threads and processes. Each has its own
clock of CPU time. Start-up is the same command on a few rows, and is taken off both clocks. Then, with two workers:

    serial share = driver / (driver + workers)
    predicted time on N cores = start-up + driver + workers / N

A prediction does not see the GIL, the disk or the memory's bandwidth, so expect a real run to take longer.
"""

import json
import shutil
import statistics
import sys
from functools import cache
from typing import NamedTuple

from inputs import GPT2, tokenizer_folder
from large import ROUNDS, corpus, few_rows, legal, size_of, timed
from measuring import ALWAYS_KERNELS, ROOT, run_named, seconds, show
from processes import RUN, run_anew
from xopen import xopen

from hf_dataprep.core.workers import NoProgress
from hf_dataprep.io.resolve import resolve

PREDICTED_CORES = (16, 64)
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


@cache
def warm_up(job):
    """The kernels are compiled, and the tokenizer is seen for the first time."""
    run_once(job, corpus(1), 2)


@cache
def usage(job, file, workers=2):
    warm_up(job)
    runs = [run_once(job, file, workers) for _ in range(ROUNDS)]
    return Usage(*map(statistics.median, zip(*runs, strict=True)))


def serial_shares():
    """Job | One worker | Two | Speed-up | Start-up | Driver | Workers | Serial share | Predicted on 16 | On 64"""
    for job in JOBS:
        start_up = usage(job, few_rows())
        one = usage(job, corpus(), 1)
        two = usage(job, corpus())
        driver = max(two.driver - start_up.driver, 0)
        workers = max(two.workers - start_up.workers, 0)
        predictions = [start_up.seconds + driver + workers / cores for cores in PREDICTED_CORES]
        show(
            f"`{job}`, {size_of(corpus())}",
            f"{one.seconds:.1f} s",
            f"{two.seconds:.1f} s",
            f"**{one.seconds / two.seconds:.2f}×**",
            f"{start_up.seconds:.1f} s",
            f"{driver:.2f} s",
            f"{workers:.1f} s",
            f"**{driver / (driver + workers):.1%}**",
            *(f"{time:.1f} s ({one.seconds / time:.1f}×), predicted" for time in predictions),
        )


def compress(extension):
    path = f"{corpus()}.{extension}"
    with open(corpus(), "rb") as plain, xopen(path, "wb", threads=0) as packed:
        shutil.copyfileobj(plain, packed)
    return path


def reading_seconds(file):
    """To decompress it and cut it into blocks, which one thread does however many workers there are."""
    return seconds(lambda: sum(1 for _ in resolve(file)[0].read(None, NoProgress())))


def compressed():
    """Job | From a plain file | From one .gz file | Workers that one .gz file can feed, predicted"""
    file = compress("gz")
    reading = reading_seconds(file)
    for job in JOBS:
        plain = usage(job, corpus())
        fed = (plain.workers - usage(job, few_rows()).workers) / reading
        show(f"`{job}`", f"{plain.seconds:.1f} s", f"{usage(job, file).seconds:.1f} s", f"{fed:.0f}, predicted")
    show("Reading alone, on one thread", f"{reading_seconds(corpus()):.1f} s", f"{reading:.1f} s", "")


def memory():
    """Job | Peak at 1× | Peak at 10×"""
    for job in JOBS:
        show(f"`{job}`", *(f"{usage(job, file).peak:.0f} MB" for file in (corpus(1), corpus())))


if __name__ == "__main__":
    run_named(serial_shares, compressed, memory)
