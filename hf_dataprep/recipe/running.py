"""Runs a recipe's steps, passing over those whose options, inputs and outputs are as they were."""

import glob
import os
import uuid
from collections.abc import Callable, Iterable
from contextlib import chdir
from pathlib import Path
from typing import Any

import xxhash

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.folders import finished_file
from hf_dataprep.io.locations import may_be_remote, resolve
from hf_dataprep.io.parts import file_digest
from hf_dataprep.io.reports import read_json, write_json
from hf_dataprep.io.source import Source
from hf_dataprep.recipe.reading import Commands, Step, read_recipe
from hf_dataprep.version import __version__

STATE_VERSION = 1
_NO_EFFECT = ("workers", "engine", "ray_address", "work_dir", "overwrite")


def _remote_version(location: str) -> Any:
    """A model's commit, or what a server says of its files. If it cannot be learned, the step runs again."""
    if not may_be_remote(location):
        return None
    from huggingface_hub import model_info

    lookups: list[Callable[[], Any]] = [lambda: [part.identity() for part in resolve(location)]]
    for lookup in lookups if ":" in location else [lambda: model_info(location).sha, *lookups]:
        try:
            return lookup()
        except Exception:  # the step itself will explain what is wrong
            continue
    return uuid.uuid4()


def _digest(locations: Iterable[str | Path], *others: Any) -> str:
    digest = xxhash.xxh3_128(repr(others).encode())
    for location in map(os.path.expanduser, locations):
        matches = [location] if os.path.exists(location) else sorted(glob.glob(location, recursive=True))
        digest.update(repr(matches or _remote_version(location)).encode())
        for match in matches:
            inside = sorted(glob.glob("**", root_dir=match, recursive=True)) if os.path.isdir(match) else []
            for path in filter(os.path.isfile, [match, *(os.path.join(match, name) for name in inside)]):
                if "__pycache__" not in path:
                    with open(path, "rb") as file:
                        digest.update(repr((path, file_digest(file))).encode())
    return digest.hexdigest()


def _fingerprint(step: Step) -> str:
    inputs = list(step.inputs)
    if step.options.get("mix"):
        from hf_dataprep.packing.mix import read_mix

        inputs += [
            share.source.location
            for share in read_mix(Source(step.options["mix"], encoding=step.options.get("encoding")))
        ]
    options = sorted((name, str(value)) for name, value in step.options.items() if name not in _NO_EFFECT)
    return _digest(inputs, __version__, step.command, options)


def _read_state(file: Path) -> dict[str, Any]:
    try:
        state = read_json(file)
    except (DataprepError, OSError):
        return {}
    return state if state.get("format_version") == STATE_VERSION else {}


def _is_ours(step: Step, state: dict[str, Any]) -> bool:
    """Whether what lies at the step's outputs is what this recipe wrote there, and so may be replaced."""
    written = state.get("outputs", {})
    present = [path for path in step.outputs if path.is_file() or (path.is_dir() and any(path.iterdir()))]
    return all(written.get(str(path)) == _digest([path]) for path in present)


def run_recipe(
    file: Path,
    commands: Commands,
    *,
    overwrite: bool = False,
    force: bool = False,
    check: bool = False,
    encoding: str | None = None,
) -> None:
    if not file.is_file():
        raise DataprepError(f"{file}: no such file. Check the path.")
    with chdir(file.parent):
        out, steps = read_recipe(Path(file.name), commands, encoding)
        states = {step.name: out / ".steps" / f"{step.name}.json" for step in steps}
        for step in steps:
            if not (overwrite or step.options.get("overwrite") or _is_ours(step, _read_state(states[step.name]))):
                raise DataprepError(
                    f"Step {step.name!r} would replace {step.outputs[0]}, which this recipe did not write, or which "
                    "was changed since. Move it, or run with --overwrite."
                )
        if check:
            print(f"{file} is valid: {len(steps)} steps.")
            return
        for number, step in enumerate(steps, 1):
            print(f"[{number}/{len(steps)}] {step.name} ({step.command})", flush=True)
            try:
                _run_step(step, commands[step.command], states[step.name], force)
            except ValueError as error:
                raise DataprepError(f"{file.name}, step {step.name!r}: {error}") from error


def _run_step(step: Step, command: Callable[..., None], state_file: Path, force: bool) -> None:
    def state(fingerprint: str | None) -> dict[str, Any]:
        outputs = {str(path): _digest([path]) for path in step.outputs if path.exists()}
        return {"format_version": STATE_VERSION, "fingerprint": fingerprint, "outputs": outputs}

    fingerprint, before = _fingerprint(step), state(None)
    only_prints = not step.outputs and (step.command != "push" or step.options.get("dry_run"))
    if not (force or only_prints) and _read_state(state_file) == before | {"fingerprint": fingerprint}:
        print("Unchanged, so not run again.")
        return
    finished = None
    try:
        command(**step.options | ({"overwrite": True} if step.outputs else {}))
        finished = fingerprint
    finally:  # a step that wrote its folder and then failed to push must still be known as its writer
        if (after := state(finished)) != before:
            with finished_file(state_file, True) as staging:
                write_json(staging, after)
