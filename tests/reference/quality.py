"""Slow twins of the kernels that measure a text and strip a page."""

from itertools import groupby, product
from statistics import mean

from hf_dataprep.cleaning.words import fold_words


def looping(text):
    """It tries every period."""
    words = fold_words(text)
    looped = set()
    for period in range(1, len(words) // 4 + 1):
        places = range(period, len(words))
        for is_repeat, group in groupby(places, lambda place: words[place] == words[place - period]):  # noqa: B023
            run = list(group)
            if is_repeat and len(run) >= max(3 * period, 12):
                looped.update(run)
    return len(looped) / max(len(words), 1)


def order(ranks, affinities):
    def affinity(distance):
        return mean(float(affinities[pair]) for pair in zip(ranks, ranks[distance:], strict=False))

    return affinity(1) - mean(map(affinity, (7, 12, 19)))


def repeated_share(text, size):
    folded = " ".join(text.lower().split())
    runs = [folded[start : start + size] for start in range(len(folded) - size + 1)]
    return 1 - len(set(runs)) / len(runs)


def total_of_runs(scores, is_kept, run_cost):
    num_runs = sum(kept and not before for before, kept in zip([False, *is_kept], is_kept, strict=False))
    return sum(score for score, kept in zip(scores, is_kept, strict=True) if kept) - run_cost * num_runs


def best_total_of_runs(scores, run_cost):
    return max(total_of_runs(scores, choice, run_cost) for choice in product([False, True], repeat=len(scores)))
