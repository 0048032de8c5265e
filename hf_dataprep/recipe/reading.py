"""Reads a recipe, and checks all of it before any work starts."""

import re
from dataclasses import dataclass
from pathlib import Path

from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.sources.source import Source
from hf_dataprep.io.sources.yaml_files import read_yaml
from hf_dataprep.io.storage.guard import check_folder, overlap
from hf_dataprep.io.storage.location import Location
from hf_dataprep.jobs.options import named_locations
from hf_dataprep.recipe.steps import Step, read_step

FORMAT_VERSION = 1
_KEYS = ("version", "out", "steps")
_BRACE_IN_BRACKETS = "but got '{'"  # what YAML says of [a, ${b}]


@dataclass(frozen=True)
class Recipe:
    out: Path
    steps: list[Step]


def read_recipe(file: Path, encoding: str | None = None) -> Recipe:
    """Relative paths are taken from the working folder. The error lists every faulty step."""
    content = _read_top_level(file, encoding)
    entries = content.get("steps")
    if not isinstance(entries, dict) or not entries:
        raise DataprepError(f"{file.name}: `steps` must map each step's name to its command and options.")
    out = Path(str(content.get("out") or f"{file.stem}-output")).expanduser()

    steps: dict[str, Step | None] = {}
    faults = []
    for key, entry in entries.items():
        name = str(key)
        try:
            step = read_step(name, entry, steps, out)
            _check_outputs(step, list(filter(None, steps.values())))
            steps[name] = step
        except DataprepError as error:
            faults.append(f"{file.name}, step {name!r}: {_with_keys(str(error))}")
            steps[name] = None
    if faults:
        raise DataprepError("\n".join(faults))
    return Recipe(out, list(filter(None, steps.values())))


def _read_top_level(file: Path, encoding: str | None) -> dict[object, object]:
    try:
        content = read_yaml(Source(file, encoding=encoding))
    except DataprepError as error:
        if _BRACE_IN_BRACKETS in str(error):
            raise DataprepError(f'{error} Inside brackets or braces, a reference needs quotes: "${{NAME}}".') from None
        raise
    if not isinstance(content, dict):
        raise DataprepError(f"{file.name} must hold `steps`, which maps names to commands and their options.")
    for key in content:
        if key not in _KEYS:
            raise DataprepError(f"{file.name}: unknown key {key!r}.{suggest(str(key), _KEYS)}")
    version = content.get("version", FORMAT_VERSION)
    if str(version) != str(FORMAT_VERSION):
        raise DataprepError(
            f"{file.name} has recipe version {version!r}; we read {FORMAT_VERSION}. Upgrade hf_dataprep."
        )
    return content


def _with_keys(message: str) -> str:
    """A recipe spells `max_words` as max-words."""
    return re.sub(r"`(\w+)`", lambda option: option[1].replace("_", "-"), message)


def _check_outputs(step: Step, earlier: list[Step]) -> None:
    inputs = named_locations(word for one in (*earlier, step) for word in one.inputs)
    for name, path in step.outputs.items():
        if "://" in str(step.values[name]):
            raise DataprepError("a recipe's outputs must be local folders.")
        output = Location.parse(path)
        for other in earlier:
            if any(overlap(output, Location.parse(taken)) for taken in other.outputs.values()):
                raise DataprepError(f"it would write {path} over the output of step {other.name!r}.")
        if not path.is_file():
            # A later step may read this one's output, so only the inputs up to here count.
            check_folder(output, True, inputs)
