"""Reads a recipe, and checks all of it before any work starts."""

import glob
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hf_dataprep.cli.command import Keywords, check_command, check_required, flags_of
from hf_dataprep.core.options import Declared, checked
from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.downloads import may_be_hub_id
from hf_dataprep.io.guard import check_folder, overlap
from hf_dataprep.io.location import Location
from hf_dataprep.io.resolve import may_be_remote
from hf_dataprep.io.small_files import read_yaml
from hf_dataprep.io.source import Source, folder_and_split
from hf_dataprep.pipeline.jobs import JOBS, Job
from hf_dataprep.pipeline.options import named_locations
from hf_dataprep.publish.options import checked_license

_FORMAT_VERSION = 1
_KEYS = ("version", "out", "steps")
_BRACE_IN_BRACKETS = "but got '{'"  # what YAML says of [a, ${b}]
_REFERENCE = re.compile(r"\$\{([^}]*)\}")


@dataclass(frozen=True)
class Step:
    """Its values have been checked against its command's declared options."""

    name: str
    job: Job
    values: Keywords

    @property
    def inputs(self) -> list[str]:
        flags = flags_of(self.job)
        named = [value for name, value in self.values.items() if flags[name].is_input and value is not True]
        return [word for value in named for word in _words(value)]

    def words(self, *options: str) -> list[str]:
        return [word for option in options if self.values.get(option) for word in _words(self.values[option])]

    @property
    def outputs(self) -> dict[str, Path]:
        """By option. The main one comes first."""
        names = [name for name, declared in flags_of(self.job).items() if declared.is_output and self.values.get(name)]
        return {name: Path(str(self.values[name])).expanduser() for name in names}


# What each earlier step writes. None stands for a faulty step, whose outputs are not known.
Earlier = Mapping[str, Step | None]


class Recipe(NamedTuple):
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
            step = _read_step(name, entry, steps, out)
            _check_outputs(step, list(filter(None, steps.values())))
            steps[name] = step
        except DataprepError as error:
            faults.append(f"{file.name}, step {name!r}: {_with_keys(str(error))}")
            steps[name] = None
    if faults:
        raise DataprepError("\n".join(faults))
    return Recipe(out, list(filter(None, steps.values())))


def without_split(word: str) -> str:
    """The folder, of a word such as "parts:test" that names a split of one that exists."""
    return os.fsdecode(Source(word).location)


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
    version = content.get("version", _FORMAT_VERSION)
    if str(version) != str(_FORMAT_VERSION):
        raise DataprepError(
            f"{file.name} has recipe version {version!r}; we read {_FORMAT_VERSION}. Upgrade hf_dataprep."
        )
    return content


def _with_keys(message: str) -> str:
    """A recipe spells `max_words` as max-words."""
    return re.sub(r"`(\w+)`", lambda option: option[1].replace("_", "-"), message)


def _check_outputs(step: Step, earlier: list[Step]) -> None:
    inputs = named_locations(without_split(word) for one in (*earlier, step) for word in one.inputs)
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


def _read_step(name: str, entry: object, earlier: Earlier, default_folder: Path) -> Step:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise DataprepError("a step's name is letters, digits, - and _.")
    command = str(entry.get("command")) if isinstance(entry, dict) else "None"
    if command not in JOBS or not isinstance(entry, dict):
        raise DataprepError(f"`command` must be one of {', '.join(JOBS)}.{suggest(command, JOBS)}")

    job = JOBS[command]
    keys = _options_by_key(job)
    values: Keywords = {}
    for key, value in entry.items():
        if key == "command":
            continue
        spelled = str(key).replace("_", "-")
        if spelled not in keys:
            raise DataprepError(f"{command} has no option {key!r}.{suggest(spelled, keys)}")
        declared = keys[spelled]
        try:
            if declared.name in values:
                raise DataprepError("it is given twice.")
            values[declared.name] = _read_value(value, declared, earlier, default_folder)
        except DataprepError as error:
            raise DataprepError(f"key {key!r}: {error}") from None

    if "out" in keys and not values.get("out"):
        values["out"] = str(default_folder / name)
    values = {option: value for option, value in values.items() if value is not None}
    check_required(job, values)
    checked_license(values.get("license"))  # or it would fail only after every step before it
    check_command(job, values)
    return Step(name, job, values)


def _options_by_key(job: Job) -> dict[str, Declared]:
    """A key is a flag without its dashes, or the option's name in Python."""
    keys = {}
    for declared in flags_of(job).values():
        for spelling in (declared.name, *declared.flags):
            keys[spelling.lstrip("-").replace("_", "-")] = declared
    return keys


def _words(value: object) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value])]


def _read_value(value: object, declared: Declared, earlier: Earlier, default_folder: Path) -> object:
    """What the command line would have given."""
    if value is None:
        return None
    if isinstance(value, bool) and declared.is_input and bool in declared.alternatives:
        return value or None  # as its flag with no value, such as `--resize-model`
    if isinstance(value, list) and not declared.is_repeated:
        raise DataprepError("it takes one value, not a list.")
    words = [_as_word(item, declared) for item in (value if isinstance(value, list) else [value])]
    # Only paths hold references, so other text, such as a system message, stays as it is.
    if declared.is_input or declared.is_output:
        words = [_with_references_resolved(str(word), earlier, default_folder) for word in words]
    if declared.is_input:
        for word in words:
            _check_input(str(word), declared, earlier, default_folder)
    return checked(declared, words if declared.is_repeated else words[0], from_text=True)


def _as_word(value: object, declared: Declared) -> object:
    if isinstance(value, bool) and declared.word_type is not bool:
        raise DataprepError(f"YAML reads this value as {value}. Put it in quotes if it is text.")
    if isinstance(value, dict) and declared.option.metavar == "JSON":
        return json.dumps(value)
    if not isinstance(value, str | int | float):
        raise DataprepError(f"it takes text or a number; got {value!r:.80}.")
    if declared.word_type is str:
        return str(value)
    if isinstance(value, str) and declared.word_type is not bool:
        try:
            return declared.word_type(value)  # YAML's reader leaves `10_000` and `0.50` as they were written
        except ValueError:
            pass
    return value


def _with_references_resolved(word: str, earlier: Earlier, default_folder: Path) -> str:
    def output_of(reference: re.Match[str]) -> str:
        name, _, option = reference[1].partition(".")
        if name not in earlier:
            raise DataprepError(f"{reference[0]} names no earlier step.{suggest(name, earlier)}")
        step = earlier[name]
        if step is None:
            return str(default_folder / name)
        outputs = step.outputs
        option = option.replace("-", "_") or next(iter(outputs), "")
        if option not in outputs:
            raise DataprepError(f"{reference[0]}: step {name!r} has no such output.")
        return str(outputs[option])

    return _REFERENCE.sub(output_of, word)


def _check_input(word: str, declared: Declared, earlier: Earlier, default_folder: Path) -> None:
    path = os.path.expanduser(without_split(word))
    for name, step in earlier.items():
        outputs = step.outputs.values() if step else [default_folder / name]
        if any(Path(folder_and_split(path)[0]).is_relative_to(output) for output in outputs):
            return
    if word == "-" or os.path.exists(path) or glob.glob(path, recursive=True) or may_be_remote(path):
        return
    # A model's id may have no owner, as gpt2 has none. A name with a file's ending is more likely a missing file.
    if declared.option.role == "artifact" and may_be_hub_id(word) and not Path(word).suffix[1:].isalpha():
        return
    raise DataprepError(f"{path}: no such file or folder. Paths start at the recipe's folder.")
