"""Whole commands, against the last release.

Usage: python scripts/benchmarks/benchmark_release.py [commands|small_files]
"""

import shutil
import subprocess
from functools import partial

from measuring import DATA, race, read_rows, run_named, show, write_rows
from processes import WORK, released_code, run_ours

ROUNDS = 3
TARGET = DATA / "mixed" / "targets" / "legal.jsonl.zst"
COMMANDS = {
    "select": f"select text.jsonl --target {TARGET} --count 1500",
    "select, from gzip": f"select text.jsonl.gz --target {TARGET} --count 1500",
    "train-tokenizer": "train-tokenizer text.jsonl",
    "extend-vocab": "extend-vocab mana --corpus text.jsonl --new-tokens 2000",
    "tokenize": "tokenize text.jsonl --tokenizer mana",
    "pack": "pack chats.jsonl --tokenizer mana --on-error skip",
    "meaning": "meaning",
}


def median_seconds(contenders):
    race(contenders, 1)  # this compiles the kernels
    return race(contenders, ROUNDS)


def commands():
    rows = read_rows("mixed/corpus.jsonl.zst")
    write_rows(WORK / "text.jsonl", rows)
    write_rows(WORK / "chats.jsonl", ({"prompt": row["text"][:200], "completion": row["text"][200:]} for row in rows))
    subprocess.run(["gzip", "-1", "--keep", "text.jsonl"], cwd=WORK, check=True)
    controls = " ".join(f"--special-token {token}" for token in ("<s>", "</s>", "[INST]", "[/INST]"))
    run_ours(f"train-tokenizer {TARGET} --vocab-size 8192 {controls}", released_code())
    shutil.move(WORK / "run" / "out", WORK / "mana")

    for name, command in COMMANDS.items():
        times = median_seconds({"now": partial(run_ours, command), "then": partial(run_ours, command, released_code())})
        figure = f"{times['now']:.2f} s against {times['then']:.2f}: {times['now'] / times['then']:.2f}× the time"
        show(f"`{name}`, against the first release", figure)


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
