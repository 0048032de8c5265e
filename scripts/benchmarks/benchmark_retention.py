"""How much good data `clean` keeps with no option. The target is 99.5% of each set, duplicates aside.

Usage: python scripts/benchmarks/benchmark_retention.py

The sets are the gold texts of web pages, each domain and language of the corpora, installed source code, and chats.
Each set's reasons are printed. What `web/lines` loses has U+FFFD in place of its accented letters.
"""

import os
import sys
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

from measuring import DATA, read_rows, run_named, show

import hf_dataprep as hd

TARGET = 0.995
GROUPED_BY = {"mixed/corpus": "domain", "persian/train": "genre", "multilingual/corpus": "lang"}
LIBRARIES = ["datasets", "jinja2", "pygments", "numba/tests"]


def as_rows(rows):
    return [{"text": row["text"]} for row in rows]


def sets():
    for name in ("html_zyte", "html_wcxb"):
        yield f"web/{name}, gold texts", as_rows(read_rows(f"web/{name}.jsonl.zst"))
    yield "web/quality, good", as_rows(row for row in read_rows("web/quality.jsonl.zst") if row["label"] == "good")
    pages = [zip(row["text"].split("\n"), row["line_labels"], strict=True) for row in read_rows("web/lines.jsonl.zst")]
    main_texts = ["\n".join(line for line, label in page if int(label)) for page in pages]
    yield "web/lines, main text", [{"text": text} for text in main_texts if text]

    for name, column in GROUPED_BY.items():
        groups = defaultdict(list)
        for row in read_rows(f"{name}.jsonl.zst"):
            groups[row[column]].append({"text": row["text"]})
        yield from ((f"{name.partition('/')[0]}: {group}", rows) for group, rows in sorted(groups.items()))

    for library in LIBRARIES:
        files = sorted((Path(sysconfig.get_path("purelib")) / library).rglob("*.py"))
        texts = [text for file in files if (text := file.read_text(encoding="utf-8")).strip()]
        yield f"{library}, as code", [{"text": text, "kind": "code"} for text in texts]
        yield f"{library}, as plain text", [{"text": text} for text in texts]

    for file in sorted(DATA.glob("chat/*/*.jsonl*")):
        yield f"chat/{file.name.partition('.')[0]}", file


def kept():
    shares = []
    for name, data in sets():
        report = hd.clean(data).report
        reasons = Counter(report["rows_left_out"])
        distinct = report["rows_in"] - reasons["exact duplicate"] - reasons["near duplicate"]
        shares.append(report["rows_out"] / distinct)
        print(f"{name}: {shares[-1]:.2%} of {distinct:,}, {dict(reasons)}", file=sys.stderr)
    figure = f"{sum(share >= TARGET for share in shares)} of {len(shares)}; the worst keeps {min(shares):.1%}"
    show(f"Sets of good prose, code or chats that keep {TARGET:.1%} of their distinct rows", figure)


if __name__ == "__main__":
    run_named(kept)
