"""Slow twins of the kernels that measure a text and strip a page."""

import re
from itertools import product
from statistics import mean

from hf_dataprep.cleaning.words import fold_words

_CONTINUATION = "[\x80-\xbf" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore") + "]"
_FAULT = re.compile(f"[\x00-\x08\x0e-\x1f\ufffd]|[\xc2-\xdb]{_CONTINUATION}|[\xe0-\xf4]{_CONTINUATION}{{2}}")


def variety(text, window):
    words = fold_words(text)
    ngrams = [tuple(words[start : start + 3]) for start in range(max(len(words) - 2, 1))]
    return mean(ngram not in ngrams[max(place - window, 0) : place] for place, ngram in enumerate(ngrams))


def garbling(text):
    faults = len(_FAULT.findall(text))
    return faults / len(text.encode()) if faults >= 3 else 0


def common_share_and_order(ranks, affinities):
    def affinity(distance):
        return mean(float(affinities[pair]) for pair in zip(ranks, ranks[distance:], strict=False))

    return mean(rank < 20 for rank in ranks), affinity(1) - mean(map(affinity, (7, 12, 19)))


def total_of_runs(scores, is_kept, run_cost):
    num_runs = sum(kept and not before for before, kept in zip([False, *is_kept], is_kept, strict=False))
    return sum(score for score, kept in zip(scores, is_kept, strict=True) if kept) - run_cost * num_runs


def best_total_of_runs(scores, run_cost):
    return max(total_of_runs(scores, choice, run_cost) for choice in product([False, True], repeat=len(scores)))
