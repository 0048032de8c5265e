"""The command that `inspect` suggests next. For what is in memory, it is a line of Python."""

import os
import shlex
import subprocess
from dataclasses import fields
from itertools import count
from typing import NamedTuple

from hf_dataprep.chat.media import MEDIA_COLUMNS
from hf_dataprep.core.options import declarations
from hf_dataprep.inspection.figures import SampledRows
from hf_dataprep.inspection.options import InspectOptions
from hf_dataprep.inspection.subject import Subject
from hf_dataprep.io.location import without_credentials
from hf_dataprep.io.source import Source
from hf_dataprep.pipeline.jobs import JOBS
from hf_dataprep.pipeline.kept import PASSAGE_COLUMN
from hf_dataprep.publish.privacy import hub_name
from hf_dataprep.publish.reports import Report
from hf_dataprep.tokenizer.options import is_location

_SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LEAST_DOCUMENTS_TO_SPLIT = 100
_READY_TO_PACK = ("clean", "dedup", "select", "split")
# What follows these needs data that only the user can name, so the suggestion is its help.
_HELP_AFTER = {
    "fit-dsir": "select",
    "train-tokenizer": "tokenize",
    "extend-vocab": "pack",
    "prune-vocab": "pack",
    "pack": "train",
    "train": "evaluate",
}
_OUT = {"clean": "cleaned", "split": "parts", "pack": "packs", "train": "trained"}


class _Step(NamedTuple):
    job: str
    options: dict[str, object] | None  # None asks for its help


def next_command(subject: Subject, report: Report, options: InspectOptions, sampled: SampledRows | None) -> str:
    step = _choose(subject, report, options, sampled)
    if not subject.sources:
        return _in_python(step, "result" if subject.result else "data")
    words = _as_words(step, subject.sources)
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _choose(subject: Subject, report: Report, options: InspectOptions, sampled: SampledRows | None) -> _Step:
    tokenizer = os.fsdecode(options.tokenizer) if is_location(options.tokenizer) else None
    if subject.command == "pack" and subject.job:
        model = tokenizer or str(subject.job["options"].get("tokenizer"))
        is_model = os.path.isfile(os.path.join(model, "config.json")) or hub_name(model) == model
        return _Step("train", {"model": model} if is_model else None)
    if subject.job and sampled is not None and not len(sampled.sample.batch):
        return _Step(str(subject.command), None)  # nothing is left to go on with
    if sampled is None or not report.get("text_bytes"):
        return _Step(_HELP_AFTER.get(str(subject.command), "push" if subject.job else "convert"), None)

    chosen: dict[str, object] = {"text_columns": text_columns_of(subject, options)}
    if subject.command not in _READY_TO_PACK or (subject.command == "dedup" and report["personal_data"]):
        on_error = sampled.sample.has_bad_rows and "skip"
        return _Step("clean", chosen | {"on_error": on_error, "redact": bool(report["personal_data"])})
    passages = sampled.column(PASSAGE_COLUMN)
    documents = len(sampled.rows) if passages is None else passages.to_pylist().count(0)
    if subject.command != "split" and documents >= _LEAST_DOCUMENTS_TO_SPLIT:
        return _Step("split", chosen)
    if any(name.lower() in MEDIA_COLUMNS for name in sampled.sample.batch.columns):
        return _Step("pack", None)  # the tokenizer must be that of the user's own vision model
    chats = report.get("chats", {})
    has_tools = bool(chats.get("rows_with_tools") or chats.get("rows_with_calls"))
    return _Step("pack", chosen | {"tokenizer": tokenizer or _SMALL_MODEL, "chat_template": has_tools and "tools"})


def text_columns_of(subject: Subject, options: InspectOptions) -> str | list[str] | None:
    """A result's rows keep the columns that its job was told to read."""
    columns = options.text_columns
    if columns is None and subject.job and subject.command in _READY_TO_PACK:
        columns = subject.job["options"].get("text_columns")
    names = [columns] if isinstance(columns, str) else list(columns or ())
    return names[0] if len(names) == 1 else names or None


def _in_python(step: _Step, argument: str) -> str:
    function = f"hd.{JOBS[step.job].function_name}"
    if step.options is None:
        return f"help({function})"
    keywords = [f"{name}={value!r}" for name, value in step.options.items() if value]
    return f"{function}({', '.join([argument, *keywords])})"


def _as_words(step: _Step, sources: list[Source]) -> list[str]:
    words = ["hf-dataprep", step.job]
    if step.options is None:
        return [*words, "--help"]
    words += map(_as_argument, sources)
    declared = declarations(JOBS[step.job].load_options() or object)
    reading = [one.name for one in fields(Source) if one.name not in ("location", "config", "split", "revision")]
    values = {name: getattr(sources[0], name) for name in reading} | step.options | {"out": _unused(_OUT[step.job])}
    for name, value in values.items():
        flag = declared[name].flags[0] if name in declared else f"--{name.replace('_', '-')}"
        for item in filter(None, value if isinstance(value, list | tuple) else [value]):
            words += [flag] if item is True else [flag, r"\t" if item == "\t" else str(item)]
    return words


def _as_argument(source: Source) -> str:
    location = without_credentials(os.fsdecode(source.location))
    if source.config or source.split:
        config = "" if os.path.isdir(location) else f":{source.config or ''}"
        location += config + (f":{source.split}" if source.split else "")
    return f"./{location}" if location.startswith("-") and location != "-" else location


def _unused(name: str) -> str:
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(one for one in names if not os.path.lexists(one))
