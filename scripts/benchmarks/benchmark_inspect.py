"""`inspect` on a large corpus that is sorted by domain: its time against a full scan, and its estimates' errors.

Usage: python scripts/benchmarks/benchmark_inspect.py   (COPIES=16 gives 1 GB of text that does not repeat)
"""

import os
import sys
from collections import Counter
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
from measuring import enciphered_copies, race, read_rows, run_named, show, times, write_rows
from processes import WORK, run_anew
from xopen import xopen

import hf_dataprep as hd

COPIES = int(os.environ.get("COPIES", 16))
SEEDS = 3
SHARDS = 8

# The quickest way to the rows, the bytes and the sources alone.
FULL_SCAN = """
import sys, pathlib, pyarrow.compute as pc, pyarrow.json, pyarrow.parquet as pq
path = pathlib.Path(sys.argv[1])
rows = size = 0
for file in path.iterdir() if path.is_dir() else [path]:
    for batch in pq.ParquetFile(file).iter_batches() if file.suffix == ".parquet" else pyarrow.json.open_json(file):
        rows += len(batch)
        size += pc.sum(pc.binary_length(batch["text"])).as_py() or 0
        pc.value_counts(batch["source"])
"""


def write_forms(rows):
    write_rows(WORK / "corpus.jsonl", rows)
    pq.write_table(pa.Table.from_pylist(rows), WORK / "corpus.parquet", row_group_size=1000)
    (WORK / "shards").mkdir()
    with open(WORK / "corpus.jsonl", "rb") as lines:
        for number in range(SHARDS):
            with xopen(WORK / "shards" / f"{number}.jsonl.gz", "wb", compresslevel=1) as shard:
                shard.writelines(islice(lines, -(-len(rows) // SHARDS)))
    return ["corpus.jsonl", "corpus.parquet", "shards"]


def sampling():
    mixed = [{"text": row["text"], "source": row["domain"]} for row in read_rows("mixed/corpus.jsonl.zst")]
    rows = sorted(enciphered_copies(mixed, COPIES), key=lambda row: row["source"])
    text_bytes = sum(len(row["text"].encode()) for row in rows)
    sources = Counter(row["source"] for row in rows)

    show(f"{text_bytes / 1e6:,.0f} MB", "Seconds", "Against a full scan", "Rows", "Bytes", "A source's share")
    for name in write_forms(rows):
        path = WORK / name
        reports = [hd.inspect(path, seed=seed).report for seed in range(SEEDS)]
        errors = [
            max(abs(report["rows"] / len(rows) - 1) for report in reports),
            max(abs(report["text_bytes"] / text_bytes - 1) for report in reports),
            max(
                abs(report["sources"].get(source, 0) / report["rows"] - count / len(rows))
                for report in reports
                for source, count in sources.items()
            ),
        ]
        contenders = {
            "ours": lambda path=path: run_anew([sys.executable, "-m", "hf_dataprep", "inspect", path]),
            "scan": lambda path=path: run_anew([sys.executable, "-c", FULL_SCAN, path]),
        }
        seconds = race(contenders, int(os.environ.get("ROUNDS", 3)))
        speed = times(seconds["scan"] / seconds["ours"])
        show(name, f"{seconds['ours']:.1f}", speed, *(f"off by {error:.1%} at most" for error in errors))


if __name__ == "__main__":
    run_named(sampling)
