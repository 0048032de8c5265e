"""Runs a recipe's steps, passing over those whose options, inputs and outputs are as they were."""

from contextlib import chdir
from functools import partial
from pathlib import Path

from hf_dataprep.commands.base import run_command
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.location import Location
from hf_dataprep.io.storage.writing import announcing_to
from hf_dataprep.options import takes
from hf_dataprep.recipe import state
from hf_dataprep.recipe.options import RunOptions
from hf_dataprep.recipe.reading import read_recipe
from hf_dataprep.recipe.state import StepState
from hf_dataprep.recipe.steps import Step


@takes(RunOptions)
def run_recipe(options: RunOptions) -> None:
    file = Path(options.recipe)
    if not file.is_file():
        raise DataprepError(f"{file}: no such file. Check the path.")
    with chdir(file.parent):
        recipe = read_recipe(Path(file.name), options.encoding)
        state_files = {step.name: recipe.out / ".steps" / f"{step.name}.json" for step in recipe.steps}
        for step in recipe.steps:
            if not (options.overwrite or step.values.get("overwrite")):
                _check_outputs_are_ours(step, state.read_state(state_files[step.name]))
        if options.check:
            print(f"{file} is valid: {len(recipe.steps)} steps.")
            return

        for number, step in enumerate(recipe.steps, 1):
            print(f"[{number}/{len(recipe.steps)}] {step.name} ({step.job.name})", flush=True)
            try:
                _run_step(step, state_files[step.name], options.force)
            except DataprepError as error:
                raise DataprepError(f"{file.name}, step {step.name!r}: {error}") from error


def _check_outputs_are_ours(step: Step, last: StepState | None) -> None:
    """Only what this recipe wrote, and nobody has changed since, may be replaced."""
    for path in step.outputs.values():
        is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
        if not is_free and not state.was_written(path, last):
            raise DataprepError(
                f"Step {step.name!r} would replace {path}, which this recipe did not write, or which was changed "
                "since. Move it, or run with --overwrite."
            )


def _run_step(step: Step, state_file: Path, force: bool) -> None:
    fingerprint = state.step_fingerprint(step)
    outputs_before = state.output_digests(step)
    if not force and _has_lasting_effect(step) and _is_up_to_date(state_file, fingerprint, outputs_before):
        paths = " and ".join(map(str, step.outputs.values()))
        print(f"Unchanged, so not run again. See {paths}" if paths else "Unchanged, so not run again.")
        return

    values = step.values | {"overwrite": True} if step.outputs else step.values
    with announcing_to(partial(_note_arrival, step, state_file)):
        other_files = run_command(step.job, values)
    digests = state.other_file_digests(sorted(other_files or ()))
    state.write_state(state_file, StepState(state.FORMAT_VERSION, fingerprint, state.output_digests(step), digests))


def _note_arrival(step: Step, state_file: Path, draft: Path, destination: Location) -> None:
    """A step that is killed once its output has appeared, or fails to push it, must still be known as its writer."""
    for path in step.outputs.values():
        if Location.parse(path) == destination:
            last = state.read_state(state_file)
            known = {str(one) for one in step.outputs.values() if one.exists() and state.was_written(one, last)}
            present = {name: digest for name, digest in state.output_digests(step).items() if name in known}
            arriving = {str(path): state.outline(draft)}
            state.write_state(state_file, StepState(state.FORMAT_VERSION, None, present, arriving=arriving))


def _has_lasting_effect(step: Step) -> bool:
    """A step that only prints is always run."""
    return bool(step.outputs) or (step.job.name == "push" and not step.values.get("dry_run"))


def _is_up_to_date(state_file: Path, fingerprint: str, outputs: dict[str, str]) -> bool:
    last = state.read_state(state_file)
    if last is None or last.fingerprint != fingerprint or last.outputs != outputs:
        return False
    other_files = last.other_files or {}
    return state.other_file_digests(other_files) == other_files
