"""The meaning language the slow, obvious way: the whole random table at once, and every meaning as a list."""

import numpy as np


def plain_children(generator, num_meanings, vocab_size, max_subitem):
    table = generator.random_sample((num_meanings, max_subitem))
    thresholds = generator.random_sample(num_meanings)
    candidates = (table * (np.arange(num_meanings) / table.sum(axis=1))[:, None]).astype(np.int64)
    kept = 1 + (table[:, 1:] <= thresholds[:, None]).sum(axis=1)
    return [
        [child for child in candidates[meaning, : kept[meaning]].tolist() if child] if meaning >= vocab_size else []
        for meaning in range(num_meanings)
    ]


def plain_sequences(children, vocab_size):
    sequences = [[token] for token in range(vocab_size)]
    for own in children[vocab_size:]:
        sequences.append([token for child in own for token in sequences[child]])
    return sequences


def plain_truth(children, vocab_size, meaning, position=0, ancestors=()):
    """(depth, sibling position, ancestors) for each token."""
    if meaning < vocab_size:
        return [(len(ancestors), position, list(ancestors))]
    return [
        entry
        for place, child in enumerate(children[meaning])
        for entry in plain_truth(children, vocab_size, child, place, (*ancestors, meaning))
    ]


def plain_dataset(start=131072, end=1048576, size=32768, seed=42, vocab_size=4096, max_subitem=10, min_seq_len=2):
    """The rows, and the generator as they leave it."""
    generator = np.random.RandomState(seed)
    sequences = plain_sequences(plain_children(generator, end, vocab_size, max_subitem), vocab_size)
    drawn = [(meaning, sequences[meaning]) for meaning in generator.randint(start, end, size).tolist()]
    rows = [
        {"meaning": meaning, "input_ids": tokens, "labels": tokens, "token_type_ids": [0] * len(tokens)}
        for meaning, tokens in drawn
        if len(tokens) >= min_seq_len
    ]
    return rows, generator


def plain_batches(rows, generator, batch_size):
    batches = []
    for length in sorted({len(row["input_ids"]) for row in rows}):
        group = [index for index, row in enumerate(rows) if len(row["input_ids"]) == length]
        generator.shuffle(group)
        batches += [group[first : first + batch_size] for first in range(0, len(group) - batch_size + 1, batch_size)]
    generator.shuffle(batches)
    return batches


def plain_lengths(num_meanings, vocab_size=4096, max_subitem=10, seed=42, step=1 << 16):
    """Every length, for maps too large to expand, from NumPy's own generator and sums."""
    weights = np.random.RandomState(seed)
    cuts = np.random.RandomState(seed)
    firsts = range(0, num_meanings, step)
    for first in firsts:  # the thresholds come after all the weights
        cuts.random_sample(min(step, num_meanings - first) * max_subitem)
    lengths = (np.arange(num_meanings) < vocab_size).astype(np.int64)
    for first in firsts:
        meanings = np.arange(first, min(first + step, num_meanings))
        table = weights.random_sample((len(meanings), max_subitem))
        thresholds = cuts.random_sample(len(meanings))
        children = (table * (meanings / table.sum(axis=1))[:, None]).astype(np.int64)
        num_kept = 1 + (table[:, 1:] <= thresholds[:, None]).sum(axis=1)
        kept = (np.arange(max_subitem) < num_kept[:, None]) & (children > 0)
        while True:  # a child may be in the same step, so repeat until nothing changes
            found = np.where(meanings < vocab_size, 1, (lengths[children] * kept).sum(axis=1))
            if np.array_equal(found, lengths[meanings]):
                break
            lengths[meanings] = found
    return lengths
