"""The local engine: threads, since the hot loops release the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Generic, TypeVar

from hf_dataprep.errors import check_choice, check_whole

Item = TypeVar("Item")
Value = TypeVar("Value")

ENGINES = ("local",)


def count_workers(workers: int | None, engine: str = "local") -> int:
    """The number asked for, or else the cores that this process may use."""
    check_choice("engine", engine, ENGINES)
    if workers is not None:
        return check_whole("workers", workers, 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ordered(function: Callable[[Item], Value], items: Iterable[Item], workers: int) -> Iterator[Value]:
    """Like `map`, on threads, reading only a few items ahead so that memory stays flat."""
    if workers == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="hf-dataprep")
    pending: deque[Future[Value]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class PerThread(Generic[Value]):
    """One running total for each worker, to be added up at the end. A pickled copy starts empty."""

    def __init__(self, create: Callable[[], Value]) -> None:
        self._create = create
        self._values: dict[int, Value] = {}

    def mine(self) -> Value:
        thread = threading.get_ident()
        if thread not in self._values:
            self._values[thread] = self._create()
        return self._values[thread]

    def all(self) -> list[Value]:
        return list(self._values.values())

    def __reduce__(self) -> tuple[type, tuple[Callable[[], Value]]]:
        return PerThread, (self._create,)


@contextmanager
def in_background(function: Callable[..., object], *arguments: object) -> Iterator[None]:
    """Run a call beside the `with` block, and raise its error, if any, at the end."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, *arguments)
        yield
        future.result()
