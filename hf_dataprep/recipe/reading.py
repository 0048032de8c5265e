"""Reads a recipe and checks all of it against the commands' own signatures, before any work starts."""

import glob
import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from hf_dataprep.errors import DataprepError, suggest
from hf_dataprep.io.folders import check_destination
from hf_dataprep.io.locations import may_be_remote
from hf_dataprep.io.source import Source
from hf_dataprep.io.yaml_files import read_yaml

FORMAT_VERSION = 1
Commands = Mapping[str, Callable[..., None]]
OUTPUT_OPTIONS = ("out", "output", "save_model", "save_counts")
# Which options name something to read, told by their placeholders in --help.
_INPUT = re.compile(r"(RAW|DATA)\.*|SOURCE|TOKENIZER|BASE|INPUT|VOCAB|FILE|DIR(\|.*)?")
_REFERENCE = re.compile(r"\$\{([^}]*)\}")
_ONE_OF: dict[str, list[tuple[str, ...]]] = {
    "select": [("count", "fraction", "max_words"), ("target", "model")],
    "extend-vocab": [("words", "corpus")],
}


@dataclass
class Step:
    name: str
    command: str
    options: dict[str, Any] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)

    @property
    def outputs(self) -> list[Path]:
        return [Path(self.options[name]) for name in OUTPUT_OPTIONS if self.options.get(name)]


def _parameters(command: Callable[..., None]) -> dict[str, inspect.Parameter]:
    """By each name that a recipe may use: the flag's, and the Python one."""
    found = {}
    for parameter in inspect.signature(command).parameters.values():
        flag = get_args(parameter.annotation)[1].default
        found[parameter.name] = parameter
        found[flag.lstrip("-").replace("-", "_") if isinstance(flag, str) else parameter.name] = parameter
    return found


def _convert(value: Any, parameter: inspect.Parameter) -> Any:
    kind, about = get_args(parameter.annotation)
    kinds = [kind, *get_args(kind)]
    if any(get_origin(one) is list for one in kinds) and not isinstance(value, list | None):
        value = [value]
    if isinstance(value, bool) and bool not in kinds:
        raise DataprepError(f"YAML reads this value as {value}. Put it in quotes if it is text.")
    try:
        value = TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True)).validate_python(value)
    except ValidationError as error:
        raise DataprepError(f"{error.errors()[0]['msg']}; got {value!r:.80}.") from None
    choices = about.metavar.split("|") if re.fullmatch(r"[a-z0-9_|]+", about.metavar or "") else None
    if choices and value is not None and value not in choices:
        raise DataprepError(f"it must be one of {', '.join(choices)}; got {value!r}.{suggest(value, choices)}")
    if about.metavar in ("N", "F", "BYTES") and isinstance(value, int | float) and value < 0:
        raise DataprepError(f"it cannot be negative; got {value}.")
    return value


def _resolve_references(value: Any, earlier: Mapping[str, Step]) -> Any:
    def output_of(match: re.Match[str]) -> str:
        name, _, option = match[1].partition(".")
        if name not in earlier:
            raise DataprepError(f"{match[0]} names no earlier step.{suggest(name, earlier)}")
        options = earlier[name].options
        wanted = [option.replace("-", "_")] if option else ["out", "output"]
        if (path := next((options[key] for key in wanted if key in OUTPUT_OPTIONS and options.get(key)), None)) is None:
            raise DataprepError(f"{match[0]}: step {name!r} has no such output.")
        return str(path)

    if isinstance(value, list):
        return [_resolve_references(item, earlier) if isinstance(item, str) else item for item in value]
    return _REFERENCE.sub(output_of, value) if isinstance(value, str) else value


def _check_input(location: str, earlier: Mapping[str, Step]) -> None:
    is_to_come = any(Path(location).is_relative_to(path) for step in earlier.values() for path in step.outputs)
    location = os.path.expanduser(location)
    if not (is_to_come or os.path.exists(location) or glob.glob(location, recursive=True) or may_be_remote(location)):
        raise DataprepError(f"{location}: no such file or folder. Paths start at the recipe's folder.")


def _read_step(name: str, entry: Any, commands: Commands, earlier: Mapping[str, Step], out: Path) -> Step:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise DataprepError("a step's name is letters, digits, - and _.")
    command = str(entry.get("command")) if isinstance(entry, dict) else "None"
    if command not in commands:
        raise DataprepError(f"`command` must be one of {', '.join(commands)}.{suggest(command, commands)}")
    step, parameters = Step(name, command), _parameters(commands[command])
    for key, value in entry.items():
        if key == "command":
            continue
        if (parameter := parameters.get(str(key).replace("-", "_"))) is None:
            known = [known.replace("_", "-") for known in parameters]
            raise DataprepError(f"{command} has no option {key!r}.{suggest(str(key).replace('_', '-'), known)}")
        try:
            if parameter.name in step.options:
                raise DataprepError("it is given twice.")
            is_input = parameter.name not in OUTPUT_OPTIONS and _INPUT.fullmatch(
                get_args(parameter.annotation)[1].metavar or ""
            )
            # Only paths hold references, so other text, such as a system message, stays as it is.
            is_path = is_input or parameter.name in OUTPUT_OPTIONS
            value = step.options[parameter.name] = _convert(
                _resolve_references(value, earlier) if is_path else value, parameter
            )
            for location in map(str, value if isinstance(value, list) else [value]) if is_input and value else ():
                _check_input(location, earlier)
                step.inputs.append(location)
        except DataprepError as error:
            raise DataprepError(f"key {key!r}: {error}") from None
    if "out" in parameters and not step.options.get("out"):
        step.options["out"] = out / name
    needed: list[tuple[str, ...]] = [
        (one.name,) for one in parameters.values() if one.default is inspect.Parameter.empty
    ]
    for names in needed + _ONE_OF.get(command, []):
        if sum(step.options.get(one) is not None for one in names) != 1:
            raise DataprepError(f"it needs {'just one of ' * (len(names) > 1)}{', '.join(names).replace('_', '-')}.")
    return step


def _check_outputs(step: Step, earlier: Mapping[str, Step]) -> None:
    if "://" in str(step.options.get("out")):
        raise DataprepError("a recipe's outputs must be local folders.")
    for path in step.outputs:
        for other in earlier.values():
            if any(
                path.resolve().is_relative_to(one.resolve()) or one.resolve().is_relative_to(path.resolve())
                for one in other.outputs
            ):
                raise DataprepError(f"it would write {path} over the output of step {other.name!r}.")
        if not path.is_file():
            check_destination(path, True, [one for each in (*earlier.values(), step) for one in each.inputs])


def read_recipe(file: Path, commands: Commands, encoding: str | None = None) -> tuple[Path, list[Step]]:
    """The output folder and the steps. Relative paths are taken from the working folder."""
    content = read_yaml(Source(file, encoding=encoding))
    if not isinstance(content, dict):
        raise DataprepError(f"{file.name} must hold `steps`, which maps names to commands and their options.")
    for key in content.keys() - (known := {"version", "out", "steps"}):
        raise DataprepError(f"{file.name}: unknown key {key!r}.{suggest(str(key), known)}")
    if str(version := content.get("version", 1)) != str(FORMAT_VERSION):
        raise DataprepError(
            f"{file.name} has recipe version {version!r}; we read {FORMAT_VERSION}. Upgrade hf_dataprep."
        )
    if not isinstance(content.get("steps"), dict) or not content["steps"]:
        raise DataprepError(f"{file.name}: `steps` must map each step's name to its command and options.")
    out, faults = Path(str(content.get("out") or f"{file.stem}-output")).expanduser(), []
    steps: dict[str, Step] = {}
    for name, entry in content["steps"].items():
        try:
            step = _read_step(str(name), entry, commands, steps, out)
            _check_outputs(step, steps)
        except DataprepError as error:
            faults.append(f"{file.name}, step {str(name)!r}: {error}")
            outputs = dict.fromkeys(OUTPUT_OPTIONS, out / str(name))
            step = Step(str(name), "", outputs)  # so that later steps are checked
        steps[str(name)] = step
    if faults:
        raise DataprepError("\n".join(faults))
    return out, list(steps.values())
