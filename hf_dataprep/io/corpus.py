"""The one reader: runs a stage over every block of the inputs, in order, and accounts for every row."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError, check_choice
from hf_dataprep.io import blocks, places
from hf_dataprep.io.blocks import Block
from hf_dataprep.io.file_parts import FilePart, name_apart
from hf_dataprep.io.ledger import Ledger, stops
from hf_dataprep.io.locations import resolve
from hf_dataprep.io.passes import End, Event, Pass, Shard
from hf_dataprep.io.progress import progress_bar
from hf_dataprep.io.replay import Replay
from hf_dataprep.io.reports import Report, make_report
from hf_dataprep.io.results import temporary_folder
from hf_dataprep.io.row_text import USUAL_COLUMNS, block_texts, check_text_columns
from hf_dataprep.io.spool import Tables
from hf_dataprep.io.stashes import Stash
from hf_dataprep.version import __version__

Value = TypeVar("Value")
WORK_FORMAT_VERSION = 1


def fingerprint(*values: Any) -> str:
    """Of arrays, and of anything with a faithful `repr`."""
    digest = xxhash.xxh3_128()
    for value in values:
        digest.update(np.ascontiguousarray(value).data if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()


def _set_digest(shards: list[Shard]) -> None:
    """A file that is read in several shards is known by the digest of their digests."""
    digests = [shard.digest for shard in shards]
    if None not in digests:
        combined = f"xxh3-128-of-{len(shards)}-shards:{fingerprint(digests)}"
        shards[0].part.digest = combined if len(shards) > 1 else f"xxh3-128:{digests[0]}"


class Corpus:
    """Rows are numbered from 0 through the concatenated inputs, unreadable ones included.

    Data that is already in this process is worked on here, whatever the engine. `columns` are those that the user
    named.
    """

    def __init__(
        self,
        sources: Any,
        *,
        runner: Runner = Tables.runner,
        on_error: str = "raise",
        passes: int = 1,
        columns: Sequence[str | None] | None = None,
    ) -> None:
        check_choice("on_error", on_error, ("raise", "skip"))
        parts = list(resolve(sources))
        name_apart(parts)
        for part in parts:
            part.wanted_columns = sorted({*USUAL_COLUMNS, *(name.lower() for name in columns or () if name)})
        self.parts = [part if part.rereadable or passes == 1 else Replay(part) for part in parts]
        if not all(isinstance(part, FilePart) and part.rereadable for part in parts):
            runner = runner.in_process()
        elif runner.is_ray and not runner.engine.work_dir:
            runner = replace(runner, engine=replace(runner.engine, work_dir=temporary_folder()))
        self.runner, self.on_error = runner, on_error
        self.ledger = Ledger(on_error, [0] * len(self.parts))
        self.stash: Any = None  # that of the result in hand
        self._own_stash = Stash()
        self._shards: list[Shard] = []

    @property
    def local_paths(self) -> list[Path]:
        return [path for part in self.parts for path in part.local_paths]

    def _all_shards(self) -> list[Shard]:
        offset = 0
        for number, part in enumerate(self.parts) if not self._shards else ():
            for span in part.spans():
                self._shards.append(Shard(len(self._shards), number, part, span, offset))
                offset += self._shards[-1].size or 0
        return self._shards

    def _work_folder(self, label: str, key: Any, keep: bool) -> str | None:
        """Named after all that the results depend on, so that changed inputs or options never meet old results."""
        if not (engine := self.runner.engine).work_dir:
            return None
        inputs = [part.version() for part in self.parts if isinstance(part, FilePart)]
        cuts = blocks.BLOCK_BYTES, [shard.span for shard in self._all_shards()]
        name = fingerprint(WORK_FORMAT_VERSION, __version__, label, key or uuid.uuid4(), self.on_error, inputs, cuts)
        return f"{places.absolute(engine.work_dir)}/{'scores' if keep else f'runs/{engine.run_name}'}/{name}"

    def _events(self, work: Pass, shards: list[Shard], label: str, folder: str | None) -> Iterator[Event]:
        sizes = [shard.size for shard in shards]
        with progress_bar(label, None if None in sizes else sum(filter(None, sizes))) as bar:
            if folder:
                events = work.resume(shards, folder, self.runner, bar.update)
            else:
                events = work.stream(shards, lambda _: self._own_stash, self.runner.threads, bar.update)
            for shard, self.stash, record in events:
                if isinstance(record, End):
                    if shard.digest not in (None, record.digest):
                        raise DataprepError(f"{shard.part.label} changed while it was being read. Run again.")
                    shard.digest = record.digest
                yield shard, self.stash, record

    def scan(
        self,
        stage: Callable[[Block], Value],
        label: str,
        check_columns: Callable[[str, list[str]], None] | None = None,
        *,
        key: Any = None,
        keep: bool = False,
        combine: Callable[[list[Value]], Value] | None = None,
    ) -> Iterator[Value]:
        """Each block's result, or with `combine` perhaps several blocks' as one. `Pass` says what a result may hold.

        A stage rejects a row by adding it to `block.problems`. While a result is being used, `ledger.num_rows` is the
        number of its first row. Stored results are reused under the same `key`; with `keep`, by other runs too.
        """
        shards, folder = self._all_shards(), self._work_folder(label, key, keep)
        ledger = self.ledger = Ledger(self.on_error, [0] * len(self.parts))
        columns: dict[str, None] = {}
        block_rows: list[int] = []
        lines = first_of_part = 0
        work = Pass(stage, partial(stops, self.on_error), combine)
        for shard, _, record in self._events(work, shards, label, folder):
            if not isinstance(record, End):
                rows = 0
                for num_rows, names, problems in record.summaries:
                    for problem in problems:
                        if folder and work.stops(problem):  # the fault may be mended without touching the input
                            places.remove(f"{folder}/{shard.number}.shard")
                        ledger.reject(shard, problem, rows, lines)
                    columns.update(dict.fromkeys(names))
                    block_rows.append(num_rows)
                    rows += num_rows
                ledger.columns.update(columns)
                yield record.result
                ledger.add_rows(shard, rows)
                continue
            shard.first_row, shard.block_rows, block_rows = ledger.num_rows - sum(block_rows), block_rows, []
            lines += record.lines
            if shard is shards[-1] or shards[shard.number + 1].part_number != shard.part_number:
                if check_columns and columns:  # only now, as a key may appear late
                    check_columns(shard.part.label, list(columns))
                _set_digest(shards[first_of_part : shard.number + 1])
                columns, lines, first_of_part = {}, 0, shard.number + 1

    def scan_texts(
        self,
        stage: Callable[[pa.Array], Value],
        label: str,
        text_columns: Sequence[str] | None,
        key: Any = None,
        **storing: Any,
    ) -> Iterator[Value]:
        return self.scan(
            lambda block: stage(block_texts(block, text_columns)),
            label,
            partial(check_text_columns, text_columns=text_columns),
            key=key and (key, text_columns, type(text_columns).__name__),
            **storing,
        )

    def revisit(
        self, indices: np.ndarray, stage: Callable[[pa.Table, slice, Any], Value], label: str, key: Any = None
    ) -> Iterator[Value]:
        """After a scan, give `stage` the rows at ascending `indices`, which of the indices they are, and a stash."""

        def visit(block: Block) -> Value | None:
            span = slice(*np.searchsorted(indices, [block.first_row, block.first_row + block.known_rows]).tolist())
            rows = (indices[span] - block.first_row).tolist()
            block.problems = {}  # the scan has counted them
            return stage(block.take(rows), span, block.stash) if rows else None

        def is_wanted(shard: Shard) -> bool:
            return bool(
                np.diff(np.searchsorted(indices, [shard.first_row, shard.first_row + sum(shard.block_rows)]))[0]
            )

        folder = self._work_folder(label, key and (key, fingerprint(indices)), keep=False)
        events = self._events(Pass(visit, bool), list(filter(is_wanted, self._shards)), label, folder)
        return (record.result for _, _, record in events if not isinstance(record, End) and record.result is not None)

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
