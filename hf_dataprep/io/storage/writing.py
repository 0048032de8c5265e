"""The one writer: a folder or a file is filled out of sight, and then appears whole.

On a disk it is renamed into place. Object storage cannot rename, so there the report is uploaded last, and until then
the folder holds a file named UNFINISHED.
"""

import glob
import itertools
import json
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.storage.guard import check_file, check_folder
from hf_dataprep.io.storage.location import Location, PathOrUrl
from hf_dataprep.io.storage.locks import exclusive
from hf_dataprep.io.storage.new_file import NewFile, move_file
from hf_dataprep.io.storage.ownership import REPORT_FILE, UNFINISHED, own_files
from hf_dataprep.io.storage.renaming import rename

logger = logging.getLogger(__name__)


@dataclass
class Draft:
    """A folder that is being filled. Most of its files are under `path`; workers may have written some elsewhere."""

    path: Path
    destination: Location
    elsewhere: dict[str, Location] = field(default_factory=dict)

    def adopt(self, name: str, origin: Location) -> None:
        """Take a finished file that was written somewhere else. One in object storage stays there for now."""
        if origin.is_local or self.destination.is_local:
            move_file(origin, Location.parse(self.path / name))
        else:
            self.elsewhere[name] = origin

    def files(self) -> dict[str, Location]:
        """Each file's name in the finished folder, and where its content is now."""
        here = Location.parse(self.path)
        return {name: here / name for name in here.files()} | self.elsewhere


@contextmanager
def finished_folder(folder: PathOrUrl | Location, overwrite: bool, inputs: Sequence[Location] = ()) -> Iterator[Draft]:
    """Give a draft to fill, and put it in place when the block ends without an error."""
    destination = Location.parse(folder)
    check_folder(destination, True, inputs)  # even taking the lock writes
    with _explained(destination), exclusive(destination):
        remove_leftovers(destination)
        check_folder(destination, overwrite)
        with _hidden_folder(destination) as path:
            draft = Draft(path, destination)
            yield draft
            if destination.is_local:
                _rename_into_place(draft, overwrite)
            else:
                _upload(draft)


@contextmanager
def finished_file(file: PathOrUrl | Location, overwrite: bool, inputs: Sequence[Location] = ()) -> Iterator[Path]:
    """`finished_folder`, for one file."""
    destination = Location.parse(file)
    check_file(destination, overwrite, inputs)
    with _explained(destination), _hidden_folder(destination) as folder:
        draft = folder / destination.name
        yield draft
        if destination.is_local:
            rename(draft, _real_path(destination))
        else:
            move_file(Location.parse(draft), destination)


def remove_leftovers(destination: Location) -> None:
    """Tidy up after a run that was killed while it wrote. Call it only while `destination` is locked."""
    if not destination.is_local:
        return
    path = _real_path(destination)
    pattern = glob.escape(path.name[:100])
    for draft in path.parent.glob(f".{pattern}.partial-????????"):
        shutil.rmtree(draft, ignore_errors=True)
    for replaced in path.parent.glob(f".{pattern}.replaced-????????"):
        _settle_replaced(replaced, destination)


@contextmanager
def _explained(destination: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataprepError(f"{destination} was not written: {error.strerror or error}.") from error


def _real_path(destination: Location) -> Path:
    """A link to a folder stays a link: what it points to is replaced."""
    return Path(os.path.realpath(destination.path))


def _hidden_sibling(path: Path, purpose: str) -> Path:
    return path.with_name(f".{path.name[:100]}.{purpose}-{uuid.uuid4().hex[:8]}")


@contextmanager
def _hidden_folder(destination: Location) -> Iterator[Path]:
    """It is beside a local destination, since a rename cannot cross disks."""
    if destination.is_local:
        path = _hidden_sibling(_real_path(destination), "partial")
        path.mkdir(parents=True)
    else:
        path = Path(tempfile.mkdtemp(prefix="hf-dataprep-"))
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _rename_into_place(draft: Draft, overwrite: bool) -> None:
    path = _real_path(draft.destination)
    replaced = _hidden_sibling(path, "replaced")
    try:
        if path.exists() and (overwrite or not any(path.iterdir())):
            rename(path, replaced)
        rename(draft.path, path)  # fails if something else has filled it meanwhile
    finally:
        if replaced.exists():
            _settle_replaced(replaced, draft.destination)


def _settle_replaced(replaced: Path, destination: Location) -> None:
    """Put the old folder back if the new one never arrived. Otherwise delete what we wrote, and keep the rest."""
    path = _real_path(destination)
    if not path.exists():
        rename(replaced, path)
        return
    old = Location.parse(replaced)
    _remove_own_files(old, own_files(old))
    if any(entry.is_symlink() or not entry.is_dir() for entry in replaced.rglob("*")):
        kept = _folder_for_kept_files(Location.parse(path))
        rename(replaced, kept.path)
        _warn_of_kept_files(destination, kept)
    else:
        old.remove_empty_folders()


def _remove_own_files(folder: Location, names: set[str]) -> None:
    """The report goes last, since it is how a later run would tell that the others are ours."""
    for name in sorted(names, key=lambda name: name == REPORT_FILE):
        (folder / name).remove_file()


def _upload(draft: Draft) -> None:
    folder = draft.destination
    new_files = draft.files()
    ours = own_files(folder) - {UNFINISHED}
    others = folder.files() - ours - {UNFINISHED}
    if others:
        kept = _folder_for_kept_files(folder)
        for name in others:
            move_file(folder / name, kept / name)
        _warn_of_kept_files(folder, kept)

    mark = {"note": "A run was writing this folder. Run it again to finish.", "files": sorted({*ours, *new_files})}
    with NewFile(folder / UNFINISHED) as file:
        file.write(json.dumps(mark, indent=2).encode())
    (folder / REPORT_FILE).remove_file()  # a folder counts as finished only while it has one
    _remove_own_files(folder, ours)
    # Other tools find the data through the card, so that comes after the data.
    for name in sorted(new_files, key=lambda name: (name == REPORT_FILE, name == "README.md", name)):
        move_file(new_files[name], folder / name)
    (folder / UNFINISHED).remove_file()


def _folder_for_kept_files(folder: Location) -> Location:
    taken = folder.parent.names()
    names = (f"{folder.name[:200]}.kept-{number}" for number in itertools.count(1))
    return folder.parent / next(name for name in names if name not in taken)


def _warn_of_kept_files(destination: Location, kept: Location) -> None:
    logger.warning("%s held files that we did not write. They are now in %s.", destination, kept)
