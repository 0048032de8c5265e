"""How much like a target a text is, and which rows of a corpus are more like it than like the rest.

Both go by a text's mean log ratio, whatever the model's own weighting, and need only the model's counts.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.remote.dsir import Weigher, witten_bell
from hf_dataprep.remote.dsir_settings import Settings

_LEAST_GAP = 0.2  # in nats an n-gram. A target of a few sentences hardly resembles even itself
_BEST_PICKS = 10

# These were chosen on the domains that `benchmark_dsir.py fit` marks as tuned on.
_LEAST_PART = 1 / 3  # of the way to the target. Under half, since other authors' text scores lower than its own
_MOST_PART = 2 / 3  # or a broad target, whose rows blend into the rest, would push the boundary past them all
_UPPER_QUANTILES = (0.75, 0.95)  # about a standard deviation apart. Junk and other languages lie far below both
_MOST_ROUNDS = 100
_PLENTY_SHARE = 0.005  # of the rows. A corpus that lacks the target's kind has under 0.2% past the boundary
_PLENTY_ROWS = 20
_PART_TO_PLENTY = 0.6  # of the way to the median of those rows


@dataclass(frozen=True)
class Yardstick:
    """Measures likeness to one target: 0 for text that matches it only by chance, and 1 for new text of its own."""

    weigher: Weigher  # gives a mean log ratio
    chance_mean: float
    target_mean: float

    @classmethod
    def of(cls, settings: Settings, target: NDArray[np.int64], raw_counts: NDArray[np.int64]) -> Self:
        raw = witten_bell(raw_counts)
        used = np.flatnonzero(target)
        found = target[used]
        # With Witten-Bell smoothing, a bucket's log ratio is `unseen` + ln(1 + count / (buckets used × raw share)).
        unseen = np.log(len(used) / (found.sum() + len(used)))

        # New text of the target's: each of its n-grams is scored as if it had not been counted.
        target_gain = np.average(np.log1p((found - 1) / (len(used) * raw[used])), weights=found)
        # Hash collisions alone: the corpus is scored with the target's counts moved to other buckets.
        elsewhere = raw[used - 1]
        chance_gain = (elsewhere * np.log1p(found / (len(used) * elsewhere))).sum()
        weigher = Weigher(_for_means(settings), target, raw_counts)
        return cls(weigher, float(unseen + chance_gain), float(unseen + target_gain))

    def likeness(self, mean_log_ratios: NDArray[np.float64]) -> float | None:
        """That of the best rows, so that picking most of a corpus does not look like a failure."""
        gap = self.target_mean - self.chance_mean
        if gap < _LEAST_GAP:
            return None
        best = float(np.sort(mean_log_ratios)[-_BEST_PICKS:].mean())
        return (best - self.chance_mean) / gap

    def boundary(self, mean_log_ratios: NDArray[np.float64]) -> float:
        """The mean log ratio from which a row of this corpus is more like the target than like the rest. It may be inf.

        Between two bell curves, the boundary that errs least lies between their centres, and further from the commoner
        one by variance / distance × ln(odds). Without that term, the tail of a large corpus would swamp a rare target.
        Which rows are the rest depends on the boundary, so the two are found in turn.

        Plenty of rows past it show where the corpus's own text of that kind lies. For a broad or a small target that
        is well below the target's own text, and the boundary comes down with it.
        """
        ranked = np.sort(mean_log_ratios)
        below_average = ranked[: np.searchsorted(ranked, ranked.mean()) + 1]
        boundary = float(below_average.mean())
        for _ in range(_MOST_ROUNDS):
            num_rest = max(int(np.searchsorted(ranked, boundary)), 1)
            centre, upper = (float(ranked[int(num_rest * quantile)]) for quantile in _UPPER_QUANTILES)
            distance = self.target_mean - centre
            if distance <= 0:
                return math.inf
            odds = max((num_rest + 1) / (len(ranked) - num_rest + 1), 1)
            part = _LEAST_PART + ((upper - centre) / distance) ** 2 * math.log(odds)
            moved = centre + min(part, _MOST_PART) * distance
            lowered, stands_apart = _lowered(ranked, centre, moved)
            if stands_apart:  # or the next round would count some of them among the rest, which widens it
                moved = lowered
            if moved == boundary:
                break
            boundary = moved
        return lowered


def _lowered(ranked: NDArray[np.float64], centre: float, boundary: float) -> tuple[float, bool]:
    """The boundary that the rows past this one suggest, and whether a valley lies between them and the rest."""
    fitting = ranked[np.searchsorted(ranked, boundary) :]
    if len(fitting) < max(_PLENTY_ROWS, _PLENTY_SHARE * len(ranked)):
        return boundary, False
    way = float(fitting[len(fitting) // 2]) - centre
    _, _, in_valley, _, on_hill = np.diff(np.searchsorted(ranked, np.linspace(centre, centre + way, 6)))
    return min(boundary, centre + _PART_TO_PLENTY * way), bool(on_hill > 2 * in_valley)


def weights_are_scaled_means(settings: Settings) -> bool:
    """Whether a weight is `scale_ngrams` times what a yardstick gives, as it is by default."""
    return _for_means(settings) == replace(settings, scale_ngrams=1.0)


def _for_means(settings: Settings) -> Settings:
    return replace(settings, smoothing="witten_bell", weighting="scaled_mean", scale_ngrams=1.0, shrink_ngrams=32.0)
