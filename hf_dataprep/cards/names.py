"""How a card names what a job read."""

import re
from collections.abc import Mapping
from typing import Any

_SELECTION = "a selection from "
_OUTPUT_FILE = re.compile(r"(^|/)(data/)?\w+-\d{5}-of-\d{5}\.parquet$")
_IN_A_HUB_DATASET = re.compile(r"hf://datasets/(?P<id>[^/]+/[^/@]+)")


def source_name(input_name: str) -> str:
    """The files of a dataset go by the name of its folder or its repository."""
    if on_the_hub := _IN_A_HUB_DATASET.match(input_name):
        return on_the_hub["id"]
    return _OUTPUT_FILE.sub("", input_name) or input_name


def in_a_title(report: Mapping[str, Any], *roles: str, otherwise: str = "text") -> str:
    """Such as "a.jsonl", or "a.jsonl and 4 more". Rows that were in memory have no name, and get `otherwise`.

    What an earlier job made goes by where its rows came from, since a folder's name tells a visitor little.
    """
    origins = _origins(report.get("history"))
    entries = [entry for entry in report["inputs"] if isinstance(entry, dict)]
    sources = [
        source_name(str(entry.get("name"))) for entry in entries if entry.get("role", "data") in (roles or ["data"])
    ]
    names = [name for name in dict.fromkeys(origins.get(name, name) for name in sources) if not name.startswith("<")]
    if len(names) > 2:
        return f"{names[0]} and {len(names) - 1:,} more"
    starts_with_a_phrase = bool(names) and names[0].startswith(_SELECTION)  # "and" would seem to go on with it
    return (", plus " if starts_with_a_phrase else " and ").join(names) or otherwise


def origin_of(report: Mapping[str, Any]) -> str:
    """Where the rows that a job wrote came from, such as "a selection from a.jsonl". It is empty if nothing tells."""
    names = in_a_title(report, "data", "raw", otherwise="")
    return _SELECTION + names if names and report["command"] == "select" else names


def _origins(history: object) -> dict[str, str]:
    """By the name that each step's output has as an input."""
    steps = [step for step in history if isinstance(step, dict)] if isinstance(history, list) else []
    origins: dict[str, str] = {}
    for step in steps:
        name = str(step.get("output") or f"<result of {step.get('command')}>")
        origin = str(step.get("origin") or name)
        origins[name] = origin if origins.get(name, origin) == origin else name  # two steps may share a name
    return origins
