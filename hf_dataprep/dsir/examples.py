"""The rows on both sides of the cut-off, by which a user can tell whether to pick more or less."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.dsir.resampling import highest

MOST_EXAMPLES = 10  # on each side
EXCERPT_CHARACTERS = 200
_REPORTED_EXAMPLES = 3


class Example(NamedTuple):
    row: int
    weight: float


class NearCutOff(NamedTuple):
    """Each list starts at the cut-off."""

    picked: list[Example]
    not_picked: list[Example]

    def rows(self) -> NDArray[np.int64]:
        return np.array(sorted(example.row for example in self.picked + self.not_picked), np.int64)

    def for_report(self, excerpts: Mapping[int, str]) -> dict[str, object]:
        """A report is published with the picks, so it quotes no other row."""
        picked = self.picked[:_REPORTED_EXAMPLES]
        return {
            "picked": [example._asdict() | {"excerpt": excerpts[example.row]} for example in picked],
            "not_picked": [example._asdict() for example in self.not_picked[:_REPORTED_EXAMPLES]],
        }

    def describe(self, excerpts: Mapping[int, str], count: int) -> str:
        sides = {"The picks with the lowest weights:": self.picked, "The best rows not picked:": self.not_picked}
        lines = []
        for title, examples in sides.items():
            if examples:
                lines.append(title)
            lines += [f"  row {row:,}, weight {weight:.4g}: {excerpts[row]!r}" for row, weight in examples[:count]]
        return "\n".join(lines)


def find_near_cut_off(
    weights: NDArray[np.float64], is_eligible: NDArray[np.bool_], picked_rows: NDArray[np.int64]
) -> NearCutOff:
    is_passed_over = is_eligible.copy()
    is_passed_over[picked_rows] = False
    other_rows = np.flatnonzero(is_passed_over)
    return NearCutOff(
        picked=_leading(picked_rows, -weights[picked_rows], weights),
        not_picked=_leading(other_rows, weights[other_rows], weights),
    )


def _leading(rows: NDArray[np.int64], keys: NDArray[np.float64], weights: NDArray[np.float64]) -> list[Example]:
    """The rows with the highest keys, from the highest down."""
    if not len(rows):
        return []
    places = highest(keys, min(MOST_EXAMPLES, len(rows)))
    ranked = rows[places[np.argsort(-keys[places], kind="stable")]]
    return [Example(row, float(weights[row])) for row in ranked.tolist()]
