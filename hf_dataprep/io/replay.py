"""Keeps an input that can be read only once, for jobs that make several passes."""

from collections.abc import Iterator, Sequence

from hf_dataprep.io.blocks import Block, Problem, TableBlock
from hf_dataprep.io.parts import Part, Reading
from hf_dataprep.io.spool import Spool


class Replay(Part):
    def __init__(self, part: Part) -> None:
        self._part, self._spool = part, Spool()
        self._notes: list[tuple[dict[int, Problem], Sequence[int] | None]] = []
        self._is_complete = False
        self.label, self.name, self.folder = part.label, part.name, part.folder

    def blocks(self, reading: Reading) -> Iterator[Block]:
        if self._is_complete:
            for number in range(len(self._notes)):
                reading.advance((block := self._block(number)).size)
                yield block
            return
        for block in self._part.blocks(reading):
            if not isinstance(block, TableBlock):
                block.rows()
            self._spool.append(block.take(range(block.num_rows)))
            self._notes.append((dict(block.problems), block.lines))
            yield block
        self._is_complete, self.digest = True, self._part.digest

    def _block(self, number: int) -> Block:
        problems, lines = self._notes[number]
        block = TableBlock(self._spool.pieces[number].load(), lines)
        block.problems = dict(problems)
        return block
