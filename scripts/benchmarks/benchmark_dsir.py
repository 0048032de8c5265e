"""DSIR against `data-selection`.

Usage: python scripts/benchmarks/benchmark_dsir.py [agreement|scoring|quality|fit|warnings|memory]
"""

import os
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import pyarrow as pa
from data_selection import HashedNgramDSIR
from measuring import (
    DATA,
    enciphered_copies,
    in_new_process,
    megabytes,
    one_core,
    race,
    read_rows,
    read_texts,
    run_named,
    show,
    write_rows,
)
from nltk import WordPunctTokenizer

import hf_dataprep as hd

CORPUS = "mixed/corpus.jsonl.zst"
LEGAL = "mixed/targets/legal.jsonl.zst"
TUNED_ON = ("fiction", "health", "maths", "news", "wikipedia")
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)


def fitted_peer(raw, target, processes=2):
    peer = HashedNgramDSIR([raw], [target], tempfile.mkdtemp(dir=WORK), num_proc=processes)
    peer.tokenizer = WordPunctTokenizer().tokenize  # its shared one does not survive pickling once it has been used
    peer.fit_importance_estimator(num_tokens_to_fit="all")
    return peer


def peer_scores(peer, texts):
    return np.array([peer.importance_estimator(peer.featurizer(text)) for text in texts])


def agreement():
    multilingual = read_rows("multilingual/corpus.jsonl.zst")
    for name, raw, target in [
        ("English", read_rows(CORPUS)[:5000], read_rows(LEGAL)),
        ("Persian", read_rows("persian/train.jsonl.zst"), read_rows("persian/test.jsonl.zst")[:300]),
        ("multilingual", multilingual[200:], multilingual[:200]),
    ]:
        peer = fitted_peer(write_rows(WORK / "raw.jsonl", raw), write_rows(WORK / "target.jsonl", target))
        peer.compute_importance_weights()
        peer.resample(str(WORK / name), 200, top_k=True)
        theirs = {row["id"] for file in (WORK / name).glob("*.jsonl") for row in read_rows(file)}
        picked = hd.select(raw, target, 200, method="top", config="reference")
        error = np.abs(picked.model.score(raw) / peer_scores(peer, [row["text"] for row in raw]) - 1).max()
        figure = f"Within {error:.0e}; {len(theirs & set(picked.dataset['id']))} of the top 200"
        show(f"Weights against `data-selection`, {name}", figure)


def scoring():
    target = read_rows(LEGAL)
    path = write_rows(WORK / "target.jsonl", target)
    peer = fitted_peer(path, path, processes=1)
    model = hd.DSIRModel(hd.DSIRConfig.reference()).fit(target, target)
    corpora = {"English": CORPUS, "Persian": "persian/train.jsonl.zst", "multilingual": "multilingual/corpus.jsonl.zst"}
    for name, file in corpora.items():
        texts = read_texts(file)
        some = texts[:: max(1, round(megabytes(texts) / 3))]  # the peer keeps no cache, so a sample shows its speed
        with one_core():
            times = race({"ours": partial(model.score, texts), "peer": partial(peer_scores, peer, some)}, 5)
        ours = megabytes(texts) / times["ours"]
        theirs = megabytes(some) / times["peer"]
        figure = f"{ours:.0f} MB/s against {theirs:.2f}: **{ours / theirs:.0f}×**"
        show(f"Scoring on one core, {name}", figure)


def quality():
    rows = read_rows(CORPUS)
    domains = np.array([row["domain"] for row in rows])
    words = np.array([len(row["text"].split()) for row in rows])
    for config in ("default", "reference"):
        for size in (500, 20):
            shares = []
            lengths = []
            for domain, count in Counter(domains.tolist()).items():
                target = read_rows(f"mixed/targets/{domain}.jsonl.zst")[:size]
                picks = hd.select(DATA / CORPUS, target, count // 2, config=config).indices
                shares.append(np.mean(domains[picks] == domain))
                lengths.append(words[picks].mean() / words[domains == domain].mean())
            figure = f"{np.mean(shares):.1%}; {min(lengths):.2f} to {max(lengths):.2f} times the domain's length"
            show(f"Picks from the right domain, {config} settings, {size} target documents", figure)


def picked_with_no_amount(corpus, target):
    try:
        return hd.select(corpus, target).indices
    except hd.DataprepError as error:
        if "No row is more like the target" not in str(error):
            raise
        return np.zeros(0, np.int64)


def fit():
    """With no amount: on the whole corpus, with only 60 rows of the target's domain, and with none."""
    table = pa.Table.from_pylist(read_rows(CORPUS))
    domains = np.array(table["domain"].to_pylist())
    for domain in sorted(set(domains.tolist())):
        for size in (500, 20):
            target = read_rows(f"mixed/targets/{domain}.jsonl.zst")[:size]
            figures = []
            for most in (len(table), 60, 0):
                is_kept = (domains != domain) | (np.cumsum(domains == domain) <= most)
                is_right = domains[is_kept] == domain
                picks = picked_with_no_amount(table.filter(is_kept), target)
                if most and len(picks):
                    precision, recall = is_right[picks].mean(), is_right[picks].sum() / is_right.sum()
                    figures.append(f"of {is_right.sum():,}: precision {precision:.2f}, recall {recall:.2f}")
                else:
                    figures.append(f"of {is_right.sum():,}: {len(picks)} picks")
            show(f"{domain}{' (tuned on)' if domain in TUNED_ON else ''}, {size} target documents", "; ".join(figures))


def warnings():
    rows = read_rows(CORPUS)
    persian = read_rows("persian/test.jsonl.zst")
    for size in (500, 20):
        reports = [
            hd.select(DATA / CORPUS, read_rows(f"mixed/targets/{domain}.jsonl.zst")[:size], count).report
            for domain, domain_rows in Counter(row["domain"] for row in rows).items()
            for count in (100, domain_rows // 2)
        ]
        alarms = sum(bool(report["warnings"]) for report in reports)
        likeness = min(report["checks"]["likeness"][0] for report in reports)
        figure = f"{alarms} of {len(reports)}; likeness {likeness:.2f} or more"
        show(f"Warnings on clean domains, {size} target documents", figure)

        report = hd.select(DATA / CORPUS, persian[:size], 1000).report
        figure = f"{len(report['warnings'])}; likeness {report['checks']['likeness'][0]:.2f}"
        show(f"Warnings for {size} Persian target documents on English", figure)


def memory():
    rows = read_rows(CORPUS)
    peaks = {}
    for copies in (1, 10):
        raw = write_rows(WORK / "raw.jsonl", enciphered_copies(rows, copies))
        work = f"hd.select({raw!r}, {str(DATA / LEGAL)!r}, 1500).save({str(WORK / 'ours')!r}, True)"
        peaks[copies] = np.median([in_new_process(work, "import hf_dataprep as hd")["peak"] for _ in range(3)])
    label = f"Peak memory for 1,500 picks from {len(rows):,} and {10 * len(rows):,} rows"
    show(label, f"{peaks[1]:.0f} MB and {peaks[10]:.0f} MB")


if __name__ == "__main__":
    run_named(agreement, scoring, quality, fit, warnings, memory)
