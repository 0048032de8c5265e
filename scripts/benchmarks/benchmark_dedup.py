"""Deduplication against gaoya and datatrove, and benchmark overlap.

Usage: python scripts/benchmarks/benchmark_dedup.py [NAME ...]
The names are accuracy, templates, speed, overlap, growth, copies, near_copies and one_template.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import unicodedata
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import regex
from installing import python_apart
from measuring import (
    DATA,
    enciphered_copies,
    in_new_process,
    megabytes,
    one_core,
    read_rows,
    read_texts,
    run_named,
    show,
    write_rows,
)

import hf_dataprep as hd

CORPUS = "mixed/corpus.jsonl.zst"
GSM8K = "benchmarks/gsm8k_test.jsonl.zst"
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)

# The planted edits are judged by words that this script finds, and not by those of the code under test.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = regex.compile(rf"[{_UNSPACED}]|[^\W_\u200c{_UNSPACED}]+")

# Compiles or loads every kernel, and imports what a first call would.
WARM_UP = """
import hf_dataprep as hd
hd.dedup([{"text": "a b c d e f " * 9 + end} for end in "xy"]).dataset
"""


GAOYA = """
import json, sys, time
from gaoya.minhash import MinHashStringIndex

start = time.process_time()
texts = [json.loads(line)["text"] for line in open(sys.argv[1], encoding="utf-8")]
index = MinHashStringIndex(32, 0.8, num_bands=14, band_size=8, analyzer="word", lowercase=True, ngram_range=(5, 5))
index.par_bulk_insert_docs(list(range(len(texts))), texts)
inserted = time.process_time()
kept = [row for row, matches in enumerate(index.par_bulk_query(texts)) if min(matches, default=row) == row]
print(inserted - start, time.process_time() - start)
"""

DATATROVE = """
import sys, time
from pathlib import Path
from datatrove.pipeline.dedup.minhash import (
    MinhashConfig, MinhashDedupBuckets, MinhashDedupCluster, MinhashDedupFilter, MinhashDedupSignature
)
from datatrove.pipeline.readers import JsonlReader

file = Path(sys.argv[1])
signatures, buckets, removed = (str(file.parent / name) for name in ("signatures", "buckets", "removed"))
read = lambda: JsonlReader(str(file.parent), glob_pattern=file.name).run()
config = MinhashConfig()
signing = MinhashDedupSignature(signatures, config=config)
signing.get_shingles("loads the word splitter before the clock starts")

start = time.process_time()
signing.run(read())
for bucket in range(config.num_buckets):
    MinhashDedupBuckets(signatures, buckets, config=config).run(None, bucket, config.num_buckets)
MinhashDedupCluster(buckets, removed, config=config).run(None)
kept = list(MinhashDedupFilter(removed).run(read()))
print(time.process_time() - start)
"""


def run_peer(code, file):
    """The CPU seconds that it prints."""
    python = python_apart()
    environment = os.environ | {"LOGURU_LEVEL": "ERROR"}
    run = subprocess.run([python, "-c", code, file], stdout=subprocess.PIPE, text=True, check=True, env=environment)
    return [float(word) for word in run.stdout.splitlines()[-1].split()]


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def shingles(text):
    words = WORD.findall(unicodedata.normalize("NFKC", text).lower())
    return {tuple(words[start : start + 5]) for start in range(len(words) - 4)}


def with_edits(text, other, rng):
    """Passages of one word to a few dozen are cut, replaced or put in, as characters and with no regard to words."""
    budget = rng.uniform(0.03, 0.3) * len(text)
    while budget > 0:
        size = min(rng.choice([3, 10, 40, 200]), int(budget) + 1)
        start = rng.choice([0, len(text), *rng.choices(range(len(text)), k=6)])
        borrowed = other[rng.randrange(len(other)) :][:size]
        cut, put = rng.choice([(size, ""), (size, borrowed), (0, borrowed)])
        text = text[:start] + put + text[start + cut :]
        budget -= size + 25
    return text


def accuracy():
    sources = {
        "English": CORPUS,
        "Persian": "persian/train.jsonl.zst",
        "six other languages": "multilingual/corpus.jsonl.zst",
    }
    for label, name in sources.items():
        rng = random.Random(0)
        long_enough = [{"text": text} for text in read_texts(name)[:4000] if len(shingles(text)) >= 40]
        originals = hd.dedup(long_enough, 0.3).dataset["text"][:]  # so that a copy can match only its own original
        copies = [with_edits(text, rng.choice(originals), rng) for text in originals]
        pairs = [(shingles(original), shingles(copy)) for original, copy in zip(originals, copies, strict=True)]
        similarities = np.array([len(first & second) / len(first | second) for first, second in pairs])
        kept = hd.dedup([{"text": text} for text in originals + copies]).indices
        is_flagged = ~np.isin(len(originals) + np.arange(len(copies)), kept)
        high = is_flagged[similarities >= 0.83]
        low = is_flagged[similarities < 0.76]
        figure = f"{high.mean():.2%} of {len(high):,}; {low.mean():.2%} of {len(low):,}"
        show(f"Planted edits in {label}: found from Jaccard 0.83; flagged below 0.76", figure)


def templates():
    """Rows that share a long stretch: first as their template, and then as the page that they are all copies of."""
    rng = random.Random(0)
    texts = [text.split() for text in read_texts(CORPUS)[:4000]]
    pages = [words[:300] for words in texts if len(words) >= 300][:100]
    others = [word for words in texts[-1000:] for word in words]

    def borrowed(least, most):
        start = rng.randrange(len(others) - most)
        return others[start : start + rng.randint(least, most)]

    def edited(page):
        start = rng.randrange(len(page))
        return page[:start] + borrowed(1, 3) + page[start + rng.randrange(3) :]

    def are_kept(rows):
        kept = hd.dedup([{"text": " ".join(words)} for words in rows]).indices
        return np.isin(np.arange(len(rows)), kept)

    for count in (4, 30):
        stay = are_kept([page + borrowed(3, 30) for page in pages for _ in range(count)]).mean()
        go = 1 - are_kept(pages + [edited(page) for page in pages for _ in range(count)])[len(pages) :].mean()
        show(f"{count} rows of each template kept; {count} edited copies of each page removed", f"{stay:.1%}; {go:.1%}")


def speed():
    """Each reads a JSON Lines file and ends with the rows to keep. The peers get a sample."""
    rows = read_rows(CORPUS)
    rng = random.Random(0)
    rows += [row | {"text": with_edits(row["text"], rows[0]["text"], rng)} for row in rng.sample(rows, len(rows) // 10)]
    rng.shuffle(rows)

    def sample(name, some):
        return write_rows(WORK / f"{name}.jsonl", some), megabytes(row["text"] for row in some)

    file, size = sample("all", rows)
    hd.dedup(sample("warm-up", rows[:4000])[0])
    with one_core():
        ours = size / min(cpu_seconds(lambda: hd.dedup(file).dataset) for _ in range(3))
        gaoya_file, gaoya_size = sample("gaoya", rows[:6000])
        inserting, whole = gaoya_size / np.min([run_peer(GAOYA, gaoya_file) for _ in range(3)], axis=0)
        datatrove_file, datatrove_size = sample("datatrove", rows[:400])
        datatrove = datatrove_size / run_peer(DATATROVE, datatrove_file)[0]

        before = os.times()
        command = [sys.executable, "-m", "hf_dataprep", "dedup", file, "--out", WORK / "out"]
        subprocess.run(command, check=True, capture_output=True)
        after = os.times()
    command_seconds = after.children_user + after.children_system - before.children_user - before.children_system

    figure = f"{ours:.0f} MB/s against {whole:.1f}: {ours / whole:.1f}× ({ours / inserting:.1f}× its indexing alone)"
    show("`dedup` per CPU second, against gaoya", figure)
    show("The same, against datatrove's MinHash", f"{datatrove:.2f} MB/s: {ours / datatrove:.0f}×")
    show(f"The whole command on those {size:.0f} MB, with imports, Parquet and card", f"{command_seconds:.1f} CPU s")


def overlap():
    texts = read_texts(CORPUS)
    questions = [" ".join(row["question"].split()) for row in read_rows(GSM8K)]
    plain_texts = [" ".join(text.split()) for text in texts]
    everything = "\n".join(plain_texts)
    present = [question for question in questions if question in everything]
    holders = {row for row, text in enumerate(plain_texts) if any(question in text for question in present)}
    removed = hd.clean(DATA / CORPUS, exclude=DATA / GSM8K).removed
    found = {removal["row"] for removal in removed if removal["match_in"] == "exclude"}
    figure = f"{len(found & holders)} of {len(holders)}, and {len(found - holders)} more"
    show("Rows that hold a GSM8K test question", figure)


def run_on(rows):
    """Seconds and memory of `dedup` in a new process, and how many rows it kept."""
    file = write_rows(WORK / "rows.jsonl", rows)
    count = WORK / "count"
    measured = in_new_process(f"open({str(count)!r}, 'w').write(str(len(hd.dedup({file!r}).indices)))", WARM_UP)
    return measured | {"kept": int(count.read_text())}


def show_growth(label, small, large):
    ratio = large["seconds"] / small["seconds"]
    show(label, f"{ratio:.1f}× the time ({large['seconds']:.1f} s), {large['added']:.0f} MB above the imports")


def growth():
    rows = read_rows(CORPUS)
    small = run_on(rows)
    large = run_on(enciphered_copies(rows, 10))
    show_growth("`dedup` on ten times the text", small, large)


def one_page(label, ending):
    page = " ".join(read_texts(CORPUS)[0].split()[:60])
    small, large = (run_on({"text": page + ending(row)} for row in range(count)) for count in (100_000, 1_000_000))
    show_growth(f"A million {label} of one page against 100,000 (kept: {large['kept']:,})", small, large)


def copies():
    one_page("copies", lambda row: "")


def near_copies():
    one_page("near-copies", lambda row: f" Visitor {row}")


def one_template():
    as_letters = str.maketrans("0123456789", "abcdefghij")
    one_page("questions after the words", lambda row: f" Who is {str(row).translate(as_letters)}?")


if __name__ == "__main__":
    run_named(accuracy, templates, speed, overlap, growth, copies, near_copies, one_template)
