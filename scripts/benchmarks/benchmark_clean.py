"""Cleaning: what it keeps and removes, and its speed against datatrove.

Usage: python scripts/benchmarks/benchmark_clean.py [picks|unseen_picks|menus|speed|growth|footers]
"""

import os
import random
import sys
from collections import Counter
from functools import partial

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
from benchmark_dedup import CORPUS, DATATROVE, GSM8K, WORK, cpu_seconds, run_peer, show_growth
from measuring import (
    DATA,
    ROOT,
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

sys.path.append(str(ROOT))
from tests.support.crawls import inside_menus, planted_crawl

HEALTH = str(DATA / "mixed/targets/health.jsonl.zst")
WITH_EVERYTHING = {"like": HEALTH, "exclude": str(DATA / GSM8K), "strip_boilerplate": True}

# FineWeb's filters, but for those that download a model or a list. Each sees only what the one before it passed.
DATATROVE_FILTERS = """
import sys, time
from pathlib import Path
from datatrove.pipeline.filters import (
    C4QualityFilter, FineWebQualityFilter, GopherQualityFilter, GopherRepetitionFilter
)
from datatrove.pipeline.readers import JsonlReader

file = Path(sys.argv[1])

def run(limit):
    documents = JsonlReader(str(file.parent), glob_pattern=file.name, limit=limit).run()
    c4 = C4QualityFilter(filter_no_terminal_punct=False)
    for step in [GopherRepetitionFilter(), GopherQualityFilter(), c4, FineWebQualityFilter()]:
        documents = step.run(documents)
    return list(documents)

run(5)  # loads the word splitter before the clock starts
start = time.process_time()
run(-1)
print(time.process_time() - start)
"""


def as_rows(texts):
    return [{"text": text} for text in texts]


def show_picks(label, good, domain, target):
    """Each kind of junk is a twentieth as many rows as the domain has, and half as many rows as that are picked."""
    crawl = planted_crawl(good, domain, each=len(domain) // 20)
    cleaned = hd.clean(crawl, like=target)
    before, after = (hd.select(rows, target, len(domain) // 2).dataset["kind"][:] for rows in (crawl, cleaned))
    junk = Counter(kind for kind in after if kind != "good")
    kept = {crawl[row]["text"] for row in cleaned.indices if crawl[row]["kind"] == "good"}
    figure = (
        f"{junk.total() / len(after):.1%} (uncleaned: {np.mean([kind != 'good' for kind in before]):.0%}); "
        f"{np.mean([text in kept for text in domain]):.1%} of the domain, {len(kept) / len(good):.1%} of all"
    )
    show(f"`clean --like`, then `select`, {label}: junk picked; good rows kept", figure)
    print(f"  junk picked: {dict(junk)}", file=sys.stderr)


def english_picks(domains):
    rows = read_rows(CORPUS)[:8000]
    for domain in domains:
        texts = [row["text"] for row in rows if row["domain"] == domain]
        show_picks(domain, [row["text"] for row in rows], texts, DATA / f"mixed/targets/{domain}.jsonl.zst")


def picks():
    """The rules were adjusted on these."""
    english_picks(["health", "legal", "news"])
    persian = read_texts("persian/train.jsonl.zst")[:5000]
    show_picks("Persian", persian, persian, DATA / "persian/test.jsonl.zst")


def unseen_picks():
    english_picks(["fiction", "maths", "speeches", "wikipedia"])
    rows = read_rows("multilingual/corpus.jsonl.zst")
    for language, name in [("ru", "Russian"), ("hi", "Hindi"), ("ar", "Arabic")]:
        texts = [row["text"] for row in rows if row["lang"] == language]
        show_picks(name, texts[140:], texts[140:], as_rows(texts[:140]))


def menus():
    pages = read_texts("web/pages.jsonl.zst")
    cases = [("health", 20), ("legal", 20), ("speeches", 20), ("fiction", 20), ("health", 50)]
    for domain, paragraph_words in cases:
        rows = [row | {"is_wrapped": False} for row in read_rows(CORPUS)[:6000]]
        ours = [row for row in rows if row["domain"] == domain]
        for row, page in zip(ours[::2], pages, strict=False):
            row.update(text=inside_menus(row["text"], page, paragraph_words), is_wrapped=True)
        totals = Counter(row["is_wrapped"] for row in ours)
        target = DATA / f"mixed/targets/{domain}.jsonl.zst"
        figures = []
        for data in (hd.clean(rows, like=target, strip_boilerplate=True), rows):
            picked = hd.select(data, target, len(ours) * 3 // 4).dataset
            counts = Counter(row["is_wrapped"] for row in picked if row["domain"] == domain)
            figures.append(f"{counts[True] / totals[True]:.0%} against {counts[False] / totals[False]:.0%}")
        label = f"Pages picked inside real menus (lines under {paragraph_words} words), against bare ones: {domain}"
        show(label, f"{figures[0]} (uncleaned: {figures[1]})")


def speed():
    rows = read_rows(CORPUS)
    file = write_rows(WORK / "all.jsonl", rows)
    sample = write_rows(WORK / "sample.jsonl", rows[:200])
    hd.clean(rows[:2000], **WITH_EVERYTHING)
    contenders = {
        "no option": {},
        "`drop_worst`": {"drop_worst": 0.1},
        "`like` and `exclude`": {**WITH_EVERYTHING, "strip_boilerplate": False},
        "`strip_boilerplate` too": WITH_EVERYTHING,
        "`languages` too": {**WITH_EVERYTHING, "languages": "en"},
    }
    with one_core():
        peer_seconds = run_peer(DATATROVE_FILTERS, sample)[0] + run_peer(DATATROVE, sample)[0]
        peer = megabytes(row["text"] for row in rows[:200]) / peer_seconds
        for label, options in contenders.items():
            seconds = min(cpu_seconds(partial(hd.clean, file, **options)) for _ in range(2))
            ours = megabytes(row["text"] for row in rows) / seconds
            figure = f"{ours:.0f} MB/s against {peer:.3f}: {ours / peer:.0f}×"
            show(f"`clean` per CPU second with {label}, against datatrove's filters and MinHash", figure)


def run_on(rows, options):
    file = write_rows(WORK / "rows.jsonl", rows)
    warm_up = f"import hf_dataprep as hd; hd.clean({HEALTH!r}, **{WITH_EVERYTHING!r})"
    return in_new_process(f"hd.clean({file!r}, **{options!r})", warm_up)


def growth():
    """With no `like`, which would remove the enciphered copies before they are compared and stored."""
    rows = read_rows(CORPUS)
    options = {**WITH_EVERYTHING, "like": None}
    small, large = (run_on(enciphered_copies(rows, copies), options) for copies in (1, 10))
    show_growth("`clean` on ten times the text", small, large)


def footers():
    words = sorted({word for text in read_texts(CORPUS)[:500] for word in text.split() if word.isalpha()})
    footer = "We use cookies to improve this site. By going on, you agree to that."
    rng = random.Random(0)

    def pages(count):
        return ({"text": f"{' '.join(rng.choices(words, k=20))}.\n{footer}"} for _ in range(count))

    small, large = (run_on(pages(count), {"strip_boilerplate": True}) for count in (100_000, 1_000_000))
    show_growth("A million pages with one footer against 100,000", small, large)


if __name__ == "__main__":
    run_named(picks, unseen_picks, menus, speed, growth, footers)
