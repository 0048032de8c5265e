"""The main text of web pages against trafilatura's: the mean F1 of word 4-grams, and CPU time.

The rules were tuned on one half of each set, so the held-out half is the one to quote.

Usage: python scripts/benchmarks/benchmark_html.py [accuracy] [speed]
"""

import hashlib
import re
import statistics
import time
from collections import Counter, defaultdict
from functools import partial

import trafilatura
from measuring import read_rows, run_named, show, times

from hf_dataprep.io.extraction.html import main_text

SETS = ("html_zyte", "html_wcxb")


def read_pages(name):
    return read_rows(f"web/{name}.jsonl.zst")


def half_of(page):
    return "held out" if hashlib.sha256(str(page["id"]).encode()).digest()[0] % 2 else "tuning"


def four_grams(text):
    words = re.findall(r"\w+", text.lower())
    return Counter(tuple(words[start : start + 4]) for start in range(max(1, len(words) - 3)))


def f1(text, expected):
    found, wanted = four_grams(text), four_grams(expected)
    return 2 * (found & wanted).total() / (found.total() + wanted.total())


def accuracy():
    extractors = {
        "ours": main_text,
        "trafilatura": trafilatura.extract,
        "trafilatura, no comments": partial(trafilatura.extract, include_comments=False),
    }
    show("Set", "Half", "Kind of page", "Pages", *extractors)
    for name in SETS:
        groups = defaultdict(list)
        for page in read_pages(name):
            scores = [f1(extract(page["html"]) or "", page["text"]) for extract in extractors.values()]
            groups[half_of(page), "all"].append(scores)
            if name == "html_wcxb":
                groups[half_of(page), page["page_type"]].append(scores)
        for (half, kind), rows in sorted(groups.items()):
            means = [f"{statistics.mean(column):.3f}" for column in zip(*rows, strict=True)]
            show(name, half, kind, str(len(rows)), *means)


def cpu_seconds(extract, html):
    start = time.process_time()
    extract(html)
    return time.process_time() - start


def speed():
    """The two take turns on each page, so that a busy moment does not fall on one alone."""
    as_in_datatrove = partial(trafilatura.extract, favor_precision=True, include_comments=False)
    show("Set", "Ours, CPU ms a page", "trafilatura, as datatrove calls it", "Speed")
    for name in SETS:
        pages = [page["html"] for page in read_pages(name)]
        pairs = [(cpu_seconds(main_text, html.encode()), cpu_seconds(as_in_datatrove, html)) for html in pages]
        ours, theirs = (1000 * statistics.mean(column) for column in zip(*pairs, strict=True))
        show(name, f"{ours:.1f}", f"{theirs:.1f}", times(theirs / ours))


if __name__ == "__main__":
    run_named(accuracy, speed)
