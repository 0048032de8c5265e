"""Counting a corpus's chunks, within a memory limit, and the count tables that they are saved as."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dataprep.bpe.chunks.chunk_table import ChunkTable, Counts
from hf_dataprep.bpe.chunks.frequencies import parse_count
from hf_dataprep.bpe.chunks.splitting import split_texts
from hf_dataprep.engine.choice import Runner
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow_types import text_buffers
from hf_dataprep.io.blocks import Block, Problem

COUNT_COLUMNS = ["text_chunk", "count"]
# Peak bytes for each distinct chunk, and for each of its bytes, which the merging phase sets.
_CHUNK_COST, _BYTE_COST = 96, 48
_WORKER_COST = 100 << 20
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def parse_memory(limit: int | str | None) -> int | None:
    if limit is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]i?|)b?", str(limit).strip().lower())
    if not match or (size := int(float(match[1]) * _UNITS[match[2]])) < 10**6:
        raise DataprepError(f"memory_limit must be a size of at least 1MB, such as 4GB; got {limit!r}.")
    return size


def affordable(runner: Runner, memory_limit: int | None) -> Runner:
    """A quarter of the limit is kept for reading whatever the workers, so that they cannot change the result."""
    if memory_limit is None or runner.is_ray:
        return runner
    return replace(runner, workers=max(1, min(runner.threads, memory_limit // 4 // _WORKER_COST)))


def add_counts(tables: Iterable[Sequence[np.ndarray]]) -> Counts:
    total = ChunkTable(1 << 16)
    for table in tables:
        total.add(*table)
    return total.compact()


def count_texts(texts: pa.Array, pattern: str) -> Counts:
    chunks = split_texts(*text_buffers(texts), pattern)
    table = ChunkTable(min(len(chunks.bounds) // 8, 1 << 17))
    table.add(chunks.data, chunks.bounds)
    return table.compact()


def is_count_table(columns: list[str]) -> bool:
    return {str(name).lower() for name in columns}.issuperset(COUNT_COLUMNS)


def count_rows(counts: Mapping[Any, Any]) -> list[dict[str, Any]]:
    return [{"text_chunk": chunk, "count": count} for chunk, count in counts.items()]


def read_counts(block: Block) -> tuple[Counts, list[str]]:
    """The counts in some rows of a count table, and the chunks with count 0: the last row's is the pattern."""
    chunks, counts, uncounted = [], [], []
    for position, row in enumerate(block.rows()):
        if row is None:
            continue
        chunk, count = map({name.lower(): value for name, value in row.items()}.get, COUNT_COLUMNS)
        if not isinstance(chunk, str) or not chunk:
            block.problems[position] = Problem("bad chunk", f"A chunk is a string, and not empty; got {chunk!r}.")
        elif (number := parse_count(str(count).strip(), 2**63)) is None:
            detail = f"A count is a whole number below 2^63, without separators; got {count!r:.40}."
            block.problems[position] = Problem("bad count", detail)
        elif number == 0:
            uncounted = [chunk] if position == block.num_rows - 1 else []
        else:
            chunks.append(chunk)
            counts.append(number)
    return Counts(*text_buffers(pa.array(chunks, pa.large_string())), np.array(counts, np.int64)), uncounted


def write_counts(path: Path, table: ChunkTable, pattern: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(COUNT_COLUMNS) + "\n")
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows([*table.items(), (pattern, 0)])


@dataclass
class Tally:
    """Adds up the blocks' tables in order, dropping the rarest chunks whenever the memory limit comes near."""

    memory_limit: int | None
    pruned_chunks: int = 0
    pruned_occurrences: int = 0
    highest_pruned_count: int = 0

    def __post_init__(self) -> None:
        self.table = ChunkTable()

    def add(self, counts: Counts) -> None:
        self.table.add(*counts)
        self._prune(slack=2)  # counting is cheaper than merging, so it may hold more

    def finish(self) -> ChunkTable:
        self._prune(slack=1)
        return self.table

    def _prune(self, slack: int) -> None:
        if self.memory_limit is None:
            return
        table, quarter = self.table, self.memory_limit // 4
        budget = max(self.memory_limit - max(quarter, _WORKER_COST), quarter)
        if _CHUNK_COST * len(table) + _BYTE_COST * len(table.data) <= slack * budget:
            return
        order = np.argsort(-table.counts, kind="stable")
        costs = np.cumsum(_CHUNK_COST + _BYTE_COST * np.diff(table.bounds)[order])
        dropped = order[np.searchsorted(costs, budget, side="right") :]
        self.pruned_chunks += len(dropped)
        self.pruned_occurrences += int(table.counts[dropped].sum())
        self.highest_pruned_count = max(self.highest_pruned_count, int(table.counts[dropped[0]]))
        keep = np.ones(len(table), bool)
        keep[dropped] = False
        self.table = table.subset(keep)

    def describe(self) -> dict[str, int]:
        """A chunk that was dropped, met again and dropped again counts twice."""
        return {
            "chunks": self.pruned_chunks,
            "occurrences": self.pruned_occurrences,
            "highest_count": self.highest_pruned_count,
        }
