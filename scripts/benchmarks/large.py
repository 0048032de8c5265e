"""The large corpus on which whole commands are timed, and how they are timed.

It is the mixed English corpus, and copies of it with the letters swapped, since text that repeats would flatter a
cache. BENCHMARK_ROUNDS=3 gives medians of three runs, in place of one run.
"""

import os
import shutil
import statistics
from functools import cache

from measuring import SHARE, enciphered_copies, read_rows, seconds, write_rows
from processes import RUN, WORK

ROUNDS = int(os.environ.get("BENCHMARK_ROUNDS", 1))
COPIES = 10
FEW_ROWS = 200


@cache
def rows():
    every_row = read_rows("mixed/corpus.jsonl.zst")
    return every_row[: round(SHARE * len(every_row))]


@cache
def corpus(copies=COPIES):
    return write_rows(WORK / f"corpus-{copies}.jsonl", enciphered_copies(rows(), copies))


@cache
def few_rows():
    """A job's time on these is its start-up."""
    return write_rows(WORK / "few.jsonl", rows()[:FEW_ROWS])


@cache
def legal():
    return write_rows(WORK / "legal.jsonl", read_rows("mixed/targets/legal.jsonl.zst"))


def size_of(file):
    return f"{os.path.getsize(file) / 1e6:.0f} MB"


def timed(run):
    """Without the time that removing the last run's output takes."""
    shutil.rmtree(RUN, ignore_errors=True)
    return seconds(run)


def median_seconds(run):
    return statistics.median(timed(run) for _ in range(ROUNDS))
