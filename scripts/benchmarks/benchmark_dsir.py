"""What `select` picks, and whether its weights are those of `data-selection`.

Usage: python scripts/benchmarks/benchmark_dsir.py [agreement|quality|fit]

The corpus has 25,080 English documents of seven domains. A document's domain is that of its source, and each target
comes from other authors or articles than the corpus does.
"""

import os
import tempfile
from functools import cache
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import pyarrow as pa
from data_selection import HashedNgramDSIR
from measuring import (
    read_rows,
    run_named,
    show,
    write_rows,
)
from nltk import WordPunctTokenizer

import hf_dataprep as hd

CORPUS = "mixed/corpus.jsonl.zst"
LEGAL = "mixed/targets/legal.jsonl.zst"
TARGET_SIZES = (500, 20)
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)


def fitted_peer(raw, target):
    peer = HashedNgramDSIR([raw], [target], tempfile.mkdtemp(dir=WORK), num_proc=2)
    peer.tokenizer = WordPunctTokenizer().tokenize  # its shared one does not survive pickling once it has been used
    peer.fit_importance_estimator(num_tokens_to_fit="all")
    return peer


def peer_scores(peer, texts):
    return np.array([peer.importance_estimator(peer.featurizer(text)) for text in texts])


def agreement():
    """In English, in Persian, and in six other languages. The error is relative."""
    errors, shared_picks = [], 0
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
        errors.append(np.abs(picked.model.score(raw) / peer_scores(peer, [row["text"] for row in raw]) - 1).max())
        shared_picks += len(theirs & set(picked.dataset["id"]))
    figure = f"Within {max(errors):.0e}; {shared_picks} of {200 * len(errors)} top picks"
    show("`select --preset reference`", "`data-selection`", figure)


@cache
def corpus():
    """Its rows, and each one's domain."""
    table = pa.Table.from_pylist(read_rows(CORPUS))
    return table, np.array(table["domain"].to_pylist())


def targets(size):
    for domain in np.unique(corpus()[1]):
        yield domain, read_rows(f"mixed/targets/{domain}.jsonl.zst")[:size]


def quality():
    """It picks half as many documents as a domain has. The share is the mean over the domains."""
    table, domains = corpus()

    def share_right(domain, target, config):
        picks = hd.select(table, target, int(np.sum(domains == domain)) // 2, config=config).indices
        return np.mean(domains[picks] == domain)

    for config, label in [
        ("default", "Picks from the right domain"),
        ("reference", "With `data-selection`'s settings"),
    ]:
        shares = [np.mean([share_right(*target, config) for target in targets(size)]) for size in TARGET_SIZES]
        show(label, *(f"{share:.0%}" for share in shares))


def fit():
    """With no amount. That rule was tuned on fiction, health, maths, news and wikipedia."""
    table, domains = corpus()
    precisions, recalls = [], []
    for size in TARGET_SIZES:
        is_right = {domain: domains[hd.select(table, target).indices] == domain for domain, target in targets(size)}
        precisions.append(f"{np.mean([picks.mean() for picks in is_right.values()]):.0%}")
        found = {domain: picks.sum() / np.sum(domains == domain) for domain, picks in is_right.items()}
        worst = min(found, key=found.get)
        recalls.append(f"{np.mean(list(found.values())):.0%}; {worst} {found[worst]:.0%}")
    show("With our settings and no amount", *precisions)
    show("The share of the domain that it then finds", *recalls)


if __name__ == "__main__":
    run_named(agreement, quality, fit)
