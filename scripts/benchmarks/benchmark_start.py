"""How long small jobs take, where starting is most of the wait.

Usage: python scripts/benchmarks/benchmark_start.py [small_jobs|first_run]
"""

import sys
import tempfile
from functools import cache, partial

from inputs import SMOL, distinct_chats, tekken_file, tokenizer_folder
from measuring import ROOT, race, read_rows, run_named, seconds, show, write_rows
from processes import FIRST_RELEASE, WORK, released_code, run_anew, run_ours

ROUNDS = 5
ROWS = 200
CHATS = 826


@cache
def small_commands():
    few = write_rows(WORK / "few.jsonl", read_rows("mixed/corpus.jsonl.zst")[:ROWS])
    target = write_rows(WORK / "target.jsonl", read_rows("mixed/targets/legal.jsonl.zst")[:50])
    chats = write_rows(WORK / "chats.jsonl", distinct_chats(CHATS))
    return {
        f"`select`, {ROWS} rows": f"select {few} --target {target} --count 20",
        f"`tokenize`, {ROWS} rows with SmolLM2": f"tokenize {few} --tokenizer {tokenizer_folder(SMOL)}",
        f"`pack`, {CHATS} chats with SmolLM2": f"pack {chats} --tokenizer {tokenizer_folder(SMOL)} --on-error skip",
        f"`pack`, {CHATS} chats with tekken": f"pack {chats} --tokenizer {tekken_file()} --on-error skip",
    }


def small_jobs():
    bad = write_rows(WORK / "bad.jsonl", [{"messages": [{"role": "wizard", "content": "Hello"}]}])
    refusal = partial(run_ours, f"pack {bad} --tokenizer {tokenizer_folder(SMOL)}", expected_status=1)
    jobs = {name: partial(run_ours, command) for name, command in small_commands().items()}
    jobs["`pack` refuses a bad first row"] = refusal

    race(jobs, 1)
    medians = race(jobs | {"unit": partial(run_anew, [sys.executable, "-c", "import datasets"])}, ROUNDS)
    for name in jobs:
        show(name, f"{medians[name]:.2f} s", f"{medians[name] / medians['unit']:.1f}")


def seconds_with_empty_caches(command, code):
    caches = {name: tempfile.mkdtemp(dir=WORK) for name in ("NUMBA_CACHE_DIR", "HF_DATAPREP_CACHE")}
    return seconds(partial(run_ours, command, code, **caches))


def first_run():
    for name, command in small_commands().items():
        now, then = (seconds_with_empty_caches(command, code) for code in (ROOT, released_code(FIRST_RELEASE)))
        show(name, f"{now:.1f} s", f"{then:.1f} s")


if __name__ == "__main__":
    run_named(small_jobs, first_run)
