"""Duplicates by comparing everything with everything, in plain Python."""

from collections import Counter, defaultdict

from hf_dataprep.cleaning.words import fold_words


def ngrams(text, size):
    words = fold_words(text)
    return {tuple(words[start : start + size]) for start in range(max(len(words) - size + 1, 1))}


def jaccard(first, second):
    return len(first & second) / len(first | second)


def kept_rows(texts, threshold, against=None):
    """Each row in turn stays unless it resembles one that stayed, or one of `against`. Only words are looked at."""
    others = [ngrams(text, 5) for text in against or ()]
    kept = []
    for row, text in enumerate(texts):
        own = ngrams(text, 5)
        if all(jaccard(own, other) < threshold for other in others):
            kept.append(row)
            if against is None:
                others.append(own)
    return kept


def own_words(texts):
    """For each word of each text, whether it is outside every template. No text may have a number."""
    rows = [fold_words(text) for text in texts]
    ends = _forks(rows)
    beginnings = _forks([words[::-1] for words in rows])
    masks = []
    for words, row_ends, row_beginnings in zip(rows, ends, beginnings, strict=True):
        is_own = [True] * len(words)
        begins = sorted(len(words) - place for place in row_beginnings)
        previous = 0
        for end in [*row_ends, None]:
            inside = [begin for begin in begins if previous <= begin and (end is None or begin < end)]
            start = inside[0] if inside else len(words) if end is None else previous
            is_own[start:end] = [False] * len(is_own[start:end])
            previous = end
        masks.append(is_own)
    return masks


def _forks(rows):
    def places(words):
        return [(place, tuple(words[max(place - 32, 0) : place])) for place in range(8, len(words) + 1)]

    ways = defaultdict(Counter)
    for words in rows:
        first_places = {context: place for place, context in reversed(places(words))}
        for context, place in first_places.items():
            ahead = words[place:]
            ways[context][tuple(ahead if len(ahead) <= 16 else ahead[:5])] += 1
    forks = {
        context
        for context, counts in ways.items()
        if len(counts) >= 4 and 2 * max(counts.values()) < counts.total() and len({way[0] for way in counts if way}) > 1
    }
    return [[place for place, context in places(words) if context in forks] for words in rows]
