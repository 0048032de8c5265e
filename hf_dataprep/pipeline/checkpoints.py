"""Checkpoints hold what a worker made of a shard, and the work folder holds them.

    runs/<run name>/                    until that run's output is written
    scores/<inputs>-<their version>/    small values that later runs on the same inputs reuse

Below those, a folder is named by a fingerprint of all that its values depend on, so changed inputs or options never
meet old values. A checkpoint is one file, which appears only when it is finished:

    | scratch bytes and MessagePack values, as they came | index | the index's size | checksum |

The index says where the values are. The checksum covers all that is before it, and is verified before any reuse.
"""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import BinaryIO, TypeVar, get_origin

import msgspec
import numpy as np
import xxhash

from hf_dataprep.core.cache import fingerprint
from hf_dataprep.core.workers import Runner, progress_bar
from hf_dataprep.io.atomic import NewFile, naming_failures
from hf_dataprep.io.location import Location
from hf_dataprep.pipeline.scratch import Bytes, SavedScratch, Scratch, TemporaryScratch
from hf_dataprep.pipeline.stage import Task
from hf_dataprep.version import __version__

Item = TypeVar("Item")
Value = TypeVar("Value")

_FORMAT_VERSION = 2
_SIZE_BYTES = 8
_CHECKSUM_BYTES = 16


@dataclass(frozen=True)
class WorkFolder:
    location: Location

    def run(self, name: str) -> Location:
        return self.location / "runs" / name

    def scores(self, inputs: str, version: str) -> Location:
        """Both arguments are fingerprints. Scores of other versions of these inputs are of no more use, so they go."""
        scores = self.location / "scores"
        current = f"{inputs}-{version}"
        for name in scores.names():
            if name.startswith(f"{inputs}-") and name != current:
                (scores / name).remove_folder()
        return scores / current

    def kept_bytes(self) -> int:
        scores = self.location / "scores"
        if scores.filesystem is not None:
            return int(scores.filesystem.du(scores.path)) if scores.names() else 0
        total = 0
        for name in scores.files():
            with suppress(FileNotFoundError):  # another run may be tidying up
                total += os.path.getsize((scores / name).path)
        return total

    def remove_if_empty(self) -> None:
        if not self.location.is_local:
            return
        for folder in (self.location / "runs", self.location / "scores", self.location):
            with suppress(OSError):
                os.rmdir(folder.path)


class _Index(msgspec.Struct):
    values: list[tuple[int, int]]  # the start and size of each
    other_files: dict[str, str | None]  # what else was read, with each file's stamp
    is_complete: bool


class CheckpointWriter(Scratch):
    """It is also the scratch of the work that it stores. Call `commit` or `discard` at the end."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._file: NewFile | None = None
        self._size = 0
        self._checksum = xxhash.xxh3_128()
        self._lock = threading.Lock()
        self._index = _Index([], {}, is_complete=False)

    def append(self, data: Bytes) -> int:
        with self._lock, naming_failures(self._location):
            if self._file is None:
                self._file = NewFile(self._location)
            start = self._size
            self._file.file.write(data)
            self._checksum.update(data)
            self._size += memoryview(data).nbytes
        return start

    def read(self, starts: Sequence[int], sizes: Sequence[int]) -> list[bytes]:
        raise TypeError("A stage cannot read its own scratch. Only its value's receiver can.")

    def add(self, value: object, other_files: Iterable[str] = ()) -> None:
        content = msgspec.msgpack.encode(value, enc_hook=self._encode)
        self._index.values.append((self.append(content), len(content)))
        for name in other_files:
            self._index.other_files[name] = Location.parse(name).stamp()

    def commit(self, is_complete: bool = True) -> None:
        """One that is not complete ends at a bad row. The driver reports that row, and no later run reuses it."""
        self._index.is_complete = is_complete
        index = msgspec.msgpack.encode(self._index)
        self.append(index + len(index).to_bytes(_SIZE_BYTES, "little"))
        self.append(self._checksum.digest())
        if self._file is not None:
            self._file.commit()
            self._file = None

    def discard(self) -> None:
        if self._file is not None:
            self._file.discard()

    def _encode(self, value: object) -> object:
        if value is self:
            return "scratch"
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return [value.dtype.str, value.shape, value.tobytes()]
        raise TypeError(f"A stage's value cannot hold this {type(value).__name__}. See `Work`.")


def read_values(location: Location, kind: type[Value]) -> Iterator[Value]:
    scratch = SavedScratch(location)

    def decode(wanted: type, stored: list) -> object:
        if wanted is Scratch:
            return scratch
        if (get_origin(wanted) or wanted) is np.ndarray:
            dtype, shape, content = stored
            return np.frombuffer(content, dtype).reshape(shape).copy()
        return stored

    decoder = msgspec.msgpack.Decoder(kind, dec_hook=decode)
    with location.open() as file:
        for start, size in _read_index(file).values:
            file.seek(start)
            yield decoder.decode(file.read(size))


def _is_reusable(location: Location) -> bool:
    """Whether it is undamaged and complete, and the other files that went into it are as they were."""
    with location.open() as file:
        if not _has_right_checksum(file):
            return False
        index = _read_index(file)
    return index.is_complete and all(
        stamp is not None and Location.parse(name).stamp() == stamp for name, stamp in index.other_files.items()
    )


def _has_right_checksum(file: BinaryIO) -> bool:
    left = file.seek(0, 2) - _CHECKSUM_BYTES
    file.seek(0)
    checksum = xxhash.xxh3_128()
    while left > 0 and (content := file.read(min(left, 4 << 20))):
        checksum.update(content)
        left -= len(content)
    return file.read() == checksum.digest()


def _read_index(file: BinaryIO) -> _Index:
    index_end = file.seek(-_CHECKSUM_BYTES - _SIZE_BYTES, 2)
    size = int.from_bytes(file.read(_SIZE_BYTES), "little")
    file.seek(index_end - size)
    return msgspec.msgpack.decode(file.read(size), type=_Index)


def temporary_folder() -> str:
    """One that lasts until this process ends."""
    folder = tempfile.mkdtemp(prefix="hf-dataprep-")
    owner = os.getpid()

    def remove() -> None:
        if os.getpid() == owner:  # a forked worker inherits this hook
            shutil.rmtree(folder, ignore_errors=True)

    atexit.register(remove)
    return folder


def checkpoint_at(folder: Location, number: int) -> Location:
    return folder / f"{number}.checkpoint"


class Workspace:
    """Where a job's work runs. Without a work folder, values go straight to the driver, and scratch is temporary."""

    def __init__(self, runner: Runner) -> None:
        if runner.is_ray and not runner.engine.work_dir:
            runner = replace(runner, engine=replace(runner.engine, work_dir=temporary_folder()))
        self.runner = runner
        work_dir = runner.engine.work_dir
        self._work_folder = WorkFolder(Location.parse(work_dir)) if work_dir else None

    @cached_property
    def scratch(self) -> TemporaryScratch:
        return TemporaryScratch()

    @property
    def has_folder(self) -> bool:
        return self._work_folder is not None

    def run_folder(self, key: object) -> Location | None:
        """For checkpoints that only this run, or a later try at it, will use."""
        if self._work_folder is None:
            return None
        return self._work_folder.run(self.runner.engine.run_name) / _folder_name(key)

    def kept_folder(self, key: object, input_names: object, input_versions: object) -> Location | None:
        """For checkpoints that outlast the run."""
        if self._work_folder is None:
            return None
        return self._work_folder.scores(fingerprint(input_names), _folder_name(input_versions)) / _folder_name(key)

    def finished(self, folder: Location, numbers: Sequence[int]) -> set[int]:
        """Which of these checkpoints are there and can be reused. The workers verify them."""
        names = folder.names()
        present = [number for number in numbers if checkpoint_at(folder, number).name in names]
        verdicts = self.runner.map(_is_reusable, [checkpoint_at(folder, number) for number in present])
        return {number for number, is_good in zip(present, verdicts, strict=True) if is_good}

    def run(self, task: Task[Item, Value], items: Sequence[Item]) -> Iterator[Value]:
        """The task's value for each item, in order. Like a stage, it resumes and runs on Ray."""
        if not self.runner.is_ray:
            task.prepare()
        with progress_bar(task.label, len(items), " parts") as bar:
            for value in self._values(task, items):
                bar.update(1)
                yield value

    def _values(self, task: Task[Item, Value], items: Sequence[Item]) -> Iterator[Value]:
        folder = self.run_folder((task, list(items)))
        if folder is None:
            yield from self.runner.map(partial(task.run, scratch=self.scratch), items)
            return
        finished = self.finished(folder, range(len(items)))
        missing = [(item, checkpoint_at(folder, i)) for i, item in enumerate(items) if i not in finished]
        with closing(self.runner.map(partial(_store_task, task), missing)) as storing:
            for number in range(len(items)):
                if number not in finished:
                    next(storing)
                yield from read_values(checkpoint_at(folder, number), task.value_type)


def _folder_name(key: object) -> str:
    return fingerprint(_FORMAT_VERSION, __version__, key)


def _store_task(task: Task[Item, Value], item_and_checkpoint: tuple[Item, Location]) -> None:
    item, checkpoint = item_and_checkpoint
    writer = CheckpointWriter(checkpoint)
    try:
        writer.add(task.run(item, writer))
        writer.commit()
    finally:
        writer.discard()
