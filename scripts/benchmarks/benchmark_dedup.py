"""How well near-duplicates are found.

Usage: python scripts/benchmarks/benchmark_dedup.py

The near-duplicates are real texts in eight languages with random edits. The default threshold is a Jaccard similarity
of 0.8 between word 5-grams. This script computes that by itself, and leaves out the pairs that lie close to it.
"""

import os
import random
import unicodedata

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import regex
from measuring import (
    read_texts,
    run_named,
    show,
)

import hf_dataprep as hd

ORIGINALS = ["mixed/corpus.jsonl.zst", "persian/train.jsonl.zst", "multilingual/corpus.jsonl.zst"]

# The planted edits are judged by words that this script finds, and not by those of the code under test.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = regex.compile(rf"[{_UNSPACED}]|[^\W_\u200c{_UNSPACED}]+")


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
    alike, unlike = [], []
    for name in ORIGINALS:
        rng = random.Random(0)
        long_enough = [{"text": text} for text in read_texts(name)[:4000] if len(shingles(text)) >= 40]
        originals = hd.dedup(long_enough, 0.3).dataset["text"][:]  # so that a copy can match only its own original
        copies = [with_edits(text, rng.choice(originals), rng) for text in originals]
        pairs = [(shingles(original), shingles(copy)) for original, copy in zip(originals, copies, strict=True)]
        similarities = np.array([len(first & second) / len(first | second) for first, second in pairs])
        kept = hd.dedup([{"text": text} for text in originals + copies]).indices
        is_removed = ~np.isin(len(originals) + np.arange(len(copies)), kept)
        alike.extend(is_removed[similarities >= 0.83])
        unlike.extend(is_removed[similarities < 0.76])
    show("Edited copies removed, from 83% alike", f"{sum(alike):,} of {len(alike):,}")
    show("The same, under 76% alike", f"{sum(unlike):,} of {len(unlike):,}")


if __name__ == "__main__":
    run_named(accuracy)
