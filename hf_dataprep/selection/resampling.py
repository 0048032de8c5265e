"""Which rows to pick, given their weights."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError

NOT_PICKED = -1


def check_proportions(proportions: Sequence[float], num_targets: int) -> None:
    are_shares = all(0 <= share < math.inf for share in proportions) and sum(proportions) > 0
    if len(proportions) != num_targets or not are_shares:
        raise DataprepError(
            f"`proportions` needs one number for each of the {num_targets} targets, none negative and not all zero; "
            f"got {list(proportions)}."
        )


def split_quota(total: int, proportions: Sequence[float]) -> list[int]:
    """Divide `total` among the targets. As in the reference, each quota is rounded down and the last gets the rest.

    A target with no share is passed over: 10 in the proportions [1, 2, 0] is [3, 7, 0].
    """
    shares = np.asarray(proportions, np.float64)
    quotas = [int(total * share) for share in shares / shares.sum()]
    last_with_a_share = np.flatnonzero(shares)[-1]
    quotas[last_with_a_share] += total - sum(quotas)
    return quotas


def pick_rows(
    weights: NDArray[np.float64],
    is_eligible: NDArray[np.bool_],
    quotas: Sequence[int],
    word_counts: NDArray[np.int32] | None,
    seed: int | None,
) -> NDArray[np.int32]:
    """For each row, the target that picked it, or `NOT_PICKED`. Each target picks in turn from what is left.

    Args:
        weights: [rows, targets].
        quotas: How much each target picks: in words if `word_counts` is given, and otherwise in rows.
        seed: With one, standard Gumbel noise is added, which turns keeping the highest into sampling without
            replacement. The noise follows the row's number, so files and workers do not matter.
    """
    picked_by = np.full(len(weights), NOT_PICKED, np.int32)
    for target, quota in enumerate(quotas):
        if quota == 0:
            continue
        keys = weights[:, target]
        if seed is not None:
            keys = keys + np.random.default_rng([seed, target]).gumbel(size=len(keys))
        candidates = np.flatnonzero(is_eligible & (picked_by == NOT_PICKED))
        if word_counts is None:
            picks = highest(keys[candidates], quota)
        else:
            picks = _highest_within_budget(keys[candidates], word_counts[candidates], quota)
        picked_by[candidates[picks]] = target
    return picked_by


def pick_all(weights: NDArray[np.float64], is_wanted: NDArray[np.bool_]) -> NDArray[np.int32]:
    """As `pick_rows`, for every row that some target wants. It goes to the one of those that weighs it highest."""
    best = np.where(is_wanted, weights, -np.inf).argmax(axis=1)
    return np.where(is_wanted.any(axis=1), best, NOT_PICKED).astype(np.int32)


def highest(keys: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """The positions of the `count` highest keys, found without a full sort. Ties go to the earliest."""
    rank = len(keys) - count
    cut_off = np.partition(keys, rank)[rank]
    above = np.flatnonzero(keys > cut_off)
    tied = np.flatnonzero(keys == cut_off)
    return np.concatenate([above, tied[: count - len(above)]])


def _highest_within_budget(keys: NDArray[np.float64], sizes: NDArray[np.int32], budget: int) -> NDArray[np.intp]:
    """The positions of the highest keys, up to the first whose size does not fit in the budget."""
    ranked = np.argsort(-keys, kind="stable")
    spent = np.cumsum(sizes[ranked], dtype=np.int64)
    return ranked[: np.searchsorted(spent, budget, side="right")]
