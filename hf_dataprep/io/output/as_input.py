"""One job's rows as the next job's input, with no folder in between."""

from collections.abc import Iterator, Sequence

from hf_dataprep.engine.progress import Progress
from hf_dataprep.engine.splitting import in_groups_of
from hf_dataprep.io.fingerprints import fingerprint
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.formats.tables import table_blocks
from hf_dataprep.io.output.tables import Tables
from hf_dataprep.io.rows.schemas import conform
from hf_dataprep.io.scan.scratch import SavedScratch, StoredTable
from hf_dataprep.io.sources.inputs import EndOfSpan, Input, Span
from hf_dataprep.io.storage.location import Location


class TablesInput(Input):
    """Tables that lie in checkpoints can be read by Ray's workers, in spans, as a file can."""

    def __init__(self, tables: Tables, name: str, locations: Sequence[Location] = ()) -> None:
        self.label = name
        self.name = name
        self.size = tables.nbytes
        self.locations = tuple(locations)
        self.can_travel = all(
            isinstance(table, StoredTable) and isinstance(table.content.scratch, SavedScratch)
            for table in tables.lazy_tables
        )
        self._schema = tables.schema
        self._tables = tables.lazy_tables

    def spans(self, shard_bytes: int) -> list[Span] | None:
        spans = []
        start = 0
        for group in in_groups_of(self._tables, shard_bytes, lambda table: table.nbytes):
            spans.append(Span(start, start + sum(table.nbytes for table in group)))
            start = spans[-1].end
        return spans if self.can_travel and len(spans) > 1 else None

    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        start = 0
        for table in self._tables:
            if span is None or span.start <= start < span.end:
                yield from table_blocks([conform(table.load(), self._schema)])
                progress.update(table.nbytes)
            start += table.nbytes
        yield EndOfSpan()

    def version(self) -> str | None:
        return fingerprint(self._tables) if self.can_travel else None
