"""Shards, the units that a worker reads alone and that a stopped job does not redo, and how their parts are read.

A job may scan its inputs several times. What cannot be read again, or is slow to decode, is kept from the first scan.

A large compressed file is one shard. One thread decompresses it ahead of the workers, and so sets their pace.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeVar

from hf_dataprep.core.workers import NoProgress, Progress
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.arrow import Row, find_column
from hf_dataprep.io.formats.blocks import Block, Parsed, unpack_saved
from hf_dataprep.io.inputs import EndOfSpan, Input, Span
from hf_dataprep.pipeline.scratch import Bytes, SpareScratch, StoredBytes, TemporaryScratch
from hf_dataprep.pipeline.stage import BlockRead, NumberedBatch, Record, Stage

Value = TypeVar("Value")

SHARD_BYTES = 32 << 20
_MOST_INPUTS_IN_A_SHARD = 4096
_MOST_KEPT_BYTES = 8 << 30  # of what could be decoded again


class OneShotInput(Input):
    """A pipe or a generator. It can be looked into before its one reading, and a second is an error."""

    can_be_read_again = False

    def __init__(self, original: Input) -> None:
        self.label = original.label
        self.name = original.name
        self.size = original.size
        self.folder = original.folder
        self.locations = original.locations
        self.stated_digest = original.stated_digest
        self.has_documents = original.has_documents
        self.is_started = False
        self._unread = original.read(None, NoProgress())
        self._peeked: list[Block | EndOfSpan] = []

    def peek(self) -> Iterator[Block | EndOfSpan]:
        """Read from the start, but so that the real reading still gets everything."""
        yield from self._peeked
        for item in self._unread:
            self._peeked.append(item)
            yield item

    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        if self.is_started:
            raise RuntimeError(f"{self.label} is used up. Open the corpus without read_once, and finish each scan.")
        self.is_started = True
        peeked = self._peeked
        self._peeked = []
        for item in chain(peeked, self._unread):
            if isinstance(item, Block):
                progress.update(item.size)
            yield item


class KeptBlock(NamedTuple):
    content: StoredBytes
    size: int
    first_row: int | None

    def load(self, unpack: Callable[[bytes], Block]) -> Block:
        block = unpack(self.content.load())
        block.size = self.size  # so that every scan makes the same batches
        block.first_row = self.first_row
        return block


@dataclass(frozen=True)
class SavedBlocks:
    """An extent's blocks in a checkpoint, which any machine can read."""

    blocks: Sequence[KeptBlock]
    end: EndOfSpan

    def read(self, extent: "Extent", progress: Progress) -> Iterator[Block | EndOfSpan]:
        for kept in self.blocks:
            progress.update((extent.size or 0) // len(self.blocks))
            yield kept.load(unpack_saved)
        yield self.end


class KeptBlocks:
    """An extent's blocks, as the workers decoded them. `store` gives None when it has no room."""

    def __init__(self, store: Callable[[Bytes], StoredBytes | None]) -> None:
        self._store = store
        self._blocks: dict[int, tuple[KeptBlock, Callable[[bytes], Block]]] = {}
        self._version: str | None = None  # of the input that they came from
        self._is_keeping = False
        self._num_blocks: int | None = None  # known, as the end is, once the extent has been read through
        self._end = EndOfSpan()

    def keep(self, number: int, block: Block) -> None:
        if not self._is_keeping or number in self._blocks:
            return
        packed = block.pack()
        content = self._store(packed.content)
        if content is None:
            self._is_keeping = False
        else:
            self._blocks[number] = (KeptBlock(content, block.size, block.first_row), packed.unpack)

    def read(self, extent: "Extent", progress: Progress) -> Iterator[Block | EndOfSpan]:
        version = extent.input.version()
        if version != self._version:  # a file that changed is read again, and its digest then stops the job
            self._version = version
            self._blocks = {}
            self._num_blocks = None
        self._is_keeping = version is not None or _must_be_kept(extent.input)

        if len(self._blocks) == self._num_blocks:
            for _, (kept, unpack) in sorted(self._blocks.items()):
                progress.update(extent.size // len(self._blocks) if extent.size else kept.size)
                yield kept.load(unpack)
            yield self._end
            return
        for number, item in enumerate(extent.input.read(extent.span, progress)):
            if isinstance(item, EndOfSpan):
                self._num_blocks = number
                self._end = item
            if number in self._blocks:
                kept, unpack = self._blocks[number]
                yield kept.load(unpack)
            else:
                yield item


def _must_be_kept(one: Input) -> bool:
    """A document that took too long once might not the next time, so a second extraction could give other rows."""
    return one.needs_extraction or not one.can_be_read_again


@dataclass(frozen=True)
class Extent:
    """A whole input, or one span of it."""

    number: int
    input_number: int
    input: Input
    span: Span | None
    offset: int  # roughly how many bytes of the corpus come before it
    kept: KeptBlocks | SavedBlocks | None = field(default=None, compare=False)
    # By digest, what parsing showed of each block without a bad row, less its texts. See `Stage.may_skip_texts`.
    outlines: dict[bytes, Parsed[range]] = field(default_factory=dict, compare=False)

    @property
    def size(self) -> int | None:
        return self.input.size if self.span is None else self.span.end - self.span.start

    @property
    def starts_its_input(self) -> bool:
        return self.span is None or self.span.start == 0

    def read(self, progress: Progress) -> Iterator[Block | EndOfSpan]:
        return self.kept.read(self, progress) if self.kept else self.input.read(self.span, progress)


@dataclass(frozen=True)
class Shard:
    """One span of a large input, or several small inputs. An input that cannot be cut is one, however large."""

    number: int
    extents: tuple[Extent, ...]

    @property
    def size(self) -> int | None:
        sizes = [extent.size for extent in self.extents]
        return None if None in sizes else sum(filter(None, sizes))

    def preview(self) -> "Shard":
        """To look into, with no document extracted."""
        extents = (
            replace(one, input=one.input.preview(), kept=None) if one.input.needs_extraction else one
            for one in self.extents
        )
        return Shard(self.number, tuple(extents))


def cut_into_shards(inputs: Sequence[Input], will_read_again: bool) -> list[Shard]:
    groups: list[list[Extent]] = []
    room = 0  # for more small inputs in the last group
    for extent in _extents(inputs, will_read_again):
        size = extent.size
        if extent.span is not None or size is None:
            groups.append([extent])
            room = 0
        elif size < room and len(groups[-1]) < _MOST_INPUTS_IN_A_SHARD:
            groups[-1].append(extent)
            room -= size
        else:
            groups.append([extent])
            room = SHARD_BYTES - size
    return [Shard(number, tuple(group)) for number, group in enumerate(groups)]


def _extents(inputs: Sequence[Input], will_read_again: bool) -> list[Extent]:
    scratch = cache(TemporaryScratch)
    spare_scratch = cache(lambda: SpareScratch(_MOST_KEPT_BYTES))

    def kept_blocks(one: Input) -> KeptBlocks | None:
        if _must_be_kept(one):
            return KeptBlocks(scratch().store_bytes)
        return KeptBlocks(spare_scratch().store_if_room) if one.needs_decoding else None

    extents: list[Extent] = []
    offset = 0
    for number, one in enumerate(inputs):
        spans: list[Span | None] = [*(one.spans(SHARD_BYTES) or ())]
        for span in spans or [None]:
            kept = kept_blocks(one) if will_read_again else None
            extents.append(Extent(len(extents), number, one, span, offset, kept))
            offset += extents[-1].size or 0
    return extents


class ColumnCheck:
    """Watches the records of a pass, and has the stage check each input's columns as soon as they are known."""

    def __init__(
        self, stage: Stage[NumberedBatch, Value], text_columns: Sequence[str] | None, scanned: Sequence[Shard]
    ) -> None:
        self._check_columns = stage.check_columns
        self._text_columns = text_columns
        extents = (extent for shard in scanned for extent in shard.extents)
        self._unchecked = {extent.number: extent.input.label for extent in extents if extent.starts_its_input}
        self._columns: dict[int, dict[str, None]] = defaultdict(dict)  # by extent, since shards may take turns
        self._bytes_seen: Counter[int] = Counter()

    def see(self, record: Record[Value]) -> None:
        for event in record.events:
            number = event.extent_number
            if number not in self._unchecked:
                continue
            if isinstance(event, BlockRead):
                self._columns[number].update(dict.fromkeys(event.columns))
                self._bytes_seen[number] += event.size
                has_header = event.has_header and bool(event.columns)
                if not has_header and self._bytes_seen[number] < SHARD_BYTES:
                    continue  # in JSON, a key may appear late
            label = self._unchecked.pop(number)
            if columns := self._columns.pop(number, None):
                self._check_columns(label, list(columns), self._text_columns)


def peek_at_columns(inputs: Sequence[Input], wanted: Collection[str]) -> list[str]:
    """The columns at the start of each input. It stops reading when it has seen all of `wanted`."""
    columns: dict[str, None] = {}
    for one in inputs:
        bytes_seen = 0
        for block in one.preview().read(None, NoProgress()):
            if not isinstance(block, Block):
                break
            parsed = block.rows()
            columns.update(dict.fromkeys(map(str, parsed.columns)))
            if all(find_column(name, columns) for name in wanted):
                return list(columns)
            bytes_seen += block.size
            if (block.has_header and parsed.columns) or bytes_seen >= SHARD_BYTES:
                break
    return list(columns)


def first_row(extent: Extent) -> Row | None:
    """The first that is readable and holds anything."""
    source = extent.input
    if isinstance(source, OneShotInput) and not source.is_started:
        items = source.peek()
    elif extent.kept and not source.needs_extraction:
        items = extent.read(NoProgress())
    else:
        items = source.preview().read(None, NoProgress())
    bytes_seen = 0
    for block in items:
        if not isinstance(block, Block) or bytes_seen >= SHARD_BYTES:
            break
        for row in block.rows().values:
            if row and any(value is not None for value in row.values()):
                return row
        bytes_seen += block.size
    return None


def check_present(wanted: Collection[str], columns: Collection[str]) -> None:
    """With no columns at all, the inputs are empty or unreadable, and the scan says so."""
    for name in wanted:
        if columns and find_column(name, columns) is None:
            listed = ", ".join(list(columns)[:30])
            raise DataprepError(f"No input has the column {name!r}. They have: {listed}. Check the name.")
