"""The one writer: a folder or a file appears whole, or not at all."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.places import absolute, names_in

Location = str | os.PathLike[str]
UNFINISHED = "UNFINISHED"


def check_destination(folder: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> Path:
    """Refuse a destination that would cost the user anything. Commands call this before they start work."""
    destination = Path(folder).expanduser().resolve()
    for path in map(Path, inputs):
        if any(place.is_relative_to(destination) for place in (path.resolve(), path.parent.resolve() / path.name)):
            raise DataprepError(f"Writing {folder} would replace the input {path}. Choose another folder.")
    if Path.cwd().is_relative_to(destination) or Path.home().is_relative_to(destination):
        raise DataprepError(f"{folder} holds the working or home folder, so it cannot be replaced. Name a new folder.")
    existing = next(path for path in (destination, *destination.parents) if path.exists())
    if not existing.is_dir():
        raise DataprepError(f"{existing} is a file, so {folder} cannot be a folder. Choose another name.")
    if existing == destination and not overwrite and any(destination.iterdir()):
        raise DataprepError(f"{folder} already exists. Choose another folder, or replace it with --overwrite.")
    if not os.access(destination.parent if existing == destination else existing, os.W_OK):
        raise DataprepError(f"{folder} cannot be written: permission denied. Choose another folder.")
    return destination


def check_remote_destination(url: str, overwrite: bool, inputs: Iterable[Any]) -> None:
    if "/" not in absolute(url).partition("://")[2]:
        raise DataprepError(f"{url} is a whole bucket. Name a folder in it.")
    for location in map(str, inputs):
        if f"{location.rstrip('/')}/".startswith(f"{absolute(url)}/"):
            raise DataprepError(f"Writing {url} would replace the input {location}. Choose another folder.")
    if (names := names_in(f"{absolute(url)}/")) and UNFINISHED not in names and not overwrite:
        raise DataprepError(f"{url} already exists. Choose another folder, or replace it with --overwrite.")


def remove_leftovers(folder: Location) -> None:
    """Tidy up after a run that was killed while it wrote. Call it only under `exclusive`."""
    destination = Path(folder).expanduser().resolve()
    for purpose in ("partial", "replaced"):
        for path in destination.parent.glob(f".{glob.escape(destination.name[:100])}.{purpose}-????????"):
            if purpose == "replaced" and not destination.exists():
                path.rename(destination)
            shutil.rmtree(path, ignore_errors=True)


def _hidden_sibling(destination: Path, purpose: str) -> Path:
    return destination.with_name(f".{destination.name[:100]}.{purpose}-{uuid.uuid4().hex[:8]}")


@contextmanager
def finished_folder(folder: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> Iterator[Path]:
    """Give a hidden folder to fill, and rename it into place when the block ends without an error."""
    destination = check_destination(folder, overwrite, inputs)
    staging, replaced = _hidden_sibling(destination, "partial"), _hidden_sibling(destination, "replaced")
    try:
        staging.mkdir(parents=True)
        yield staging
        if overwrite and destination.exists():
            destination.rename(replaced)
        staging.rename(destination)  # fails if another run has filled it meanwhile
    except OSError as error:
        raise DataprepError(f"{folder} was not written: {error.strerror or error}.") from None
    finally:
        if replaced.exists() and not destination.exists():
            replaced.rename(destination)
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(replaced, ignore_errors=True)


def check_file_destination(file: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> Path:
    destination = Path(file).expanduser().resolve()
    if any(destination == Path(path).resolve() for path in inputs):
        raise DataprepError(f"Writing {file} would replace an input. Choose another name.")
    if destination.exists() and not (overwrite and destination.is_file()):
        raise DataprepError(f"{file} already exists. Choose another name, or replace a file with --overwrite.")
    return destination


@contextmanager
def finished_file(file: Location, overwrite: bool, inputs: Iterable[Location] = ()) -> Iterator[Path]:
    """`finished_folder`, for one file."""
    destination = check_file_destination(file, overwrite, inputs)
    staging = _hidden_sibling(destination, "partial")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        yield staging
        staging.replace(destination)
    except OSError as error:
        raise DataprepError(f"{file} was not written: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            staging.unlink()
