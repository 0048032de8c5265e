"""How much good data `clean` keeps with no option. The target is 99.5% of each set, duplicates aside.

Usage: python scripts/benchmarks/benchmark_retention.py [FILE]
FILE gets every removed text, with its reason and the text that it matches, so that they can be read.
"""

import os
import sys
import sysconfig
from collections import Counter, defaultdict
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

from measuring import DATA, read_rows, show, write_rows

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


def main(removed_file=None):
    show("Set", "Rows", "Kept, duplicates aside", "Removed")
    removed_texts = []
    for name, data in sets():
        result = hd.clean(data)
        rows = data if isinstance(data, list) else read_rows(data)
        reasons = Counter(result.report["rows_left_out"])
        distinct = len(rows) - reasons["exact duplicate"] - reasons["near duplicate"]
        share = len(result.indices) / distinct
        kept = f"{share:.2%}" if share >= TARGET else f"**{share:.2%}**"
        show(name, f"{len(rows):,}", kept, ", ".join(f"{count} {reason}" for reason, count in reasons.most_common()))
        for one in result.removed:
            matched = None if one["match"] is None else rows[one["match"]]
            removed_texts.append({"set": name, **one, "removed": rows[one["row"]], "matched": matched})
    if removed_file:
        write_rows(removed_file, removed_texts)


if __name__ == "__main__":
    main(*sys.argv[1:])
