"""The earlier jobs that made a job's inputs, and what it inherits from them. Its report and its card give both."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar

from hf_dataprep.cards.names import origin_of, source_name
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.output.reports import Report, read_report
from hf_dataprep.io.sources.source import Source
from hf_dataprep.io.storage.names import public_name
from hf_dataprep.jobs.results import Result
from hf_dataprep.options import Options

Given = TypeVar("Given", bound=Options)
Made = TypeVar("Made", bound=Result)

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MOST_SOURCES = 100  # that are looked into for one option. A longer list is one of rows or of plain files
_MOST_NAMES = 5


class Step(TypedDict):
    command: str
    output: str | None  # its folder, if it was saved
    inputs: list[str]
    origin: str  # of its rows, for the titles of later cards
    rows_in: int
    rows_out: int


class _Earlier(NamedTuple):
    report: Report
    folder: str | None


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
        steps += [step for step in [*_list_in(earlier.report, "history"), _as_step(earlier)] if step not in steps]
    texts = _earlier_jobs([getattr(options, name) for name in text_from])
    inherited = [code for earlier in texts for code in _list_in(earlier.report, "languages")]
    base_models = (_base_model(getattr(options, name)) for name in model_from)

    result.report["history"] = steps
    result.report["languages"] = result._languages() or list(dict.fromkeys(inherited))
    if model_from:
        result.report["base_model"] = next(filter(None, base_models), None)


def _earlier_jobs(values: Sequence[object]) -> Iterator[_Earlier]:
    for value in values:
        if isinstance(value, Mapping):
            value = list(islice(value.values(), _MOST_SOURCES))
        several = value if isinstance(value, list | tuple) else [value]
        for item in islice(several, _MOST_SOURCES):
            if earlier := _earlier_job(item):
                yield earlier


def _earlier_job(given: object) -> _Earlier | None:
    if isinstance(given, Result):
        return _Earlier(given.report, None)
    location = given.location if isinstance(given, Source) else given
    if not isinstance(location, str | os.PathLike) or not os.path.isdir(os.path.expanduser(location)):
        return None
    try:
        return _Earlier(read_report(Path(location).expanduser()), public_name(location))
    except DataprepError:  # it is no folder of ours
        return None


def _list_in(report: Report, key: str) -> list:
    """A stored report may be older than the key."""
    value = report.get(key)
    return value if isinstance(value, list) else []


def _as_step(earlier: _Earlier) -> Step:
    report = earlier.report
    names = [str(entry.get("name")) for entry in report["inputs"] if isinstance(entry, dict)]
    for key in ("base", "model"):
        if isinstance(report.get(key), dict):
            names.insert(0, str(report[key].get("name")))
    return Step(
        command=report["command"],
        output=earlier.folder,
        inputs=list(dict.fromkeys(map(source_name, names)))[:_MOST_NAMES],
        origin=origin_of(report),
        rows_in=report.get("rows_in", 0),
        rows_out=report.get("rows_out", 0),
    )


def _base_model(given: object) -> str | None:
    """Its Hub id, or that of the model that it was made from. The Hub refuses any other name."""
    if isinstance(given, tuple) and given:
        return _base_model(given[0])
    name = getattr(given, "name_or_path", given)
    if earlier := _earlier_job(name):
        return earlier.report.get("base_model")
    is_hub_id = isinstance(name, str) and _HUB_ID.fullmatch(name) and not os.path.exists(name)
    return str(name) if is_hub_id else None
