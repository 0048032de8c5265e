"""Which rows to pick, given their weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hf_dataprep.errors import DataprepError, check_whole

NOT_PICKED = -1


@dataclass(frozen=True)
class Amount:
    """Exactly one of the three is set."""

    count: int | None = None
    fraction: float | None = None
    max_words: int | None = None

    @classmethod
    def checked(cls, count: int | None, fraction: float | None, max_words: int | None) -> "Amount":
        if sum(value is not None for value in (count, fraction, max_words)) > 1:
            raise DataprepError("Give only one of count, fraction and max_words.")
        if fraction is not None:
            if not isinstance(fraction, int | float) or not 0 < fraction <= 1:
                raise DataprepError(f"fraction must be above 0 and at most 1; got {fraction!r}.")
            return cls(fraction=float(fraction))
        if max_words is not None:
            return cls(max_words=check_whole("max_words", max_words, 1))
        return cls(count=1000 if count is None else check_whole("count", count, 1))

    def resolve(self, words: np.ndarray, eligible: np.ndarray, why_not: str) -> int:
        """The number of rows or words to pick, if the eligible rows have that many."""
        if self.max_words is not None:
            wanted, available, unit = self.max_words, int(words[eligible].sum(dtype=np.int64)), "words"
        else:
            wanted = self.count or round((self.fraction or 0) * len(words))
            available, unit = int(eligible.sum()), "rows"
        if wanted == 0:
            raise DataprepError(f"fraction={self.fraction} of {len(words):,} rows is no row at all. Raise it.")
        if wanted > available:
            raise DataprepError(f"Asked for {wanted:,} {unit}, but only {available:,} are eligible{why_not}")
        return wanted


def check_proportions(proportions: Sequence[float], num_targets: int) -> None:
    is_valid = all(0 <= share < math.inf for share in proportions) and sum(proportions) > 0
    if len(proportions) != num_targets or not is_valid:
        raise DataprepError(
            f"proportions needs one number for each of the {num_targets} targets, none negative and not all zero; "
            f"got {list(proportions)}."
        )


def split_quota(total: int, proportions: Sequence[float]) -> list[int]:
    """Round down, and give the rest to the last target, as the reference does (but never to one with no share)."""
    shares = np.asarray(proportions, np.float64)
    quotas = [int(total * share) for share in shares / shares.sum()]
    quotas[np.flatnonzero(shares)[-1]] += total - sum(quotas)
    return quotas


def _highest(keys: np.ndarray, count: int) -> np.ndarray:
    """Positions of the highest keys, ties going to the earliest, without a full sort."""
    cut = np.partition(keys, len(keys) - count)[len(keys) - count]
    above = np.flatnonzero(keys > cut)
    return np.concatenate([above, np.flatnonzero(keys == cut)[: count - len(above)]])


def pick_rows(
    weights: np.ndarray, eligible: np.ndarray, quotas: list[int], words: np.ndarray | None, seed: int | None
) -> np.ndarray:
    """For each row, the target that picked it, or `NOT_PICKED`. Each target picks in turn from what is left.

    Quotas are in words if `words` is given. With a seed, standard Gumbel noise turns keeping the highest into
    sampling without replacement. The noise follows the row's number, so files and workers do not matter.
    """
    picked_by = np.full(len(weights), NOT_PICKED, np.int32)
    for target, quota in enumerate(quotas):
        if quota == 0:
            continue
        keys = weights[:, target]
        if seed is not None:
            keys = keys + np.random.default_rng([seed, target]).gumbel(size=len(keys))
        candidates = np.flatnonzero(eligible & (picked_by == NOT_PICKED))
        if words is None:
            picks = candidates[_highest(keys[candidates], quota)]
        else:
            ranked = candidates[np.argsort(-keys[candidates], kind="stable")]
            picks = ranked[: np.searchsorted(np.cumsum(words[ranked], dtype=np.int64), quota, side="right")]
        picked_by[picks] = target
    return picked_by
