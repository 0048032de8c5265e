"""Which tokens stay: leaf pruning, as in arXiv 2512.03989.

The rarest token that is part of no other goes first, and its uses become uses of its parts. So a token that is only a
step towards a common one stays, and nothing that is kept becomes unreachable.

    uses      cat 9   cats 1   ca 0   s 5
    1. "ca" is rarest, but it is part of "cat". "cats" goes, which leaves cat 10 and s 6.
    2. Now "cat" can go, and only then "ca".
"""

import heapq
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import chain

from hf_dataprep.errors import DataprepError


def choose_ids(
    parts: Mapping[int, tuple[int, ...]], uses: Mapping[int, int], protected: Collection[int], size: int
) -> list[int]:
    """The `size` ids that stay, ascending. Of equally rare tokens the highest id goes, as the base learned it last."""
    counts = Counter(uses)
    dependants = Counter(chain.from_iterable(parts.values()))
    kept = set(parts)

    def can_go(token_id: int) -> bool:
        return dependants[token_id] == 0 and token_id not in protected

    # A leaf's count is final, since only a token that is made from it could add to it.
    leaves = [(counts[token_id], -token_id) for token_id in parts if can_go(token_id)]
    heapq.heapify(leaves)
    while len(kept) > size:
        if not leaves:
            raise DataprepError(
                f"`vocab_size={size}` is too small: the bytes, the added tokens and the ids to keep need "
                f"{len(kept):,}. Use {len(kept)} or more."
            )
        count, negated_id = heapq.heappop(leaves)
        kept.remove(-negated_id)
        for part in parts[-negated_id]:
            counts[part] += count
            dependants[part] -= 1
            if can_go(part):
                heapq.heappush(leaves, (counts[part], -part))
    return sorted(kept)
