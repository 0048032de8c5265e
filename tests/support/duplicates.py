"""Random words, and edits of them."""

import string

import hf_dataprep as hd


def as_rows(texts):
    return [{"text": text} for text in texts]


def words(rng, count):
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 7))) for _ in range(count)]


def edited(rng, original, num_edits):
    copy = list(original)
    for _ in range(num_edits):
        start = rng.randrange(len(copy))
        copy[start : start + rng.randrange(3)] = words(rng, rng.randrange(1, 3))
    return copy


def removed_rows(texts, **options):
    return hd.dedup(as_rows(texts), **options).removed["row"][:]
