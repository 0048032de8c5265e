"""Runs a recipe's steps, passing over those whose options, inputs and outputs are as they were."""

import glob
import os
import uuid
from collections.abc import Collection, Iterable, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import msgspec
import xxhash

from hf_dataprep.cli.command import Command, flags_of, run_command
from hf_dataprep.cli.leaks import Lineage
from hf_dataprep.cli.recipe import Step, read_recipe
from hf_dataprep.core.cache import file_digest, fingerprint
from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io.downloads import may_be_hub_id
from hf_dataprep.io.guard import CARD_FILE, own_files, own_report, write_json
from hf_dataprep.io.location import Location, PathOrUrl
from hf_dataprep.io.resolve import may_be_remote, resolve
from hf_dataprep.io.source import as_source
from hf_dataprep.io.writing import announcing_to, finished_file
from hf_dataprep.version import __version__

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class _StepState:
    """What a recipe remembers of a step, so that it can pass over one that is up to date."""

    format_version: int
    fingerprint: str | None  # of its options and inputs; None if it did not finish
    outputs: dict[str, str]  # the digest of each
    other_files: dict[str, str] | None = None  # and of each file that its rows named, such as a picture
    arriving: dict[str, str] | None = None  # the outline of each output that was about to appear, if it did not finish


def run_recipe(
    recipe: PathOrUrl, *, check: bool = False, force: bool = False, overwrite: bool = False, encoding: str | None = None
) -> None:
    """A recipe has `steps`, and may have `out`, by default its own name with "-output", and `version`, which is 1.

    A step has a `command`, and that command's options, as flags without the dashes or by their names in Python. It
    writes to `OUT/NAME`, unless it has an `out`. In a path, `${NAME}` is an earlier step's folder, and
    `${NAME.save-model}` or the like is another of its outputs. Positional arguments have these keys:

    | Command | Keys |
    |---|---|
    | `select` | `raw` |
    | `extend-vocab`, `prune-vocab` | `base` |
    | `add-merges` | `ranks`, `output`, `words` |
    | `train` | `packs` |
    | `evaluate` | `models` |
    | `meaning-tree` | `meaning` |
    | `push` | `folder`, `repo-id` |
    | The others | `data` |

    A step is skipped if its options, the content of its inputs and outputs, and the package's version are as
    `OUT/.steps/` recorded them. A model on the Hub is known by its commit. A step with a filter of your own always
    runs. To measure a model on its training text on purpose, run `evaluate` outside the recipe.
    """
    file = Path(recipe)
    if not file.is_file():
        raise DataprepError(f"{file}: no such file. Check the path.")
    with chdir(file.parent):
        out, steps = read_recipe(Path(file.name), encoding)
        state_files = {step.name: out / ".steps" / f"{step.name}.json" for step in steps}
        for step in steps:
            if not (overwrite or step.values.get("overwrite")):
                _check_outputs_are_ours(step, _read_state(state_files[step.name]))

        lineage = Lineage(steps)
        for number, step in enumerate(lineage.in_running_order(), 1):
            try:
                if check:
                    lineage.refuse_leaks(step, has_run=False)
                else:
                    print(f"[{number}/{len(steps)}] {step.name} ({step.job.name})", flush=True)
                    _run_step(step, state_files[step.name], force, lineage)
            except DataprepError as error:
                raise DataprepError(f"{file.name}, step {step.name!r}: {error}") from error
        if check:
            print(f"{file} is valid: {counted(len(steps), 'step')}.")


def _check_outputs_are_ours(step: Step, last: _StepState | None) -> None:
    """Only what this recipe wrote, and nobody has changed since, may be replaced."""
    for path in step.outputs.values():
        is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
        if not is_free and not _was_written(path, last):
            raise DataprepError(
                f"Step {step.name!r} would replace {path}, which this recipe did not write, or which was changed "
                "since. Move it, or run with --overwrite."
            )


def _run_step(step: Step, state_file: Path, force: bool, lineage: Lineage) -> None:
    fingerprint = _step_fingerprint(step)
    outputs_before = _output_digests(step)
    if not force and _has_lasting_effect(step) and _is_up_to_date(state_file, fingerprint, outputs_before):
        paths = " and ".join(map(str, step.outputs.values()))
        print(f"Unchanged, so not run again. See {paths}" if paths else "Unchanged, so not run again.")
        return

    lineage.refuse_leaks(step, has_run=True)
    values = step.values | {"overwrite": True} if step.outputs else step.values
    with announcing_to(partial(_note_arrival, step, state_file)):
        other_files = run_command(step.job, values)
    digests = _other_file_digests(sorted(other_files))
    _write_state(state_file, _StepState(_FORMAT_VERSION, fingerprint, _output_digests(step), digests))


def _note_arrival(step: Step, state_file: Path, draft: Path, destination: Location) -> None:
    """A step that is killed once its output has appeared, or fails to push it, must still be known as its writer."""
    for path in step.outputs.values():
        if Location.parse(path) == destination:
            last = _read_state(state_file)
            known = {str(one) for one in step.outputs.values() if one.exists() and _was_written(one, last)}
            present = {name: digest for name, digest in _output_digests(step).items() if name in known}
            arriving = {str(path): _outline(draft)}
            _write_state(state_file, _StepState(_FORMAT_VERSION, None, present, arriving=arriving))


def _has_lasting_effect(step: Step) -> bool:
    """A step that only prints is always run."""
    return bool(step.outputs) or (step.job.name == "push" and not step.values.get("dry_run"))


def _is_up_to_date(state_file: Path, fingerprint: str, outputs: dict[str, str]) -> bool:
    last = _read_state(state_file)
    if last is None or last.fingerprint != fingerprint or last.outputs != outputs:
        return False
    other_files = last.other_files or {}
    return _other_file_digests(other_files) == other_files


def _read_state(file: Path) -> _StepState | None:
    try:
        state = msgspec.json.decode(file.read_bytes(), type=_StepState)
    except (OSError, msgspec.DecodeError):
        return None
    return state if state.format_version == _FORMAT_VERSION else None


def _write_state(file: Path, state: _StepState) -> None:
    with finished_file(file, overwrite=True) as draft:
        write_json(draft, msgspec.to_builtins(state))


def _step_fingerprint(step: Step) -> str:
    flags = flags_of(step.job)
    if any(value and flags[name].option.role == "code" for name, value in step.values.items()):
        return _unknown()
    values = sorted((name, str(value)) for name, value in step.values.items() if flags[name].option.role != "runtime")
    command: type[Command] = step.job.load_command()
    inputs = [*step.inputs, *command.listed_inputs(step.values)]
    reads_cards = step.job.name == "push"
    return fingerprint(__version__, step.job.name, values, [_input_digest(word, reads_cards) for word in inputs])


def _output_digests(step: Step) -> dict[str, str]:
    return {str(path): _output_digest(path) for path in step.outputs.values() if path.exists()}


def _output_digest(path: Path) -> str:
    """Of what a new run would destroy. The writer keeps a card's edits, and files that it did not write."""
    folder = Location.parse(path)
    ours = own_files(folder)
    return _local_digest([str(path)], {CARD_FILE, *(folder.files() - ours)} if ours else ())


def _was_written(path: Path, last: _StepState | None) -> bool:
    """Whether an output is as the step left it, even if the step was killed as that appeared."""
    if last is None:
        return False
    if (last.arriving or {}).get(str(path)) == _outline(path):
        return True
    stored = last.outputs.get(str(path))
    return stored == _output_digest(path) or stored == _local_digest([str(path)])  # older states cover every file


def _outline(path: Path) -> str:
    """The sizes and times of an output's files. They cost no reading, and survive its renaming into place."""
    names = sorted(own_files(Location.parse(path)) - {CARD_FILE}) if path.is_dir() else [""]
    statuses = {name: (path / name).stat() for name in names}
    return fingerprint([(name, status.st_size, status.st_mtime_ns) for name, status in statuses.items()])


def _other_file_digests(names: Iterable[str]) -> dict[str, str]:
    return {name: _other_file_digest(Location.parse(name)) for name in names}


def _other_file_digest(file: Location) -> str:
    if file.is_local and file.is_file():
        return _file_digest(file.path)
    return file.stamp() or _unknown()


def _unknown() -> str:
    """It matches nothing, so the step runs again."""
    return uuid.uuid4().hex


def _input_digest(word: str, reads_cards: bool) -> str:
    path = os.path.expanduser(as_source(word).location)  # without its split
    if os.path.isfile(path) or os.path.isdir(path):
        has_idle_card = not reads_cards and own_report(Location.parse(path))
        return _local_digest([path, *_ignore_files(path)], [CARD_FILE] if has_idle_card else ())
    if word == "-" or os.path.exists(path):  # a pipe
        return _unknown()
    if matches := sorted(glob.glob(path, recursive=True)):
        return _local_digest(matches)
    return _remote_version(word)


def _ignore_files(path: str) -> list[str]:
    """They are hidden, but decide which of a folder's files are read."""
    return sorted(glob.glob(os.path.join(glob.escape(path), "**", ".gitignore"), recursive=True))


def _local_digest(paths: Sequence[str], left_out: Collection[str] = ()) -> str:
    """Stored states hold these for outputs, so the way that they are made must stay."""
    digest = xxhash.xxh3_128(b"()")
    digest.update(repr(list(paths)).encode())
    for path in paths:
        inside = sorted(glob.glob("**", root_dir=path, recursive=True)) if os.path.isdir(path) else []
        for file in [path, *(os.path.join(path, name) for name in inside if Path(name).as_posix() not in left_out)]:
            if os.path.isfile(file) and "__pycache__" not in file:
                digest.update(repr((file, _file_digest(file))).encode())
    return digest.hexdigest()


def _file_digest(path: str) -> str:
    file = Location.parse(path)
    return _digest_at(file, file.stamp())


@lru_cache(maxsize=1 << 16)
def _digest_at(file: Location, stamp: str | None) -> str:
    """The stamp is part of the cache's key: one step's output is the next one's input, and is read only once."""
    with file.open() as content:
        return file_digest(content)


def _remote_version(word: str) -> str:
    """A model's commit, or what a server says of its files."""
    if may_be_hub_id(word) and (commit := _model_commit(word)):
        return commit
    if not may_be_remote(word):
        return _unknown()
    try:
        versions = [one.version() for one in resolve(word)]
    except (ValueError, OSError):  # the step itself will explain what is wrong
        return _unknown()
    return _unknown() if None in versions else fingerprint(versions)


def _model_commit(repo_id: str) -> str | None:
    from huggingface_hub import HfApi
    from huggingface_hub.errors import OfflineModeIsEnabled

    try:
        return HfApi().model_info(repo_id).sha
    except OfflineModeIsEnabled:
        return _cached_commit(repo_id)
    except Exception:  # HTTP and network errors share no base class, and the id may be a dataset's
        return None


def _cached_commit(repo_id: str) -> str | None:
    """The one that a step would load offline."""
    from huggingface_hub import try_to_load_from_cache

    files = (try_to_load_from_cache(repo_id, name) for name in ("config.json", "tokenizer_config.json"))
    return next((Path(file).parent.name for file in files if isinstance(file, str)), None)
