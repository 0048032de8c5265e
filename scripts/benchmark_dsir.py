"""DSIR against `data-selection`. Usage: python scripts/benchmark_dsir.py [agreement|scoring|files|quality|memory]"""

import os
import shutil
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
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
    seconds,
    show,
    write_rows,
)
from nltk import WordPunctTokenizer

import hf_dataprep as hd

CORPUS, LEGAL = "mixed/corpus.jsonl.zst", "mixed/targets/legal.jsonl.zst"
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
        ("Multilingual", multilingual[200:], multilingual[:200]),
    ]:
        peer = fitted_peer(write_rows(WORK / "raw.jsonl", raw), write_rows(WORK / "target.jsonl", target))
        peer.compute_importance_weights()
        peer.resample(str(WORK / name), 200, top_k=True)
        theirs = {row["id"] for file in (WORK / name).glob("*.jsonl") for row in read_rows(file)}
        picked = hd.select(raw, target, 200, method="top", config="reference")
        error = np.abs(picked.model.score(raw) / peer_scores(peer, [row["text"] for row in raw]) - 1).max()
        show(name, f"largest relative error {error:.1e}; {len(theirs & set(picked.dataset['id']))} of the top 200")


def scoring():
    target = read_rows(LEGAL)
    path = write_rows(WORK / "target.jsonl", target)
    peer, model = fitted_peer(path, path, 1), hd.DSIRModel(hd.DSIRConfig.reference()).fit(target, target)
    for name in (CORPUS, "persian/train.jsonl.zst", "multilingual/corpus.jsonl.zst"):
        texts = read_texts(name)
        some = texts[:2500]  # the peer keeps no cache, so a part shows its speed
        with one_core():
            times = race({"ours": partial(model.score, texts), "peer": partial(peer_scores, peer, some)}, 5)
        ours, theirs = megabytes(texts) / times["ours"], megabytes(some) / times["peer"]
        show(name, f"{ours:.0f} MB/s against {theirs:.2f}: {ours / theirs:.0f}×")


def files():
    target = write_rows(WORK / "target.jsonl", read_rows(LEGAL))
    for copies in (1, 4):
        raw = write_rows(WORK / "raw.jsonl", enciphered_copies(read_rows(CORPUS), copies))

        def ours(workers, config="reference", raw=raw):
            hd.select(raw, target, 1500, config=config, workers=workers).save(WORK / "ours", overwrite=True)

        def theirs(raw=raw):
            peer = fitted_peer(raw, target)
            peer.compute_importance_weights()
            peer.resample(str(WORK / "theirs"), 1500)
            shutil.rmtree(WORK / "theirs")

        ours(2), fitted_peer(target, target)  # imports, compilation and the peer's worker processes
        times = race({1: partial(ours, 1), 2: partial(ours, 2), "default": partial(ours, 2, "default")}, 9)
        size = f"{os.path.getsize(raw) / 1e6:.0f} MB"
        show(f"{size}, two workers against one", f"{times[2]:.2f} s against {times[1]:.2f}: {times[1] / times[2]:.2f}×")
        show(f"{size}, default settings", f"{times['default']:.2f} s")
        if copies == 1:
            peer = seconds(theirs)
            show(f"{size}, against the peer", f"{times[2]:.2f} s against {peer:.1f}: {peer / times[2]:.0f}×")
    tiny = f"import hf_dataprep as hd; hd.select({target!r}, {target!r}, 10).save({str(WORK / 'ours')!r}, True)"
    first, later = (in_new_process(tiny, NUMBA_CACHE_DIR=str(WORK / "numba"))["seconds"] for _ in range(2))
    show("Start-up", f"{later:.1f} s, and {first - later:.1f} s more to compile on the first run")


def quality():
    rows = read_rows(CORPUS)
    domains = np.array([row["domain"] for row in rows])
    words = np.array([len(row["text"].split()) for row in rows])
    for config in ("default", "reference"):
        for size in (500, 20):
            shares, lengths = [], []
            for domain, count in Counter(domains.tolist()).items():
                target = read_rows(f"mixed/targets/{domain}.jsonl.zst")[:size]
                picks = hd.select(DATA / CORPUS, target, count // 2, config=config).indices
                shares.append(np.mean(domains[picks] == domain))
                lengths.append(words[picks].mean() / words[domains == domain].mean())
            figure = f"share {np.mean(shares):.3f}; length {min(lengths):.2f} to {max(lengths):.2f} of the domain's"
            show(f"{config}, {size} target documents", figure)


def memory():
    rows, peaks = read_rows(CORPUS), {}
    for copies in (1, 10):
        raw = write_rows(WORK / "raw.jsonl", enciphered_copies(rows, copies))
        work = f"hd.select({raw!r}, {str(DATA / LEGAL)!r}, 1500).save({str(WORK / 'ours')!r}, True)"
        peaks[copies] = np.median([in_new_process(work, "import hf_dataprep as hd")["peak"] for _ in range(3)])
        show(f"{copies * len(rows):,} rows, {os.path.getsize(raw) / 1e6:.0f} MB", f"peak {peaks[copies]:.0f} MB")
    show("Growth", f"{(peaks[10] - peaks[1]) * 1e6 / (9 * len(rows)):.0f} bytes a row")


if __name__ == "__main__":
    run_named(agreement, scoring, files, quality, memory)
