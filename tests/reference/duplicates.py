"""Deduplication and benchmark overlap by comparing everything with everything."""

from hf_dataprep.cleaning.words import fold_words


def ngrams(text, size):
    words = fold_words(text)
    return {tuple(words[start : start + size]) for start in range(max(len(words) - size + 1, 1))}


def jaccard(first, second):
    return len(first & second) / len(first | second)


def similar_rows(texts, threshold, against=None):
    """For each row that has any, the similarity of each row that it may be said to repeat. Signs are not looked at."""
    shingles = [ngrams(text, 5) for text in texts]
    other_shingles = None if against is None else [ngrams(text, 5) for text in against]
    found = {}
    for row, own in enumerate(shingles):
        others = shingles[:row] if against is None else other_shingles
        similarities = {number: jaccard(own, other) for number, other in enumerate(others)}
        if matches := {number: value for number, value in similarities.items() if value >= threshold}:
            found[row] = matches
    return found


def overlaps(texts, items):
    """For each row that holds most of an item, the largest such share and the first item with it."""
    item_ngrams = [ngrams(item, 8) for item in items]
    found = {}
    for row, text in enumerate(texts):
        own = ngrams(text, 8)
        shares = [len(own & item) / len(item) for item in item_ngrams]
        if max(shares) > 0.5:
            found[row] = (max(shares), shares.index(max(shares)))
    return found
