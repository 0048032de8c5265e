"""Accounts for every row of one pass: read, left out, or an error."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hf_dataprep.errors import DataprepError, shorten
from hf_dataprep.io.blocks import Problem
from hf_dataprep.io.passes import Shard

MAX_LISTED_ROWS = 1000


def stops(on_error: str, found: list[Any]) -> bool:
    """`found` is a problem as a pass records it: its position in its block, its line, then its fields."""
    problem = Problem(*found[2:])
    return problem.is_fatal or (on_error == "raise" and not problem.is_expected)


@dataclass
class Ledger:
    on_error: str
    part_rows: list[int]
    columns: dict[str, None] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    skipped: list[dict[str, Any]] = field(default_factory=list)  # the first few, with their places
    num_rows: int = 0

    def add_rows(self, shard: Shard, rows: int) -> None:
        self.part_rows[shard.part_number] += rows
        self.num_rows += rows

    def reject(self, shard: Shard, found: list[Any], rows_before: int, lines_before: int) -> None:
        """`rows_before` have not been added yet, and `lines_before` are in the file's earlier shards."""
        position, line, problem = rows_before + found[0], found[1], Problem(*found[2:])
        place = f"line {lines_before + line}" if line else f"row {self.part_rows[shard.part_number] + position + 1}"
        if stops(self.on_error, found):
            hint = "" if problem.is_fatal else " --on-error skip leaves such rows out."
            raise DataprepError(f"{shard.part.label}, {place}: {problem.reason}. {problem.detail}{hint}")
        self.left_out[problem.reason] += 1
        if problem.is_listed and len(self.skipped) < MAX_LISTED_ROWS:
            entry = {"index": self.num_rows + position, "input": shard.part.name, "place": place}
            self.skipped.append(entry | {"reason": problem.reason, "detail": shorten(problem.detail)})
