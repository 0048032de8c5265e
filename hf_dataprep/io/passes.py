"""One pass of a stage over shards: streamed, or through files from which a stopped run goes on.

A shard's file is a series of MessagePack records. Each of the first has some blocks' summaries and their result; the
last has the shard's digest, its line count and its stash's name. It appears only when the shard is finished.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, field
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np

from hf_dataprep.engine.choice import Runner
from hf_dataprep.engine.threads import map_ordered
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.blocks import Block
from hf_dataprep.io.parts import Advance, Part, Reading
from hf_dataprep.io.places import NewFile, names_in, open_to_read
from hf_dataprep.io.stashes import StoredStash

_COMBINED_BLOCKS = 16


@dataclass
class Shard:
    """`first_row` and `block_rows` are known from the second pass on."""

    number: int
    part_number: int
    part: Part
    span: tuple[int, int] | None
    offset: int  # roughly how many bytes of the corpus come before it
    first_row: int = 0
    block_rows: list[int] = field(default_factory=list)
    digest: str | None = None

    @property
    def size(self) -> int | None:
        return self.span[1] - self.span[0] if self.span else self.part.size


class Record(NamedTuple):
    summaries: list[Any]  # for each block: its rows, its columns, and its problems with their positions and lines
    result: Any


class End(NamedTuple):
    digest: str | None
    lines: int


Event = tuple[Shard, Any, Record | End]  # with the stash that the record's places are in


@dataclass
class Pass:
    """`stage` must return numbers, strings, bytes, NumPy arrays, and lists and dicts of those; tuples become lists.

    `combine` adds up a list of results, so that less is stored. `stops` tells a problem after which nothing matters.
    """

    stage: Callable[[Block], Any]
    stops: Callable[[Any], bool]
    combine: Callable[[list[Any]], Any] | None = None

    def _apply(self, item: tuple[Shard, Any, Block | End]) -> Event:
        shard, stash, block = item
        if isinstance(block, End):
            return shard, stash, block
        result, lines = self.stage(block), block.lines
        problems = [
            [position, lines[position] if lines else 0, *astuple(one)]
            for position, one in sorted(block.problems.items())
        ]
        return shard, stash, Record([[block.num_rows, block.columns, problems]], result)

    def stream(
        self, shards: Sequence[Shard], stash_for: Callable[[Shard], Any], threads: int, advance: Advance
    ) -> Iterator[Event]:
        def items() -> Iterator[tuple[Shard, Any, Block | End]]:
            for shard in shards:
                reading, stash, offset = Reading(advance, shard.span), stash_for(shard), shard.offset
                known = zip(accumulate(shard.block_rows, initial=shard.first_row), shard.block_rows, strict=False)
                for block in shard.part.blocks(reading):
                    block.origin, block.folder = shard.part.name, shard.part.folder
                    block.stash, block.offset = stash, offset
                    block.first_row, block.known_rows = next(known, (0, 0))
                    offset += block.size
                    yield shard, stash, block
                yield shard, stash, End(reading.digest, reading.lines)

        return map_ordered(self._apply, items(), threads)

    def _store(self, shards: Sequence[Shard], folder: str, threads: int, advance: Advance = int) -> Iterator[int]:
        """Gives each shard's number once its file is there."""
        with ExitStack() as cleanup:

            def new_stash(shard: Shard) -> _NewStash:
                return _NewStash(folder, f"{shard.number}-{uuid.uuid4().hex[:8]}.stash", cleanup)

            events: Any = cleanup.enter_context(closing(self.stream(shards, new_stash, threads, advance)))  # type: ignore[type-var]
            for number, own in groupby(events, lambda event: event[0].number):
                with NewFile(f"{folder}/{number}.shard") as file:
                    is_cut_short = self._write(file, own)
                yield number
                if is_cut_short:
                    return

    def _write(self, file: Any, events: Iterator[Event]) -> bool:
        held: list[Record] = []
        for _, stash, record in events:
            is_last = isinstance(record, End) or any(map(self.stops, record.summaries[0][2]))
            held += [record] if isinstance(record, Record) else []
            if held and (is_last or self.combine is None or len(held) == _COMBINED_BLOCKS):
                result = self.combine([one.result for one in held]) if self.combine else held[0].result
                _write_frame(file, [[one.summaries[0] for one in held], result])
                held = []
            if is_last:
                _write_frame(file, [*record, stash.commit()] if isinstance(record, End) else [None, 0, None])
                return not isinstance(record, End)
        return True

    def resume(self, shards: Sequence[Shard], folder: str, runner: Runner, advance: Advance) -> Iterator[Event]:
        finished = names_in(folder)
        missing = [shard for shard in shards if f"{shard.number}.shard" not in finished]
        if runner.is_ray:
            work: Any = runner.map(lambda shard: list(self._store([shard], folder, 1)), missing)
        else:
            work = self._store(missing, folder, runner.threads, advance)
        with closing(work):
            for shard in shards:
                if is_new := f"{shard.number}.shard" not in finished:
                    next(work)
                if runner.is_ray or not is_new:
                    advance(shard.size or 0)
                yield from _replay(shard, folder)


class _NewStash:
    """A shard's stash while it is being written. A stage that never uses it leaves no file."""

    def __init__(self, folder: str, name: str, cleanup: ExitStack) -> None:
        self._location, self._name, self._cleanup = f"{folder}/{name}", name, cleanup
        self._new: NewFile | None = None
        self._lock = threading.Lock()

    def append(self, data: Any) -> int:
        with self._lock:
            if self._new is None:
                self._new = NewFile(self._location)
                self._cleanup.callback(lambda: self._new.discard() if self._new else None)
            start = self._new.file.tell()
            self._new.file.write(data)
        return int(start)

    def commit(self) -> str | None:
        if self._new is None:
            return None
        self._new.commit()
        self._new = None
        return self._name


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgspec.msgpack.Ext(1, msgspec.msgpack.encode([value.dtype.str, value.shape, value.tobytes()]))


def _unpack_array(_: int, data: memoryview) -> np.ndarray:
    dtype, shape, content = msgspec.msgpack.decode(data)
    return np.frombuffer(content, dtype).reshape(shape).copy()


def _write_frame(file: Any, content: list[Any]) -> None:
    """The size is on both sides, so that the last frame can be found from the end."""
    size = len(frame := msgspec.msgpack.encode(content, enc_hook=_pack_array)).to_bytes(8, "little")
    file.write(size + frame + size)


def _replay(shard: Shard, folder: str) -> Iterator[Event]:
    with open_to_read(location := f"{folder}/{shard.number}.shard") as file:

        def read_frame() -> Any:
            size = int.from_bytes(file.read(8), "little")
            return msgspec.msgpack.decode(file.read(size + 8)[:size], ext_hook=_unpack_array)

        try:
            end = file.seek(-8, 2)
            last = file.seek(end - int.from_bytes(file.read(8), "little") - 8)
            digest, lines, name = read_frame()
            stash = name and StoredStash(f"{folder}/{name}")
            file.seek(0)
            while file.tell() < last:
                yield shard, stash, Record(*read_frame())
        except (msgspec.DecodeError, ValueError, TypeError, OSError):
            raise DataprepError(f"{location} is damaged. Delete it, and run again.") from None
    yield shard, stash, End(digest, lines)
