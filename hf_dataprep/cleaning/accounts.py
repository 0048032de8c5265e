"""What the driver knows of each text, and the totals that follow. A text is a row, or a passage of one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dataprep.cleaning.editing import PASSAGE_COLUMN, passage_numbers
from hf_dataprep.cleaning.judging import KEPT, OVERLAP, REASONS, Judged, Verdicts
from hf_dataprep.io.output.reports import Report
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.scan.corpus import Scanned
from hf_dataprep.jobs.removals import REMOVED_SCHEMA, removal_table


@dataclass(frozen=True)
class Accounts:
    """Each array is by text, but for `stripped_bytes`."""

    rows: NDArray[np.int64]  # ascending
    text_bytes: NDArray[np.int64]
    verdicts: Verdicts  # a duplicate's match is the number of a text
    figures: dict[str, NDArray[np.float32]]
    stripped_bytes: NDArray[np.int64]  # of each row that lost any

    @classmethod
    def gather(cls, batches: Sequence[Scanned[Judged]], figure_names: Sequence[str]) -> "Accounts":
        values = [batch.value for batch in batches]
        verdicts = Verdicts(
            _joined([value.verdicts.reasons for value in values], np.uint8),
            _joined([value.verdicts.figures for value in values], np.float64),
            _joined([value.verdicts.matches for value in values], np.int64),
        )
        return cls(
            rows=_joined([batch.row_numbers[batch.value.rows] for batch in batches], np.int64),
            text_bytes=_joined([value.shingles.text_bytes for value in values], np.int64),
            verdicts=verdicts,
            figures={name: _joined([value.figures[name] for value in values], np.float32) for name in figure_names},
            stripped_bytes=_joined([value.stripped_bytes[value.stripped_bytes > 0] for value in values], np.int64),
        )

    @property
    def is_kept(self) -> NDArray[np.bool_]:
        return np.asarray(self.verdicts.reasons == KEPT)

    def rows_left_out(self) -> Counter[str]:
        """A row that was cut is left out only if all its passages are, and then for the reason of its first."""
        firsts = np.flatnonzero(np.diff(self.rows, prepend=-1))
        is_lost = ~np.isin(self.rows[firsts], self.rows[self.is_kept])
        return Counter(_by_reason(self.verdicts.reasons[firsts[is_lost]]))

    def bytes_report(self) -> Report:
        stripped = int(self.stripped_bytes.sum())
        return {
            "bytes_in": int(self.text_bytes.sum()) + stripped,
            "bytes_out": int(self.text_bytes[self.is_kept].sum()),
            "bytes_left_out": _by_reason(self.verdicts.reasons, self.text_bytes),
            "bytes_stripped": stripped,
            "rows_stripped": len(self.stripped_bytes),
        }

    def passages_report(self) -> Report:
        return {
            "rows_cut": int((passage_numbers(self.rows) == 1).sum()),
            "in": len(self.rows),
            "out": int(self.is_kept.sum()),
            "left_out": _by_reason(self.verdicts.reasons),
        }

    def removed(self, with_passages: bool) -> Tables:
        passages = passage_numbers(self.rows) if with_passages else None
        empty = np.zeros(0, np.int64)
        tables = [self._removals(empty, REASONS[KEPT], passages)]
        for reason in _by_reason(self.verdicts.reasons):
            texts = np.flatnonzero(self.verdicts.reasons == REASONS.index(reason))
            tables.append(self._removals(texts, reason, passages))
        order = ["row", PASSAGE_COLUMN] if with_passages else ["row"]
        removed = Tables(REMOVED_SCHEMA)
        removed.add(pa.concat_tables(tables).sort_by([(name, "ascending") for name in order]))
        return removed

    def _removals(self, texts: NDArray[np.int64], reason: str, passages: NDArray[np.int64] | None) -> pa.Table:
        rows = self.rows[texts]
        figures = self.verdicts.figures[texts]
        matches = self.verdicts.matches[texts]
        is_duplicate = reason != OVERLAP and (matches >= 0).any()
        if is_duplicate:
            table = removal_table(rows, reason, figures=figures, matches=self.rows[matches], match_in="data")
        elif reason == OVERLAP:
            table = removal_table(rows, reason, figures=figures, matches=matches, match_in="exclude")
        else:
            table = removal_table(rows, reason, figures=figures)
        if passages is None:
            return table
        match_passages = pa.array(passages[matches]) if is_duplicate else pa.nulls(len(texts), pa.int64())
        table = table.append_column(PASSAGE_COLUMN, pa.array(passages[texts]))
        return table.append_column("match_passage", match_passages)


def _joined(arrays: list[np.ndarray], kind: type[np.generic]) -> np.ndarray:
    return np.concatenate([np.zeros(0, kind), *arrays])


def _by_reason(reasons: NDArray[np.uint8], weights: NDArray[np.int64] | None = None) -> dict[str, int]:
    totals = np.bincount(reasons, weights)
    present = np.flatnonzero(np.bincount(reasons))
    return dict(sorted((REASONS[code], int(totals[code])) for code in present if code != KEPT))
