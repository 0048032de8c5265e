"""The Ray engine. Ray Data schedules a task for each item, and runs it again if its worker dies."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import msgspec

from hf_dataprep.errors import DataprepError

_ITEMS_A_TASK = 8


def _connect(address: str | None) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray.data
    except ImportError:
        raise DataprepError('The engine ray needs Ray. In the clone, run: pip install ".[ray]"') from None
    if not ray.is_initialized():
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError as error:
            raise DataprepError(f"No Ray cluster answers at {address}: {error} Check --ray-address.") from None
    return ray


@lru_cache(maxsize=1)
def _fetch(reference: Any) -> Any:
    """Once for each worker process, so that what a stage builds on first use serves all its tasks."""
    import ray

    return ray.cloudpickle.loads(ray.get(reference))


def _task(reference: Any, row: dict[str, Any]) -> dict[str, Any]:
    function, items = _fetch(reference)
    try:
        return {"outcome": msgspec.msgpack.encode([function(items[row["number"]]), None])}
    except (ValueError, OSError) as error:  # the user's to mend, so it travels as a message and is not retried
        return {"outcome": msgspec.msgpack.encode([None, str(error)])}


def map_on_ray(
    function: Callable[[Any], Any], items: Sequence[Any], address: str | None, limit: int | None
) -> Iterator[Any]:
    ray = _connect(address)
    # Scheduling is slow beside a shard's work, so a task takes several items once every core has some.
    cores = limit or max(int(ray.cluster_resources().get("CPU", 0)), 1)
    num_tasks = min(len(items), cores * max(1, len(items) // (cores * _ITEMS_A_TASK)))
    tasks = ray.data.from_items([{"number": number} for number in range(len(items))], override_num_blocks=num_tasks)
    context = tasks.context
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    compute = ray.data.TaskPoolStrategy(size=limit)
    # As bytes, since Ray would hand the workers read-only arrays, which kernels cannot use.
    work = ray.put(ray.cloudpickle.dumps((function, items)))
    outcomes = tasks.map(partial(_task, work), compute=compute, num_cpus=1)
    for batch in outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for value, error in map(msgspec.msgpack.decode, batch["outcome"].to_pylist()):
            if error is not None:
                raise DataprepError(error)
            yield value
