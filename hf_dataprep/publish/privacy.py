"""A report as it is saved. A saved folder may be pushed, so it tells nothing of an input whose rows it does not hold.

Numbers are kept. A string is kept only where this file says that it is safe, so a job's new key is withheld until it is
listed here. A key is written as its path, such as `savings.text`. The items of a list have the path of the list.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from hf_dataprep.io.guard import REPORT_FORMAT_VERSION
from hf_dataprep.publish.reports import Report

_LOCAL = "<local>"  # in place of a name

# These hold our own words, digests, or text that the folder holds anyway.
_SAFE = (
    "package_version",
    "algorithm_version",
    "command",
    "files",
    "languages",
    "base_model",
    "labels",
    "*digest",
    "*.role",
    "*.reason",
    "*.kind",
    "*.class",
    "*dtype",
    "*.precision",
    "kinds",
    "encoder",
    "warnings",
    "advice.notes",
    "megatron.prefix",
    "history.command",
    "limits.*.column",
    "limits.*.figure",
    "limits.*.removed_if",
    "savings.text",
    "control.text",
    "cost.text",
    "compression.text",
    "near_cut_off.picked.excerpt",
    "sources.name",
    "training_data.*",
    "inputs.folder.read_as",
    "options.*",
)
# These name an input, and come before the above.
_NAMES = (
    "inputs.name",
    "inputs.folder.name",
    "skipped*.input",
    "history.inputs",
    "base.name",
    "model.name",
    "compression.tokenizers.name",
    "options.tokenizer",
    "options.model",
    "options.mix",
    "options.media_root",
)
# With their words gone, these would say nothing.
_LEFT_OUT = (
    "example",
    "ngrams.favoured",
    "ngrams.disfavoured",
    "control.examples",
    "options.target_text_columns",
    "inputs.folder.passed_over_files",
)
# These describe rows that were left out, so only their presence is kept.
_WITHHELD = ("options.keep", "options.drop")

# An evaluation's tables, with what the keys at each depth name.
_TABLES_BY_NAME = {
    "texts": ["text"],
    "bits_per_byte": ["model", "text"],
    "tokens": ["model", "text"],
    "tokens_per_word": ["model", "text"],
    "altered_windows": ["model", "text"],
    "seen_in_training": ["model", "text"],
    "training_data": ["model"],
    "generation": ["model", "text"],
    "differences": ["model", "model", "text"],
}

_MAKING_VOCABULARIES = {"train-tokenizer", "extend-vocab", "prune-vocab"}

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_IN_A_HUB_REPOSITORY = re.compile(r"hf://(datasets/)?[^/]+/[^/]+")
_HUB_SPLIT = re.compile(rf"{_HUB_ID.pattern}:[\w.-]*:[\w.-]+")
_DESCRIPTION = re.compile(r"<[\w -]+>|this tokenizer")  # ours, of something that has no name
_PLACE = re.compile(r"\b(line|row|item) \d+$")


def as_published(report: Report) -> Report:
    """It takes a report of any version, and changes nothing in one that it gave."""
    held = {entry.get("name") for entry in _dicts_in(report.get("inputs")) if entry.get("rows_held")}
    if isinstance(report.get("bits_per_byte"), dict):
        report = _with_numbered_names(report)
    return _safe_part(report, "", held) | {"format_version": REPORT_FORMAT_VERSION}


def what_it_reveals(report: Report) -> list[str]:
    """What a model's own files tell of the text that it was made from. Its card says so, and so does a push."""
    notes = []
    is_trained = report["command"] == "train"
    earlier_commands = {step.get("command") for step in _dicts_in(report.get("history"))}
    if "vocab_size" in report or (is_trained and earlier_commands & _MAKING_VOCABULARIES):
        notes.append("A vocabulary is made of its text: any word or name that is frequent there may be a token.")
    if is_trained:
        notes.append("A model may repeat the text that it was trained on.")
    if "buckets_used" in report:
        notes.append("A DSIR model's counts show whether a phrase is likely to occur in its target or its corpus.")
    return notes


def hub_name(name: str) -> str | None:
    """The repository that an input came from, if any. The names of the files in it may be as private as its rows."""
    if repository := _IN_A_HUB_REPOSITORY.match(name):
        return repository[0]
    return name if _HUB_SPLIT.fullmatch(name) or is_hub_id(name) else None


def is_hub_id(name: object) -> bool:
    """A relative path can look like one, but only what came from the Hub has a folder in the client's cache."""
    if not isinstance(name, str) or not _HUB_ID.fullmatch(name) or os.path.exists(name):
        return False
    from huggingface_hub import constants

    folder = name.replace("/", "--")
    return any(os.path.isdir(f"{constants.HF_HUB_CACHE}/{kind}--{folder}") for kind in ("models", "datasets"))


def _safe_part(value: Any, path: str, held: Collection[object]) -> Any:
    if isinstance(value, Mapping):
        if path == "sources" and not (value.get("tokens") or value.get("validation_tokens")):
            value = {**value, "name": _LOCAL}  # an entry of a mix that gave nothing
        paths = {key: f"{path}.{key}" if path else key for key in value}
        return {key: _safe_part(value[key], inner, held) for key, inner in paths.items() if inner not in _LEFT_OUT}
    if isinstance(value, list | tuple):
        return [_safe_part(item, path, held) for item in value]
    if not isinstance(value, str):
        return value
    if _matches(path, _NAMES):
        return value if value in held else _public_name(value)
    if path in _WITHHELD or (path == "options.text_columns" and not held):
        return _LOCAL
    if path.endswith(".place"):  # it may start with the name of a file or a sheet
        return place[0] if (place := _PLACE.search(value)) else None
    return value if _matches(path, _SAFE) else None


def _matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def _public_name(name: str) -> str:
    return name if _DESCRIPTION.fullmatch(name) else hub_name(name) or _LOCAL


def _with_numbered_names(report: Report) -> Report:
    """An evaluation's models and texts go by their place, as in "model 2", unless the user gave them a label."""
    labels = report.get("labels") or ()
    aliases = {}
    for kind, table in {"model": "bits_per_byte", "text": "texts"}.items():
        aliases[kind] = {
            name: name if name in labels or is_hub_id(name) else f"{kind} {number}"
            for number, name in enumerate(report[table], 1)
        }

    def renamed(table: Any, kinds: list[str]) -> Any:
        if not kinds:
            return table
        return {aliases[kinds[0]][name]: renamed(inner, kinds[1:]) for name, inner in table.items()}

    tables = {key: renamed(report[key], kinds) for key, kinds in _TABLES_BY_NAME.items() if key in report}
    inputs = [entry | {"role": aliases["text"].get(entry.get("role"))} for entry in _dicts_in(report["inputs"])]
    return report | tables | {"inputs": inputs}


def _dicts_in(items: object) -> list[dict[str, Any]]:
    """A stored report may be damaged."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
