"""Whole commands, against the last release.

Usage: python scripts/benchmarks/benchmark_release.py [commands|small_files]
"""

import subprocess
from functools import partial

from inputs import GPT2, SMOL, distinct_chats, tokenizer_folder
from measuring import DATA, race, read_rows, run_named, show, write_rows
from processes import LAST_RELEASE, WORK, released_code, run_ours

ROUNDS = 5
TARGET = DATA / "mixed" / "targets" / "legal.jsonl.zst"
COMMANDS = {
    "clean": f"clean text.jsonl --like {TARGET} --strip-boilerplate",
    "dedup": "dedup text.jsonl",
    "select": f"select text.jsonl --target {TARGET} --count 1500 --preset reference",
    "select, from gzip": f"select text.jsonl.gz --target {TARGET} --count 1500",
    "train-tokenizer": "train-tokenizer text.jsonl --vocab-size 32768 --pattern gpt2",
    "tokenize": "tokenize text.jsonl --tokenizer {gpt2}",
    "pack, documents": "pack text.jsonl --tokenizer {gpt2} --max-length 1024",
    "pack, chats": "pack chats.jsonl --tokenizer {smol} --max-length 4096 --on-error skip",
}


def median_seconds(contenders):
    race(contenders, 1)  # this compiles the kernels
    return race(contenders, ROUNDS)


def commands():
    write_rows(WORK / "text.jsonl", read_rows("mixed/corpus.jsonl.zst"))
    write_rows(WORK / "chats.jsonl", distinct_chats(30_000))
    subprocess.run(["gzip", "-1", "--keep", "text.jsonl"], cwd=WORK, check=True)
    release = released_code(LAST_RELEASE)

    for name, line in COMMANDS.items():
        command = line.format(gpt2=tokenizer_folder(GPT2), smol=tokenizer_folder(SMOL))
        times = median_seconds({"now": partial(run_ours, command), "then": partial(run_ours, command, release)})
        figure = f"{times['now']:.2f} s against {times['then']:.2f}: {times['now'] / times['then']:.2f}× the time"
        show(f"`{name}`, against the last release", figure)


def small_files():
    rows = read_rows("mixed/corpus.jsonl.zst")[:20_000]
    write_rows(WORK / "whole.jsonl", rows)
    (WORK / "documents").mkdir()
    for number, row in enumerate(rows):
        write_rows(WORK / "documents" / f"{number:05}.jsonl", [row])

    select = f"select {{}} --target {TARGET} --count 1500"
    times = median_seconds(
        {source: partial(run_ours, select.format(source)) for source in ("whole.jsonl", "documents")}
    )
    left = sum(file.stat().st_size for file in (WORK / "run" / ".hf-dataprep-work").rglob("*") if file.is_file())
    ratio = times["documents"] / times["whole.jsonl"]
    show(
        "`select` on 20,000 one-document files, against one file",
        f"{times['documents']:.2f} s against {times['whole.jsonl']:.2f}: {ratio:.1f}×; {left / 1e6:.0f} MB kept",
    )


if __name__ == "__main__":
    run_named(commands, small_files)
