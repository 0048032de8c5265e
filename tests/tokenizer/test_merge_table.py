import numpy as np

from hf_dataprep.tokenizer import merging

NUM_MERGES = 11


def test_pairs_that_overflow_the_last_line_are_found():
    table_of_that_size = merging.merge_table(np.zeros((NUM_MERGES, 3), np.int64))
    last_line = len(table_of_that_size) - 4
    pairs = [(left, right) for left in range(40) for right in range(40)]
    crowded = [pair for pair in pairs if merging._home(table_of_that_size, merging._pair(*pair)) == last_line]
    results = {pair: 100 + rank for rank, pair in enumerate(crowded[:NUM_MERGES])}
    assert len(crowded) > NUM_MERGES  # so some that have no merge are sought there too

    table = merging.merge_table(np.array([(*pair, result) for pair, result in results.items()]))
    symbols = np.array(pairs, np.int32).ravel()
    bounds = np.arange(0, len(symbols) + 1, 2)
    ids, _ = merging.merge_symbols(table, symbols, bounds, np.full(len(pairs), merging.NOT_A_TOKEN, np.int32))
    assert ids.tolist() == [one for pair in pairs for one in ([results[pair]] if pair in results else pair)]
