"""Where a job's work runs, and where its checkpoints go.

A key is a fingerprint of all that the values depend on, so changed inputs or options never meet old values.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

from hf_dataprep.engine.choice import Runner
from hf_dataprep.engine.progress import progress_bar
from hf_dataprep.io.fingerprints import fingerprint
from hf_dataprep.io.scan.checkpoints import CheckpointWriter, is_reusable, read_values
from hf_dataprep.io.scan.scratch import TemporaryScratch
from hf_dataprep.io.scan.stage import Task
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.work_folder import WorkFolder
from hf_dataprep.version import __version__

Item = TypeVar("Item")
Value = TypeVar("Value")

CHECKPOINT_FORMAT_VERSION = 2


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
    """Without a work folder, values go straight to the driver, and scratch is temporary."""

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
        verdicts = self.runner.map(is_reusable, [checkpoint_at(folder, number) for number in present])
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
    return fingerprint(CHECKPOINT_FORMAT_VERSION, __version__, key)


def _store_task(task: Task[Item, Value], item_and_checkpoint: tuple[Item, Location]) -> None:
    item, checkpoint = item_and_checkpoint
    writer = CheckpointWriter(checkpoint)
    try:
        writer.add(task.run(item, writer))
        writer.commit()
    finally:
        writer.discard()
