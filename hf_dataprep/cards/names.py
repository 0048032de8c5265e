"""How a card names what a job read."""

import re
from collections.abc import Mapping
from typing import Any

_OUTPUT_FILE = re.compile(r"(^|/)(data/)?\w+-\d{5}-of-\d{5}\.parquet$")
_IN_A_HUB_DATASET = re.compile(r"hf://datasets/(?P<id>[^/]+/[^/@]+)")


def source_name(input_name: str) -> str:
    """The files of a dataset go by the name of its folder or its repository."""
    if on_the_hub := _IN_A_HUB_DATASET.match(input_name):
        return on_the_hub["id"]
    return _OUTPUT_FILE.sub("", input_name) or input_name


def in_a_title(report: Mapping[str, Any], *roles: str, otherwise: str = "text") -> str:
    """Such as "a.jsonl", or "a.jsonl and 4 more". Rows in memory, or with a private name, get `otherwise`."""
    entries = [entry for entry in report["inputs"] if isinstance(entry, dict)]
    sources = [
        source_name(str(entry.get("name"))) for entry in entries if entry.get("role", "data") in (roles or ["data"])
    ]
    names = [name for name in dict.fromkeys(sources) if has_a_name(name)]
    if len(names) > 2:
        return f"{names[0]} and {len(names) - 1:,} more"
    return " and ".join(names) or otherwise


def has_a_name(name: object) -> bool:
    """A report describes in angle brackets what has no name, or none that it may give."""
    return isinstance(name, str) and not name.startswith("<")


def quoted(name: object, otherwise: str) -> str:
    return f"“{name}”" if has_a_name(name) else otherwise
