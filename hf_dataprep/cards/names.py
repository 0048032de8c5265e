"""How a card names what a job read."""

import re
from collections.abc import Mapping, Sequence

_OUTPUT_FILE = re.compile(r"(^|/)(data/)?\w+-\d{5}-of-\d{5}\.parquet$")
_IN_A_HUB_DATASET = re.compile(r"hf://datasets/(?P<id>[^/]+/[^/@]+)")


def source_name(input_name: str) -> str:
    """The files of a dataset go by the name of its folder or its repository."""
    if on_the_hub := _IN_A_HUB_DATASET.match(input_name):
        return on_the_hub["id"]
    return _OUTPUT_FILE.sub("", input_name) or input_name


def in_a_title(inputs: Sequence[Mapping[str, object]], *roles: str, otherwise: str = "text") -> str:
    """Such as "a.jsonl", or "a.jsonl and 4 more". Rows that were in memory have no name, and get `otherwise`."""
    wanted = [entry for entry in inputs if entry.get("role", "data") in (roles or ["data"])]
    names = [name for name in dict.fromkeys(source_name(str(entry["name"])) for entry in wanted) if name[0] != "<"]
    if len(names) > 2:
        return f"{names[0]} and {len(names) - 1:,} more"
    return " and ".join(names) or otherwise
