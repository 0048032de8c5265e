"""The merges of a tekken file, which lists none."""

import numpy as np

from hf_dataprep.tokenizer.formats import Merge
from hf_dataprep.remote.spec import BYTE_TOKENS
from hf_dataprep.tokenizer.merging import NOT_A_TOKEN, merge_chunks, merge_table


def find_merges(ranked: list[bytes]) -> list[Merge]:
    """The merges of `ranks.implied_merges`, several times faster. `ranked` starts with the 256 bytes, in order.

    Only shorter tokens take part in making a token. So all tokens of one length are merged at once, by the merges
    found so far, and the two sub-tokens that are left of each are its own merge.
    """
    lengths = np.fromiter(map(len, ranked), np.int64, len(ranked))
    byte_ranks = np.arange(len(BYTE_TOKENS), dtype=np.int32)
    merges = np.zeros((len(ranked), 3), np.int64)  # for each rank: left, right, and that rank
    has_merge = np.zeros(len(ranked), bool)

    for length in np.unique(lengths[lengths > 1]):
        ranks = np.flatnonzero(lengths == length)
        data = np.frombuffer(bytearray().join(ranked[rank] for rank in ranks.tolist()), np.uint8)
        bounds = np.arange(0, len(data) + 1, length, dtype=np.int64)
        no_shortcuts = np.full(len(ranks), NOT_A_TOKEN, np.int32)
        table = merge_table(merges.compress(has_merge, axis=0))
        sub_tokens, starts = merge_chunks(table, byte_ranks, data, bounds, no_shortcuts)

        is_pair = np.diff(starts) == 2
        made = ranks[is_pair]
        lefts = starts[:-1][is_pair]
        merges[made] = np.column_stack([sub_tokens[lefts], sub_tokens[lefts + 1], made])
        has_merge[made] = True

    pairs = zip(merges[has_merge, 0].tolist(), merges[has_merge, 1].tolist(), strict=True)
    return [(ranked[left], ranked[right]) for left, right in pairs]
