"""Runs a function over items, on threads or on Ray, and shows its progress."""

import logging
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar, get_args

import msgspec

from hf_dataprep.core.wording import size_in_words
from hf_dataprep.errors import DataprepError, check_choice, check_whole, printable

if TYPE_CHECKING:
    from ray import ObjectRef


Item = TypeVar("Item")
Value = TypeVar("Value")
EngineName = Literal["local", "ray"]

_ITEMS_A_TASK = 8
_SECONDS_BETWEEN_LINES = 60


class unlocked_cached_property(Generic[Value]):
    """For what each worker works out for its own batch.

    In Python 3.11, `functools.cached_property` holds one lock for all instances, so the workers would take turns.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._compute(instance)
        vars(instance)[self._compute.__name__] = value
        return value


class Progress(Protocol):
    """Something that is told how much more work is done."""

    def update(self, amount: int, /) -> object: ...


class NoProgress:
    """For work that nobody watches, such as a Ray task."""

    def update(self, amount: int, /) -> None:
        pass


class _ProgressLines:
    """For a log, where a bar cannot redraw itself."""

    def __init__(self, label: str, total: int | None, unit: str) -> None:
        self._label = printable(label)
        self._total = total
        self._unit = unit
        self._done = 0
        self._started = self._last_line = time.monotonic()
        self._lock = threading.Lock()

    def update(self, amount: int, /) -> None:
        with self._lock:
            self._done += amount
            now = time.monotonic()
            if now - self._last_line < _SECONDS_BETWEEN_LINES:
                return
            self._last_line = now
            counts = [self._done, self._total] if self._total else [self._done]
            if self._unit == "B":
                done = " of ".join(map(size_in_words, counts))
            else:
                done = " of ".join(f"{count:,}" for count in counts) + self._unit
            minutes = (now - self._started) / 60
            with suppress(OSError):  # a log that is full or closed is no reason to lose the work
                print(f"{self._label}: {done}, after {minutes:,.0f} min", file=sys.stderr, flush=True)


def progress_bar(label: str, total: int | None, unit: str = "B") -> AbstractContextManager[Progress]:
    """On a terminal, a bar once the work has taken a second. Elsewhere, a plain line after each minute."""
    if sys.stderr is None:
        return nullcontext(NoProgress())
    if not sys.stderr.isatty():
        return nullcontext(_ProgressLines(label, total, unit))
    from tqdm import tqdm

    return tqdm(desc=label, total=total, unit=unit, unit_scale=True, delay=1, leave=False)


def in_groups_of(items: Iterable[Item], least_size: int, size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Consecutive items. Each group but the last reaches `least_size`."""
    group: list[Item] = []
    size = 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if size >= least_size:
            yield group
            group = []
            size = 0
    if group:
        yield group


def map_ordered(function: Callable[[Item], Value], items: Iterable[Item], workers: int) -> Generator[Value, None, None]:
    """Like `map`, on threads, reading only a few items ahead so that memory stays flat. Hot loops release the GIL."""
    if workers == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="hf-dataprep")
    pending: deque[Future[Value]] = deque()
    try:
        for future in _submitted(pool, function, items):
            pending.append(future)
            if len(pending) > 2 * workers or pending[0].done():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _submitted(
    pool: ThreadPoolExecutor, function: Callable[[Item], Value], items: Iterable[Item]
) -> Iterator[Future[Value]]:
    """A failure to make an item waits its turn, behind the values of the items before it."""
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:
        failed: Future[Value] = Future()
        failed.set_exception(error)
        yield failed


def take_turns(streams: Iterator[Iterator[Item]], at_once: int) -> Generator[Item, None, None]:
    """An item from each of `at_once` streams in turn, each made ahead on a thread. A stream that ends is replaced."""
    with ThreadPoolExecutor(at_once, thread_name_prefix="hf-dataprep-reader") as pool:

        def next_item(stream: Iterator[Item]) -> Item | None:
            return next(stream, None)

        turns = deque((stream, pool.submit(next_item, stream)) for stream in islice(streams, at_once))
        while turns:
            stream, coming = turns.popleft()
            item = coming.result()
            following = next(streams, None) if item is None else stream
            if following is not None:
                turns.append((following, pool.submit(next_item, following)))
            if item is not None:
                yield item


def _map_on_ray(
    function: Callable[[Item], Value], items: Sequence[Item], address: str | None, most_tasks_at_once: int | None
) -> Generator[Value, None, None]:
    """Ray Data schedules a task for each few items, and runs it again if its worker dies."""
    _connect(address)
    import ray.data

    cores = most_tasks_at_once or max(int(ray.cluster_resources().get("CPU", 0)), 1)
    numbers = [{"number": number} for number in range(len(items))]
    tasks = ray.data.from_items(numbers, override_num_blocks=_number_of_tasks(len(items), cores))
    tasks.context.execution_options.preserve_order = True
    tasks.context.enable_progress_bars = False
    tasks.context.print_on_execution_start = False

    # As bytes, since Ray would hand the workers read-only arrays, which kernels cannot use.
    work = ray.put(ray.cloudpickle.dumps((function, items)))
    compute = ray.data.TaskPoolStrategy(size=most_tasks_at_once)
    outcomes = tasks.map(partial(_run_item, work), compute=compute, num_cpus=1)
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        for batch in outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for outcome in batch["outcome"].to_pylist():
                value, error = msgspec.msgpack.decode(outcome)
                if error is not None:
                    raise DataprepError(error)
                yield value
    finally:
        logger.setLevel(level)


def _connect(address: str | None) -> None:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray.data
    except ImportError:
        raise DataprepError('The engine ray needs Ray. In the clone, run: pip install ".[ray]"') from None
    if ray.is_initialized():
        return
    try:
        ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError as error:
        raise DataprepError(f"No Ray cluster answers at {address}: {error} Check the address.") from None


def _number_of_tasks(num_items: int, cores: int) -> int:
    """Scheduling is slow beside a shard's work, so a task takes several items once every core has some."""
    tasks_a_core = max(1, num_items // (cores * _ITEMS_A_TASK))
    return min(num_items, cores * tasks_a_core)


@lru_cache(maxsize=1)
def _fetch(work: "ObjectRef") -> tuple[Callable[[object], object], Sequence[object]]:
    """Once for each worker process, so that what a stage builds on first use serves all its tasks."""
    import ray

    function, items = ray.cloudpickle.loads(ray.get(work))
    return function, items


def _run_item(work: "ObjectRef", row: dict[str, int]) -> dict[str, bytes]:
    function, items = _fetch(work)
    try:
        outcome = [function(items[row["number"]]), None]
    except (DataprepError, OSError) as error:  # the user's to mend, so it travels as a message and is not retried
        outcome = [None, str(error)]
    return {"outcome": msgspec.msgpack.encode(outcome)}


@dataclass(frozen=True)
class Engine:
    """Give this as a job's `engine=` when "local" or "ray" is not enough.

    A work folder's `runs/` holds the finished shards, which a command removes once its output is written. `scores/`
    holds the weights of `select`, at 12 bytes a row, and stays until the input changes or you delete it. Work on a URL
    is reused only if its server gives an ETag or a time of change. Rows that are in memory are never stored or sent to
    Ray, so give each job of a chain the same engine. `pack` reads each chat from the work folder with a request of its
    own, so prefer a disk to a bucket. Ray asks for an authentication token on every node.

    Two caches lie outside it, and are safe to delete. Compiled kernels are kept beside the package, or in
    `NUMBA_CACHE_DIR`. Opened tokenizers are kept in `~/.cache/hf_dataprep`, or in `HF_DATAPREP_CACHE`.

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
            return _map_on_ray(function, items, self.engine.address, self.workers)
        return map_ordered(function, items, self.threads)
