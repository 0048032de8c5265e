"""Where a job runs, and where it keeps finished work."""

import os
from collections.abc import Callable, Generator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, TypeVar, get_args

from hf_dataprep.engine.threads import map_ordered
from hf_dataprep.errors import DataprepError, check_choice, check_whole

Item = TypeVar("Item")
Value = TypeVar("Value")

EngineName = Literal["local", "ray"]


@dataclass(frozen=True)
class Engine:
    """Give this as a job's `engine=` when "local" or "ray" is not enough.

    Args:
        address: A Ray cluster to join. Without it, Ray's own rules find one, or start one on this machine.
        work_dir: A folder or URL for checkpoints, from which a job that was stopped goes on. Every Ray node must
            reach it. A result reads from it, so delete it only after saving.
        run_name: Its subfolder for this run. Scores are kept apart from that, and shared between runs.

    Example:
        engine = hd.Engine("ray", address="head:6379", work_dir="s3://bucket/work")
        hd.select("s3://bucket/crawl", "legal.jsonl", fraction=0.01, engine=engine).save("s3://bucket/picked")
    """

    name: EngineName = "local"
    _: KW_ONLY
    address: str | None = None
    work_dir: str | os.PathLike[str] | None = None
    run_name: str = "run"

    def __post_init__(self) -> None:
        check_choice("engine", self.name, get_args(EngineName))
        if self.address and self.name != "ray":
            raise DataprepError('A Ray address needs `engine="ray"`.')


@dataclass(frozen=True)
class Runner:
    """An engine, and how much of it to use."""

    workers: int | None = 1  # threads, or the most Ray tasks at once; None for one a core
    engine: Engine = Engine()

    @classmethod
    def choose(cls, workers: int | None, engine: EngineName | Engine = "local") -> "Runner":
        if workers is not None:
            workers = check_whole("workers", workers, 1)
        return cls(workers, engine if isinstance(engine, Engine) else Engine(engine))

    @property
    def threads(self) -> int:
        if self.workers:
            return self.workers
        if hasattr(os, "sched_getaffinity"):  # a container may allow fewer cores than the machine has
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    @property
    def is_ray(self) -> bool:
        return self.engine.name == "ray"

    def in_process(self) -> "Runner":
        """On threads, and with no checkpoints."""
        return replace(self, engine=Engine())

    def map(self, function: Callable[[Item], Value], items: Sequence[Item]) -> Generator[Value, None, None]:
        """In order. On Ray, the values must be small and plain: numbers, strings and lists."""
        if self.is_ray and items:
            from hf_dataprep.engine.ray_data import map_on_ray

            return map_on_ray(function, items, self.engine.address, self.workers)
        return map_ordered(function, items, self.threads)
