"""The one writer: a folder or a file is filled out of sight, and then appears whole.

On a disk it is renamed into place. Object storage cannot rename, so there the report is uploaded last, and until then
the folder holds a file named UNFINISHED. A result that replaces another there is first uploaded whole, beside it.
"""

import glob
import itertools
import json
import logging
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.atomic import NewFile, copy_file, exclusive, move_file, rename
from hf_dataprep.io.guard import (
    CARD_FILE,
    REPORT_FILE,
    UNFINISHED,
    check_file,
    check_folder,
    is_empty_dataset,
    own_files,
    own_report,
)
from hf_dataprep.io.location import Location, PathOrUrl

logger = logging.getLogger(__name__)

_OLD_CARD = "README.before-overwrite.md"
_YAML_COMMENT = re.compile(r"(^|\s)#")
_RUST_OS_ERROR = re.compile(r"[\w ]+(?= \(os error \d+\))")  # safetensors and tokenizers raise no OSError

Listener = Callable[[Path, Location], None]  # takes a finished draft and its destination
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda draft, destination: None)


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
            _check_rows_survive(draft)
            _finish_card(draft)
            _listener.get()(draft.path, destination)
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
        _listener.get()(draft, destination)
        if destination.is_local:
            rename(draft, _real_path(destination))
        else:
            move_file(Location.parse(draft), destination)


@contextmanager
def announcing_to(listener: Listener) -> Iterator[None]:
    """Within the block, `listener` hears of each finished folder or file just before it appears."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def remove_leftovers(destination: Location) -> None:
    """Tidy up after a run that was killed while it wrote. Call it only while `destination` is locked."""
    if not destination.is_local:
        _settle_replacement(destination)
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
        # Some of it may have been on its way through another place, such as the temporary folder.
        is_elsewhere = error.filename and f".{destination.name[:100]}.partial-" not in str(error.filename)
        place = f" ({error.filename})" if is_elsewhere else ""
        raise DataprepError(f"{destination} was not written: {error.strerror or error}{place}.") from error
    except Exception as error:
        if cause := _RUST_OS_ERROR.search(str(error)):
            raise DataprepError(f"{destination} was not written: {cause[0].strip()}.") from error
        raise


def _check_rows_survive(draft: Draft) -> None:
    """No rows at all are more likely a mistake in the input than a wish to lose the last result."""
    folder = draft.destination
    is_empty = is_empty_dataset(own_report(Location.parse(draft.path)))
    if is_empty and folder.names() and not is_empty_dataset(own_report(folder)):
        raise DataprepError(
            f"The result has no rows, so it does not replace {folder}. Check the input and the options, or choose "
            "another folder."
        )


def _finish_card(draft: Draft) -> None:
    """Stamp the new card, and carry over the edits in the one that it replaces."""
    file = draft.path / CARD_FILE
    if not file.is_file():
        return
    from hf_dataprep.io.card_edits import Card

    card = str(Card.just_written(file.read_text(encoding="utf-8")))
    if CARD_FILE in own_files(draft.destination):
        card = _with_edits(card, draft.destination)
    file.write_text(card, encoding="utf-8", newline="\n")


def _with_edits(card: str, folder: Location) -> str:
    """Where an edit might be lost, the old card is kept too, like any file that is not ours."""
    from hf_dataprep.io.card_edits import Card, Merge, is_unedited

    old_file = folder / CARD_FILE
    has_every_edit = False
    with suppress(UnicodeDecodeError, DataprepError):
        old = old_file.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
        if is_unedited(old):
            return card
        merge = Merge(Card.parse(card, CARD_FILE), Card.parse(old, CARD_FILE))
        card = str(merge.card)
        has_every_edit = merge.has_every_edit and not _YAML_COMMENT.search(old.removesuffix(merge.old.text))
        for clash in merge.clashes:
            logger.warning("%s: %s", old_file, clash)
    if not has_every_edit:
        copy_file(old_file, folder / _OLD_CARD)
        logger.warning("%s may have had edits that the new card lacks, so it is kept as %s.", old_file, _OLD_CARD)
    return card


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
    files = draft.files()
    if not own_report(folder):
        _fill(folder, files, move_file)
        return
    replacement = _replacement_of(folder)
    try:
        for name in _in_safe_order(files):
            move_file(files[name], replacement / name)
    except BaseException:
        with suppress(Exception):  # the store may be out of reach, and the next run tidies up
            replacement.remove_folder()
        raise
    _fill(folder, {name: replacement / name for name in files}, copy_file)
    replacement.remove_folder()


def _replacement_of(folder: Location) -> Location:
    return folder.parent / f".{folder.name}.replacement"


def _settle_replacement(folder: Location) -> None:
    """One that had begun to take the folder's place is whole, and goes on. Otherwise the folder itself is whole."""
    replacement = _replacement_of(folder)
    names = replacement.files()
    if REPORT_FILE in names and (folder / UNFINISHED).is_file():
        _fill(folder, {name: replacement / name for name in names}, copy_file)
    replacement.remove_folder()


def _fill(folder: Location, files: Mapping[str, Location], transfer: Callable[[Location, Location], None]) -> None:
    ours = own_files(folder) - {UNFINISHED}
    others = folder.files() - ours - {UNFINISHED}
    if others:
        kept = _folder_for_kept_files(folder)
        for name in others:
            move_file(folder / name, kept / name)
        _warn_of_kept_files(folder, kept)

    mark = {"note": "A run was writing this folder. Run it again to finish.", "files": sorted({*ours, *files})}
    with NewFile(folder / UNFINISHED) as file:
        file.write(json.dumps(mark, indent=2).encode())
    (folder / REPORT_FILE).remove_file()  # a folder counts as finished only while it has one
    _remove_own_files(folder, ours)  # first, so that no other tool reads old and new rows together
    for name in _in_safe_order(files):
        transfer(files[name], folder / name)
    (folder / UNFINISHED).remove_file()


def _in_safe_order(files: Mapping[str, Location]) -> list[str]:
    """Other tools find the data through the card, so that comes after the data."""
    return sorted(files, key=lambda name: (name == REPORT_FILE, name == CARD_FILE, name))


def _folder_for_kept_files(folder: Location) -> Location:
    taken = folder.parent.names()
    names = (f"{folder.name[:200]}.kept-{number}" for number in itertools.count(1))
    return folder.parent / next(name for name in names if name not in taken)


def _warn_of_kept_files(destination: Location, kept: Location) -> None:
    logger.warning("%s held files that may be yours. They are now in %s.", destination, kept)
