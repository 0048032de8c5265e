"""The earlier jobs that made a job's inputs, and what it inherits from them. Its report and its card give both."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TypedDict, TypeVar

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.privacy import hub_name, is_hub_id
from hf_dataprep.io.output.reports import Report, read_report
from hf_dataprep.io.sources.source import Source
from hf_dataprep.jobs.results import Result
from hf_dataprep.options import Options

Given = TypeVar("Given", bound=Options)
Made = TypeVar("Made", bound=Result)

_MOST_SOURCES = 100  # that are looked into for one option. A longer list is one of rows or of plain files
_MOST_NAMES = 5


class Step(TypedDict):
    command: str
    inputs: list[str]  # those on the Hub
    rows_in: int
    rows_out: int


def records_history(
    *, text_from: Sequence[str] = (), model_from: Sequence[str] = ()
) -> Callable[[Callable[[Given], Made]], Callable[[Given], Made]]:
    """Add `history`, `languages` and `base_model` to a job's report.

    `text_from` names the options whose languages the result has. `model_from` names those that may give its base model.
    """

    def decorate(job: Callable[[Given], Made]) -> Callable[[Given], Made]:
        @functools.wraps(job)
        def run(options: Given) -> Made:
            result = job(options)
            add_history(result, options, text_from, model_from)
            return result

        return run

    return decorate


def add_history(result: Result, options: Options, text_from: Sequence[str], model_from: Sequence[str] = ()) -> None:
    steps: list[Step] = []
    for earlier in _earlier_jobs(options.inputs()):
        steps += [step for step in [*_list_in(earlier, "history"), _as_step(earlier)] if step not in steps]
    texts = _earlier_jobs([getattr(options, name) for name in text_from])
    inherited = [code for earlier in texts for code in _list_in(earlier, "languages")]
    base_models = (_base_model(getattr(options, name)) for name in model_from)

    result.report["history"] = steps
    result.report["languages"] = result._languages() or list(dict.fromkeys(inherited))
    if model_from:
        result.report["base_model"] = next(filter(None, base_models), None)


def _earlier_jobs(values: Sequence[object]) -> Iterator[Report]:
    for value in values:
        if isinstance(value, Mapping):
            value = list(islice(value.values(), _MOST_SOURCES))
        several = value if isinstance(value, list | tuple) else [value]
        for item in islice(several, _MOST_SOURCES):
            if earlier := _earlier_job(item):
                yield earlier


def _earlier_job(given: object) -> Report | None:
    if isinstance(given, Result):
        return given.report
    location = given.location if isinstance(given, Source) else given
    if not isinstance(location, str | os.PathLike) or not os.path.isdir(os.path.expanduser(location)):
        return None
    try:
        return read_report(Path(location).expanduser())
    except DataprepError:  # it is no folder of ours
        return None


def _list_in(report: Report, key: str) -> list:
    """A stored report may be older than the key."""
    value = report.get(key)
    return value if isinstance(value, list) else []


def _as_step(report: Report) -> Step:
    names = [str(entry.get("name")) for entry in report["inputs"] if isinstance(entry, dict)]
    for key in ("base", "model"):
        if isinstance(report.get(key), dict):
            names.insert(0, str(report[key].get("name")))
    return Step(
        command=report["command"],
        inputs=list(dict.fromkeys(filter(None, map(hub_name, names))))[:_MOST_NAMES],
        rows_in=report.get("rows_in", 0),
        rows_out=report.get("rows_out", 0),
    )


def _base_model(given: object) -> str | None:
    """Its Hub id, or that of the model that it was made from. The Hub refuses any other name."""
    if isinstance(given, tuple) and given:
        return _base_model(given[0])
    name = getattr(given, "name_or_path", given)
    if earlier := _earlier_job(name):
        return earlier.get("base_model")
    return str(name) if is_hub_id(name) else None
