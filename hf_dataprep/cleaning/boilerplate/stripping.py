"""Keeps the runs of lines with the highest total score, where each run has a cost.

The cost keeps a heading or a short list inside an article, and drops a lone sentence inside a menu.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.boilerplate.lines import MENU_LINE_COST, split_lines, texts_from
from hf_dataprep.engine.jit import kernel

_RUN_COST = 300
_LEAST_SHARE_OF_BEST = 0.3  # a weaker run is a teaser, a comment or a legal notice
_ALWAYS_KEPT = 1500  # a run that scores this is content, even beside a far longer one
_LEAST_PROSE = 100  # a page with no run that scores this, such as a poem, is left as it is
_LEAST_MENU_LINES = 3  # fewer are a title or a signature


def strip_boilerplate(pages: pa.Array, repeated_lines: NDArray[np.uint64]) -> pa.Array:
    """Only whole lines are taken out. `repeated_lines` are ascending hashes."""
    lines = split_lines(pages)
    is_repeated = np.zeros(len(lines.scores), bool)
    if len(repeated_lines):
        hashes = lines.hashes()
        nearest = repeated_lines.take(np.searchsorted(repeated_lines, hashes), mode="clip")
        is_repeated = (nearest == hashes) & (lines.scores > 0)
    scores = np.where(is_repeated, -np.maximum(lines.scores, MENU_LINE_COST), lines.scores)
    is_kept = _choose_lines(scores, is_repeated, lines.bounds)

    sizes = np.diff(lines.offsets)
    kept_before = np.append(0, np.cumsum(sizes * is_kept))
    return texts_from(_join(lines.data, lines.offsets, is_kept, kept_before[-1]), kept_before[lines.bounds])


@kernel
def _join(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], is_kept: NDArray[np.bool_], size: int
) -> NDArray[np.uint8]:
    joined = np.empty(size, np.uint8)
    filled = 0
    for line in range(len(is_kept)):
        if is_kept[line]:
            content = data[offsets[line] : offsets[line + 1]]
            rest = joined[filled:]
            for position in range(len(content)):
                rest[position] = content[position]
            filled += len(content)
    return joined


@kernel
def _choose_lines(
    scores: NDArray[np.int64], is_repeated: NDArray[np.bool_], bounds: NDArray[np.int64]
) -> NDArray[np.bool_]:
    is_kept = np.ones(len(scores), np.bool_)
    for page in range(len(bounds) - 1):
        start, end = bounds[page], bounds[page + 1]
        best_run = run = 0
        for score in scores[start:end]:
            run = max(run + score, 0)
            best_run = max(best_run, run)
        if best_run >= _LEAST_PROSE:
            _mark_best_runs(scores[start:end], min(_RUN_COST, best_run - 1), is_kept[start:end])
            _drop_weak_runs(scores[start:end], _LEAST_SHARE_OF_BEST * best_run, is_kept[start:end])
            _keep_small_gaps(scores[start:end], is_repeated[start:end], is_kept[start:end])
    return is_kept


@kernel
def _mark_best_runs(scores: NDArray[np.int64], run_cost: int, is_kept: NDArray[np.bool_]) -> None:
    """Viterbi's algorithm with two states, which needs only the lead of "kept" over "dropped" at each line."""
    leads = np.empty(len(scores), np.int64)
    lead = -run_cost
    for line in range(len(scores)):
        lead = min(max(lead, -run_cost), 0) + scores[line]
        leads[line] = lead
    is_next_kept = False
    for line in range(len(scores) - 1, -1, -1):
        is_next_kept = leads[line] > (-run_cost if is_next_kept else 0)
        is_kept[line] = is_next_kept


@kernel
def _drop_weak_runs(scores: NDArray[np.int64], share_of_best: float, is_kept: NDArray[np.bool_]) -> None:
    least_score = min(share_of_best, _ALWAYS_KEPT)
    run_start = 0
    total = 0
    for line in range(len(scores) + 1):
        if line < len(scores) and is_kept[line]:
            total += scores[line]
            continue
        if total < least_score:
            for dropped in range(run_start, line):
                is_kept[dropped] = False
        run_start = line + 1
        total = 0


@kernel
def _keep_small_gaps(scores: NDArray[np.int64], is_repeated: NDArray[np.bool_], is_kept: NDArray[np.bool_]) -> None:
    gap_start = 0
    evidence = 0
    for line in range(len(scores) + 1):
        if line < len(scores) and not is_kept[line]:
            evidence += _LEAST_MENU_LINES if is_repeated[line] else int(scores[line] != 0)
            continue
        if evidence < _LEAST_MENU_LINES:
            for skipped in range(gap_start, line):
                is_kept[skipped] = True
        gap_start = line + 1
        evidence = 0
