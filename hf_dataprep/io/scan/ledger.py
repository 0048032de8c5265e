"""Accounts for every row of one scan: used, left out with a reason, or an error."""

from array import array
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from hf_dataprep.errors import DataprepError, shorten
from hf_dataprep.io.row_text import NO_TEXT, PARTLY_UNREAD
from hf_dataprep.io.rows.columns import ColumnCount
from hf_dataprep.io.rows.problems import Problem
from hf_dataprep.io.scan.records import BadRow, BlockRead, ExtentRead
from hf_dataprep.io.sources.inputs import Input
from hf_dataprep.options.common import OnErrorChoice

MAX_LISTED_ROWS = 1000  # for each reason, so that a common one cannot crowd out a rare one


class SkippedRow(TypedDict):
    index: int
    input: str
    place: str  # "line 7", or "row 7" where the format has no lines
    reason: str
    detail: str


def stops_the_job(problem: Problem, on_error: OnErrorChoice) -> bool:
    return problem.is_fatal or (on_error == "raise" and not problem.is_expected)


class Ledger:
    def __init__(self, inputs: Sequence[Input], on_error: OnErrorChoice) -> None:
        self._inputs = inputs
        self._on_error = on_error
        self._lines_before = [0] * len(inputs)  # in each input's earlier spans
        self.num_rows = 0
        self.input_rows = [0] * len(inputs)
        self._column_count = ColumnCount()
        self.columns = self._column_count.names
        self.left_out: Counter[str] = Counter()
        self.flagged: Counter[str] = Counter()  # rows that were used although their text is missing or partly unread
        self.skipped: list[SkippedRow] = []
        self.left_out_rows = array("q")  # the number of every one

    def add_block(self, block: BlockRead) -> None:
        for bad_row in block.bad_rows:
            self._leave_out(block.input_number, bad_row)
        self.flagged.update(block.notes)
        self._column_count.add(self._inputs[block.input_number].label, block.columns, block.has_header)
        self.input_rows[block.input_number] += block.num_rows
        self.num_rows += block.num_rows

    def end_extent(self, extent: ExtentRead) -> None:
        self._lines_before[extent.input_number] += extent.lines

    def warning(self) -> str | None:
        """What the user must hear about the rows' texts, beyond the counts in the summary."""
        names = ", ".join(one.label for one in self._inputs[:2]) + (", ..." if len(self._inputs) > 2 else "")
        advice = f"The columns are: {', '.join(list(self.columns)[:30])}. Name those to read with `text_columns`."
        if 2 * self.flagged[NO_TEXT] > self.num_rows:
            return f"{names}: most rows have no text ({self.flagged[NO_TEXT]:,} of {self.num_rows:,}). {advice}"
        if self.flagged[PARTLY_UNREAD]:
            count = self.flagged[PARTLY_UNREAD]
            return f"{names}: {count:,} of {self.num_rows:,} rows hold more than the text that was read. {advice}"
        return None

    def _leave_out(self, input_number: int, bad_row: BadRow) -> None:
        source = self._inputs[input_number]
        problem = bad_row.problem
        row_number = self.num_rows + bad_row.position
        if bad_row.line:
            place = f"line {self._lines_before[input_number] + bad_row.line}"
        else:
            place = f"row {self.input_rows[input_number] + bad_row.position + 1}"

        if stops_the_job(problem, self._on_error):
            hint = "" if problem.is_fatal else ' `on_error="skip"` leaves such rows out.'
            raise DataprepError(f"{source.label}, {place}: {problem.reason}. {problem.detail}{hint}")

        self.left_out[problem.reason] += 1
        self.left_out_rows.append(row_number)
        if problem.is_listed and self.left_out[problem.reason] <= MAX_LISTED_ROWS:
            detail = shorten(problem.detail)
            self.skipped.append(
                SkippedRow(index=row_number, input=source.name, place=place, reason=problem.reason, detail=detail)
            )
