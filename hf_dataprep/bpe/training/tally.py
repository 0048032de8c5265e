"""Adding up chunk counts within a memory limit."""

from dataclasses import dataclass

import numpy as np

from hf_dataprep.bpe.chunks.chunk_table import ChunkTable, Counts
from hf_dataprep.bpe.training import memory


@dataclass
class Pruned:
    """What the limit cost. A chunk that was dropped, met again and dropped again counts twice."""

    chunks: int = 0
    occurrences: int = 0
    highest_count: int = 0


class Tally:
    """Adds up counts in order, dropping the rarest chunks whenever the memory limit comes near."""

    def __init__(self, memory_limit: int | None) -> None:
        self._budget = None if memory_limit is None else memory.for_chunks(memory_limit)
        self._table = ChunkTable()
        self.pruned = Pruned()

    def add(self, counts: Counts) -> None:
        self._table.add(*counts)
        self._prune(slack=2)  # the costs are those of merging, and counting needs less

    def finish(self) -> ChunkTable:
        self._prune(slack=1)
        return self._table

    def _prune(self, slack: int) -> None:
        """Cut the table down to the budget, if it costs more than `slack` times that."""
        table = self._table
        cost = memory.COST_OF_A_CHUNK * len(table) + memory.COST_OF_A_CHUNK_BYTE * len(table.data)
        if self._budget is None or cost <= slack * self._budget:
            return

        commonest_first = np.argsort(-table.counts, kind="stable")
        costs = memory.COST_OF_A_CHUNK + memory.COST_OF_A_CHUNK_BYTE * np.diff(table.bounds)[commonest_first]
        affordable = np.searchsorted(np.cumsum(costs), self._budget, side="right")
        dropped = commonest_first[affordable:]

        self.pruned.chunks += len(dropped)
        self.pruned.occurrences += int(table.counts[dropped].sum())
        self.pruned.highest_count = max(self.pruned.highest_count, int(table.counts[dropped[0]]))
        keep = np.ones(len(table), bool)
        keep[dropped] = False
        self._table = table.subset(keep)
