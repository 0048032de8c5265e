"""The one reader: runs a stage over every block of the inputs, in order, and accounts for every row."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from hf_dataprep.engine.threads import map_ordered
from hf_dataprep.errors import DataprepError, check_choice
from hf_dataprep.io.blocks import Block, Problem, TableBlock
from hf_dataprep.io.locations import resolve
from hf_dataprep.io.parts import Advance, Part, name_apart
from hf_dataprep.io.progress import progress_bar
from hf_dataprep.io.reports import Report, make_report
from hf_dataprep.io.row_text import block_texts, check_text_columns
from hf_dataprep.io.spool import Spool

Value = TypeVar("Value")
MAX_LISTED_ROWS = 1000


@dataclass
class Ledger:
    """What one pass saw."""

    part_rows: list[int]
    block_rows: list[int] = field(default_factory=list)
    columns: dict[str, None] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    skipped: list[dict[str, Any]] = field(default_factory=list)  # the first few, with their places
    bad_rows: list[int] = field(default_factory=list)
    num_rows: int = 0


class _Replay(Part):
    """Keeps a part that can be read only once, for jobs that make several passes."""

    def __init__(self, part: Part) -> None:
        self._part, self._spool = part, Spool()
        self._notes: list[tuple[dict[int, Problem], Sequence[int] | None]] = []
        self._is_complete = False
        self.label, self.name, self.folder = part.label, part.name, part.folder

    def blocks(self, advance: Advance) -> Iterator[Block]:
        if self._is_complete:
            for number in range(len(self._spool)):
                advance((block := self._block(number)).size)
                yield block
            return
        for block in self._part.blocks(advance):
            if not isinstance(block, TableBlock):
                block.rows()
            self._spool.append(block.take(range(block.num_rows)))
            self._notes.append((dict(block.problems), block.lines))
            yield block
        self._is_complete, self.digest = True, self._part.digest

    def _block(self, number: int) -> Block:
        problems, lines = self._notes[number]
        block = TableBlock(self._spool[number], lines)
        block.problems = dict(problems)
        return block


class Corpus:
    """Rows are numbered from 0 through the concatenated inputs, unreadable ones included."""

    def __init__(self, sources: Any, *, workers: int = 1, on_error: str = "raise", passes: int = 1) -> None:
        check_choice("on_error", on_error, ("raise", "skip"))
        parts = list(resolve(sources))
        name_apart(parts)
        self.parts = [part if part.rereadable or passes == 1 else _Replay(part) for part in parts]
        self.workers, self.on_error = workers, on_error
        self.ledger = Ledger([0] * len(self.parts))

    @property
    def local_paths(self) -> list[Path]:
        return [path for part in self.parts for path in part.local_paths]

    def _blocks(self, label: str) -> Iterator[tuple[int, Block]]:
        sizes = [part.size for part in self.parts]
        first_rows = accumulate(list(self.ledger.block_rows), initial=0)
        return self._read(progress_bar(label, None if None in sizes else sum(filter(None, sizes))), first_rows)

    def _read(self, bar: Any, first_rows: Iterator[int]) -> Iterator[tuple[int, Block]]:
        with bar:
            for number, part in enumerate(self.parts):
                for block in part.blocks(bar.update):
                    block.origin, block.folder, block.first_row = part.name, part.folder, next(first_rows, 0)
                    yield number, block

    def scan(
        self,
        stage: Callable[[Block], Value],
        label: str,
        check_columns: Callable[[str, list[str]], None] | None = None,
    ) -> Iterator[Value]:
        """Each block's result. A stage rejects a row by adding it to `block.problems`.

        While a result is being used, `ledger.num_rows` is the number of its block's first row.
        """
        work = self._blocks(label)
        ledger = self.ledger = Ledger([0] * len(self.parts))
        current, columns = 0, dict[str, None]()

        def finish_part() -> None:
            if check_columns and columns:  # only now, as a key may appear late
                check_columns(self.parts[current].label, list(columns))
            columns.clear()

        for number, block, result in map_ordered(lambda item: (*item, stage(item[1])), work, self.workers):
            if number != current:
                finish_part()
                current = number
            columns.update(dict.fromkeys(block.columns))
            ledger.columns.update(columns)
            for position in sorted(block.problems):
                self._reject(number, block, position)
            yield result
            ledger.block_rows.append(block.num_rows)
            ledger.part_rows[number] += block.num_rows
            ledger.num_rows += block.num_rows
        finish_part()

    def _reject(self, number: int, block: Block, position: int) -> None:
        ledger, part, problem = self.ledger, self.parts[number], block.problems[position]
        line = block.lines[position] if block.lines else 0
        place = f"line {line}" if line else f"row {ledger.part_rows[number] + position + 1}"
        if problem.is_fatal or (self.on_error == "raise" and not problem.is_expected):
            hint = "" if problem.is_fatal else " --on-error skip leaves such rows out."
            raise DataprepError(f"{part.label}, {place}: {problem.reason}. {problem.detail}{hint}")
        ledger.left_out[problem.reason] += 1
        ledger.bad_rows.append(ledger.num_rows + position)
        if problem.is_listed and len(ledger.skipped) < MAX_LISTED_ROWS:
            entry = {"index": ledger.bad_rows[-1], "input": part.name, "place": place}
            ledger.skipped.append(entry | {"reason": problem.reason, "detail": problem.detail})

    def scan_texts(
        self, stage: Callable[[pa.Array], Value], label: str, text_columns: Sequence[str] | None
    ) -> Iterator[Value]:
        return self.scan(
            lambda block: stage(block_texts(block, text_columns)),
            label,
            lambda part_label, columns: check_text_columns(part_label, columns, text_columns),
        )

    def revisit(self, indices: np.ndarray, stage: Callable[[pa.Table, slice], Value], label: str) -> Iterator[Value]:
        """After a scan, give `stage` the rows at ascending `indices`, and which of the indices they are."""
        starts = np.cumsum([0, *self.ledger.block_rows])
        cuts = np.searchsorted(indices, starts).tolist()

        def visit(item: tuple[int, Block]) -> Value:
            number, block = item
            span = slice(cuts[number], cuts[number + 1])
            return stage(block.take((indices[span] - starts[number]).tolist()), span)

        numbered = enumerate(block for _, block in self._blocks(label))
        wanted = (item for item in numbered if item[0] + 1 < len(cuts) and cuts[item[0]] < cuts[item[0] + 1])
        return map_ordered(visit, wanted, self.workers)

    def describe(self) -> list[dict[str, Any]]:
        """The report's entry for each input, with the range of row numbers that it holds."""
        starts = np.cumsum([0, *self.ledger.part_rows]).tolist()
        return [
            {"name": part.name, "bytes": part.size, "digest": part.digest, "first_row": start, "rows": rows}
            for part, start, rows in zip(self.parts, starts, self.ledger.part_rows, strict=False)
        ]

    def report(self, command: str, options: dict[str, Any], **sections: Any) -> Report:
        """The report of a job that uses every row that its last scan did not reject."""
        ledger = self.ledger
        return make_report(
            command,
            options=options | {"on_error": self.on_error},
            inputs=self.describe() + sections.pop("other_inputs", []),
            rows_in=ledger.num_rows,
            rows_out=ledger.num_rows - ledger.left_out.total(),
            left_out=ledger.left_out,
            skipped=ledger.skipped,
            **sections,
        )
