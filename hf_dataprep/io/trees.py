"""The files below a folder, on a disk, in a bucket or in an archive, and what their places say of them.

A name is relative to the top, with slashes on every system. A folder's name ends in a slash, and the top's is empty.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal, TypeAlias

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.archives import Archive, Member
from hf_dataprep.io.formats.names import compression_of
from hf_dataprep.io.formats.streams import DamagedFile, OpenFile, ReadSettings
from hf_dataprep.io.location import Location

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Place: TypeAlias = Literal["vendored", "built", "ignored"]

_MANIFESTS = frozenset(
    """
    pyproject.toml setup.py setup.cfg package.json deno.json Cargo.toml go.mod pom.xml build.gradle build.gradle.kts
    build.sbt CMakeLists.txt meson.build configure.ac Gemfile composer.json mix.exs Package.swift pubspec.yaml
    Project.toml stack.yaml MODULE.bazel mkdocs.yml book.toml _config.yml hugo.toml
    """.split()
)
_INSTALLED = re.compile(r"node_modules|bower_components|(site|dist)-packages")
_VENDORED = re.compile(r"_?vendor(ed)?|third[_-]?party|3rdparty|Pods")
_BUILT = re.compile(r".*\.(egg|dist)-info|_build|_temporary|htmlcov|CMakeFiles")
_BUILT_BESIDE_A_MANIFEST = ("build", "dist", "target", "_site")
_LONGEST_IGNORE_FILE = 1 << 20


@dataclass(slots=True)
class File:
    location: Location
    stated_size: int | None = None  # by a listing. A local file's is looked up only if it is needed
    real_path: str | None = None  # of a local file, with links followed
    member: Member | None = None

    @property
    def size(self) -> int:
        """Zero for a pipe, or a link that leads nowhere."""
        if self.stated_size is None and self.real_path is not None:
            self.stated_size = 0
            with suppress(OSError):
                status = os.stat(self.real_path)
                self.stated_size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        return self.stated_size or 0

    def exists(self) -> bool:
        return self.size > 0 or self.real_path is None or os.path.isfile(self.real_path)

    def open(self) -> BinaryIO:
        return (self.member or self.location).open()

    def start(self, size: int) -> bytes:
        """Decompressed, if its name says so. Empty if it cannot be read, which the scan then reports."""
        if not self.size:
            return b""
        if compression_of(self.location.path):
            return self.text_start()[:size]
        with suppress(OSError, DamagedFile), self.open() as file:
            return file.read(min(size, self.size))
        return b""

    def text_start(self, encoding: str | None = None) -> bytes:
        """As UTF-8. Empty if it cannot be read."""
        if self.size:
            with suppress(OSError, DamagedFile, DataprepError), self.open() as file:
                return next(OpenFile(file, ReadSettings(encoding=encoding)).text())
        return b""

    def as_archive(self) -> Archive:
        return Archive(self.member or self.location, self.size)


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def folder_of(name: str) -> str:
    """The one that holds a file or a folder."""
    return name[: name.rfind("/", 0, -1) + 1]


def folders_above(name: str) -> Iterator[str]:
    """From the nearest to the top."""
    while name:
        name = folder_of(name)
        yield name


def compile_globs(lines: Sequence[str]) -> "GitIgnoreSpec":
    """They are spelled as in .gitignore. It raises ValueError for one that is not valid."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except re.error as error:
        raise ValueError(str(error)) from None


def _ignore_rules(content: bytes) -> "GitIgnoreSpec":
    lines = content.decode("utf-8-sig", "replace").splitlines()
    with suppress(ValueError):
        return compile_globs(lines)
    valid = []
    for line in lines:  # git passes over the others too
        with suppress(ValueError):
            compile_globs([line])
            valid.append(line)
    return compile_globs(valid)


class Tree:
    """`files` has hidden ones too. A hidden folder that was not looked into stands among them as one file."""

    def __init__(self, top: Location, files: dict[str, File], *, is_on_disk: bool = False) -> None:
        self.top = top
        self.files = files
        self.prefix = ""  # what the names lack of their paths in an archive
        self.unlisted: Counter[str] = Counter()  # members of archives that are no plain files, by kind
        self._is_on_disk = is_on_disk
        self._is_partial = False
        self._contents: dict[str, bytes] = {}
        self._places: dict[str, Place | None] = {"": None}  # of folders
        self._rules: dict[str, GitIgnoreSpec | None] = {}

    @classmethod
    def of_folder(cls, folder: Location, with_hidden_folders: bool) -> "Tree":
        real_path = os.path.realpath(folder.path)
        found = _walk(real_path, "", {real_path}, with_hidden_folders)
        return cls(folder, {name: File(folder / name, real_path=path) for name, path in found}, is_on_disk=True)

    @classmethod
    def of_matches(cls, top: str, paths: Sequence[str]) -> "Tree":
        """A glob's files, whose paths all start with `top`."""
        files = {path.removeprefix(top): File(Location.parse(path), real_path=os.path.realpath(path)) for path in paths}
        tree = cls(Location.parse(top or "."), files, is_on_disk=True)
        tree._is_partial = True
        return tree

    @classmethod
    def of_archive(cls, file: File) -> "Tree":
        """If all that it holds is in one folder, that is the top."""
        tree = cls(file.location, {})
        tree._add_members(file, "")
        tops = {name.partition("/")[:2] for name in tree.files if not name.startswith(("__MACOSX/", "._"))}
        if len(tops) == 1 and (top := "".join(tops.pop())).endswith("/"):
            tree.prefix = top
            tree.files = {name.removeprefix(top): member for name, member in tree.files.items()}
        return tree

    def look_around(self) -> None:
        """Add what lies beside and above a glob's matches, such as .gitignore files."""
        if not self._is_partial:
            return
        self._is_partial = False
        for folder in {folder for name in self.files for folder in folders_above(name)}:
            for name in (self.top / folder).names():
                location = self.top / (folder + name)
                self.files.setdefault(folder + name, File(location, real_path=location.path))

    def open_archive(self, name: str) -> list[str]:
        """Put its members in its place, as if it were a folder, and return their names."""
        names = self._add_members(self.files[name], f"{name}/")
        del self.files[name]
        return names

    def _add_members(self, file: File, folder: str) -> list[str]:
        members, others = file.as_archive().list_members()
        self.unlisted += others
        for name, member in members.items():
            self.files[folder + name] = File(member.location, member.size, member=member)
        return [folder + name for name in members]

    def read(self, name: str) -> bytes:
        """A small file that says what its folder holds. It is fetched only once."""
        if name not in self._contents:
            self._contents[name] = b""
            with suppress(DamagedFile), self.files[name].open() as file:
                self._contents[name] = file.read()
        return self._contents[name]

    def has_manifest(self, folder: str) -> bool:
        """Whether it has the file by which a language's or a site's tools know the top of a project."""
        return any(folder + name in self.files for name in _MANIFESTS)

    def leads_outside(self, name: str) -> bool:
        """Whether it links to elsewhere, or to nothing. That does not count if all do, as in the Hub's cache."""
        return self._is_elsewhere(self.files[name]) and self._has_own_files

    def _is_elsewhere(self, file: File) -> bool:
        return file.real_path is not None and not (file.real_path.startswith(self._real_top) and file.exists())

    @cached_property
    def _has_own_files(self) -> bool:
        return not all(map(self._is_elsewhere, self.files.values()))

    @cached_property
    def _real_top(self) -> str:
        return os.path.join(os.path.realpath(self.top.path), "")

    def place_of(self, name: str) -> Place | None:
        """Why a file is none of the project's own, if its place tells."""
        return self._place_of_folder(folder_of(name)) or ("ignored" if self._is_ignored(name) else None)

    def _place_of_folder(self, folder: str) -> Place | None:
        unknown = []
        while folder not in self._places:
            unknown.append(folder)
            folder = folder_of(folder)
        place = self._places[folder]
        for folder in reversed(unknown):
            place = place or self._own_place(folder)
            self._places[folder] = place
        return place

    def _own_place(self, folder: str) -> Place | None:
        name = base_name(folder[:-1])
        if _INSTALLED.fullmatch(name) or f"{folder}pyvenv.cfg" in self.files:
            return "vendored"
        if _VENDORED.fullmatch(name) and any(map(self._is_top_of_a_project, folders_above(folder))):
            return "vendored"
        if _BUILT.fullmatch(name):
            return "built"
        if name.endswith("_files") and any(
            folder.removesuffix("_files/") + ending in self.files for ending in (".html", ".htm")
        ):
            return "vendored"  # what a browser saves beside a page
        is_package = f"{folder}__init__.py" in self.files
        if name in _BUILT_BESIDE_A_MANIFEST and not is_package and self._is_top_of_a_project(folder_of(folder)):
            return "built"
        return "ignored" if self._is_ignored(folder) else None

    def _is_top_of_a_project(self, folder: str) -> bool:
        return f"{folder}.git" in self.files or self.has_manifest(folder)

    def _is_ignored(self, name: str) -> bool:
        """The nearest .gitignore that has a rule for it decides."""
        for folder in folders_above(name):
            rules = self._rules_in(folder)
            if rules and (verdict := rules.check_file(name.removeprefix(folder)).include) is not None:
                return verdict
        for way_down, rules in self._rules_above:
            if (verdict := rules.check_file(way_down + name).include) is not None:
                return verdict
        return False

    def _rules_in(self, folder: str) -> "GitIgnoreSpec | None":
        if folder not in self._rules:
            file = self.files.get(f"{folder}.gitignore")
            self._rules[folder] = _ignore_rules(file.start(_LONGEST_IGNORE_FILE)) if file else None
        return self._rules[folder]

    @cached_property
    def _rules_above(self) -> list[tuple[str, "GitIgnoreSpec"]]:
        """Those of the checkout that the top lies in. If they ignore the top itself, naming it overrules them."""
        if not self._is_on_disk:
            return []
        top = Path(self._real_top)
        folders = [top, *top.parents]
        checkout = next((folder for folder in folders if os.path.exists(folder / ".git")), None)
        if checkout is None:
            return []
        files = [(folder, folder / ".gitignore") for folder in folders[1 : folders.index(checkout) + 1]]
        found = []
        for folder, path in [*files, (checkout, checkout / ".git" / "info" / "exclude")]:
            way_down = "".join(f"{part}/" for part in top.relative_to(folder).parts)
            content = File(Location.parse(path), real_path=str(path)).start(_LONGEST_IGNORE_FILE)
            if content:
                found.append((way_down, _ignore_rules(content)))
        return [] if any(way_down and rules.match_file(way_down) for way_down, rules in found) else found


def _walk(real_folder: str, prefix: str, ancestors: Set[str], with_hidden_folders: bool) -> Iterator[tuple[str, str]]:
    """The relative name and the real path of each file. Links are followed, but not in circles."""
    with os.scandir(real_folder) as listing:
        entries = list(listing)
    for entry in entries:
        real_path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        is_closed = entry.name == ".git" or (entry.name.startswith(".") and not with_hidden_folders)
        if is_closed or not entry.is_dir():
            yield prefix + entry.name, real_path
        elif real_path not in ancestors and entry.name != "lost+found":  # at the top of a disk, and only root's to read
            yield from _walk(real_path, f"{prefix}{entry.name}/", ancestors | {real_path}, with_hidden_folders)
