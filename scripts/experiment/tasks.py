"""The two adaptation tasks: a crawl with planted junk, a sample of the target, and text that no step sees."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tests.support.crawls import planted_crawl  # noqa: E402

DATA = Path(os.environ.get("HF_DATAPREP_TEST_DATA", ROOT.parent / "shared")) / "data"
RESULTS = ROOT / ".benchmarks" / "experiment"
TARGET_SIZES = {"small": 20, "large": 300}  # documents
JUNK_OF_EACH_KIND = 30
FOLDS = 2  # of the held-out text. A product that was changed after a look at one is measured on the other.


@dataclass
class Task:
    crawl: list[dict]  # `kind` is "good", or how the row was planted
    target: list[dict]
    held_out: list[dict]
    control: list[dict]
    measured_bytes: int  # about the same number of tokens in either task


def read(name):
    with pa.input_stream(str(DATA / f"{name}.jsonl.zst")) as stream:
        return [json.loads(line) for line in stream.read().splitlines()]


def texts(rows):
    return [row["text"] for row in rows]


def only_text(rows):
    return [{"text": row["text"]} for row in rows]


def crawl_of(others, wanted):
    crawl = planted_crawl(texts([*others, *wanted]), texts(wanted), JUNK_OF_EACH_KIND)
    wanted_texts = set(texts(wanted))
    return [row | {"is_wanted": row["kind"] == "good" and row["text"] in wanted_texts} for row in crawl]


def english_news(fold):
    return only_text(read("mixed/targets/news"))[fold::FOLDS]


def legal(fold):
    """US statutes. The target and the held-out text come from chapters that the crawl lacks."""
    corpus = read("mixed/corpus")[:8000]
    wanted = [row for row in corpus if row["domain"] == "legal"]
    others = [row for row in corpus if row["domain"] != "legal"]
    sample = only_text(read("mixed/targets/legal"))
    size = TARGET_SIZES["large"]
    return Task(crawl_of(others, wanted), sample[:size], sample[size:][fold::FOLDS], english_news(fold), 30_000)


def persian(fold):
    """Persian news, in a crawl that also has Persian poetry, English and six other languages."""

    def is_news(row):
        return row["id"].startswith("farsnews")

    train = read("persian/train")
    news = list(filter(is_news, train))
    size = TARGET_SIZES["large"]
    other_persian = [row for row in train if not is_news(row)][:3000]
    others = [*read("mixed/corpus")[:3000], *read("multilingual/corpus"), *other_persian]
    held_out = only_text(filter(is_news, read("persian/test")))[fold::FOLDS]
    return Task(crawl_of(others, news[size:]), only_text(news[:size]), held_out, english_news(fold), 14_000)


TASKS = {"legal": legal, "persian": persian}
