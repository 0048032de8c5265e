"""A pass that only extracts documents, into checkpoints, for a job that has a work folder and scans more than once.

Its later scans read those, so neither Ray's workers nor a run that resumes extract a document again.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hf_dataprep.io.inputs import EndOfSpan
from hf_dataprep.pipeline.batching import Load, Processor
from hf_dataprep.pipeline.scratch import Scratch
from hf_dataprep.pipeline.shards import KeptBlock, SavedBlocks, Shard
from hf_dataprep.pipeline.stage import Batch, BlockRead, ExtentRead, Outcome, Record, Stage


class _Saved(NamedTuple):
    extent_number: int
    block: KeptBlock


@dataclass(frozen=True)
class _Extract(Stage[Batch, list[_Saved]]):
    """It only names the pass, since a stage is not shown the rows that cannot be read."""

    label = "Extracting"

    def process(self, batch: Batch, scratch: Scratch) -> Outcome[list[_Saved]]:
        raise TypeError("Blocks are saved whole, by `_BlockSaver`.")


@dataclass(frozen=True)
class _BlockSaver(Processor[list[_Saved]]):
    def process(self, load: Load, scratch: Scratch) -> Record[list[_Saved]]:
        saved: list[_Saved] = []
        record = Record([], [saved])
        for item in load.items:
            if isinstance(item, ExtentRead):
                record.events.append(item)
                continue
            block = item.block
            content = scratch.store_bytes(block.pack_for_saving())
            saved.append(_Saved(item.extent.number, KeptBlock(content, block.size, block.first_row)))
            record.events.append(
                BlockRead(item.extent.number, item.extent.input_number, block.size, 0, [], False, [], {}, None)
            )
        return record


EXTRACTING = _BlockSaver(_Extract(), text_columns=None, mode="count")


def shards_to_extract(shards: Sequence[Shard]) -> list[Shard]:
    """Each with only those of its extents that need it."""
    wanted = []
    for shard in shards:
        extents = tuple(replace(extent, kept=None) for extent in shard.extents if extent.input.needs_extraction)
        if extents:
            wanted.append(Shard(shard.number, extents))
    return wanted


def saved_blocks(records: Iterable[Record[list[_Saved]]]) -> dict[int, SavedBlocks]:
    """By extent, from the records of the pass."""
    blocks: dict[int, list[KeptBlock]] = defaultdict(list)
    ends = {}
    for record in records:
        for saved in record.values[0]:
            blocks[saved.extent_number].append(saved.block)
        for event in record.events:
            if isinstance(event, ExtentRead):
                ends[event.extent_number] = EndOfSpan(event.digest, event.lines)
    return {number: SavedBlocks(blocks[number], end) for number, end in ends.items()}


def reading_saved(shard: Shard, saved: dict[int, SavedBlocks]) -> Shard:
    extents = (replace(one, kept=saved[one.number]) if one.number in saved else one for one in shard.extents)
    return Shard(shard.number, tuple(extents))
