"""The Ray engine. Ray Data schedules a task for each few items, and runs it again if its worker dies."""

import logging
import os
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, TypeVar

import msgspec

from hf_dataprep.errors import DataprepError

if TYPE_CHECKING:
    from ray import ObjectRef

Item = TypeVar("Item")
Value = TypeVar("Value")

_ITEMS_A_TASK = 8


def map_on_ray(
    function: Callable[[Item], Value], items: Sequence[Item], address: str | None, most_tasks_at_once: int | None
) -> Generator[Value, None, None]:
    _connect(address)
    import ray.data

    cores = most_tasks_at_once or max(int(ray.cluster_resources().get("CPU", 0)), 1)
    numbers = [{"number": number} for number in range(len(items))]
    tasks = ray.data.from_items(numbers, override_num_blocks=_number_of_tasks(len(items), cores))
    tasks.context.execution_options.preserve_order = True
    tasks.context.enable_progress_bars = False
    tasks.context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)

    # As bytes, since Ray would hand the workers read-only arrays, which kernels cannot use.
    work = ray.put(ray.cloudpickle.dumps((function, items)))
    compute = ray.data.TaskPoolStrategy(size=most_tasks_at_once)
    outcomes = tasks.map(partial(_run_item, work), compute=compute, num_cpus=1)
    for batch in outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for outcome in batch["outcome"].to_pylist():
            value, error = msgspec.msgpack.decode(outcome)
            if error is not None:
                raise DataprepError(error)
            yield value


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
