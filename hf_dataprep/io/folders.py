"""How a folder, an archive or a glob's matches are read: as tables, or as documents and code.

Tables follow `listings`. Among documents, each file is read or has one reason why not, and the reasons are counted.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from hf_dataprep.errors import DataprepError
from hf_dataprep.io import listings
from hf_dataprep.io.archives import is_archive
from hf_dataprep.io.file_kinds import (
    LONGEST_CODE,
    LONGEST_KEY_FILE,
    WEB_ASSETS,
    Clutter,
    clutter_by_content,
    clutter_by_name,
    is_named_as_secret,
)
from hf_dataprep.io.formats.names import extension_of, names_held_out_split
from hf_dataprep.io.formats.streams import DamagedFile
from hf_dataprep.io.formats.table import FORMATS, format_of
from hf_dataprep.io.guard import UNFINISHED
from hf_dataprep.io.rows import OTHER_NAMES_FOR_TEXT
from hf_dataprep.io.source import Source
from hf_dataprep.io.trees import Tree, base_name, compile_globs, folder_of, folders_above

logger = logging.getLogger(__name__)

LONGEST_BOOK = 8 << 20  # in bytes. A longer `.txt` file may hold many rows

_FEW = 3  # so many documents may be notes on the data beside them
_SMALL = 64 << 10  # in bytes
_MOST_TABLES_LOOKED_INTO = 20
_ZIPPED_FORMATS = ("docx", "epub", "excel")
_PAGE_FORMATS = ("html", "document", "rst")

_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/|__pycache__/)")  # ~$ starts Excel's lock files
_README = re.compile(r"README(\.(md|txt|rst))?", re.IGNORECASE)
_NOTES = re.compile(r"(README|CHANGE(S|LOG)|NEWS|HISTORY|INSTALL|CONTRIBUTING|HACKING|FAQ|TODO)", re.IGNORECASE)
_FIXTURE = re.compile(r"(^|[/_.-])(fixtures?|testdata|snapshots__)[/_.-]")
_IN_TESTS_OR_EXAMPLES = re.compile(r"(^|/)(tests?|testing|specs?|__tests__|examples?|samples?|docs?)/")
_OF_TRAINING = re.compile(r"(^|/)train(ing)?(\.[\w.]+)?/|(^|[/_.-])train([_.-][^/]*)?\.\w+$", re.IGNORECASE)
_FRONT_PAGES = ("index.html", "index.htm", "index.md", "index.mdx", "index.rst", "SUMMARY.md")
_SITE_FOLDER = re.compile(r"(^|/)_(sources|static|modules)/")  # Sphinx's copies of what the pages show
_SITE_PAGES = ("print.html", "toc.html", "search.html", "404.html")  # the first has all the other pages in one

# What is overruled, step by step, for a glob that would otherwise give nothing.
_PLACES = frozenset(["ignored", "vendored", "built", "hidden", "link", "earlier output", "set aside"])
_BY_PRODUCTS = _PLACES | {"lock", "minified", "generated", "settings", "asset", "stray", "large"}
_ALL_TEXT = _BY_PRODUCTS | {"readme", "licence", "unknown format"}


class Listing(NamedTuple):
    formats: dict[str, str | None]  # by the name of each file to read, in order. None is what its name tells
    account: dict[str, object] | None  # for the report. A folder that is plainly tables needs none


@dataclass
class _Choice:
    read_as: str
    formats: dict[str, str | None] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # why each other file is passed over


def opens_archives(source: Source) -> bool:
    return source.format not in _ZIPPED_FORMATS


def choose_files(
    tree: Tree, label: str, source: Source, wanted_columns: Set[str], pattern: str | None = None
) -> Listing:
    """With a `pattern`, the tree's files are its matches."""
    return _Chooser(tree, label, source, wanted_columns, pattern).listing()


def _has_few(names: Collection[str]) -> bool:
    return len(names) <= _FEW


def _beside_train_folders(folders: Set[str]) -> tuple[str, ...]:
    """Those named as a held-out split. A project's `tests/` is none, even beside its `train/`."""
    beside = (folder for folder in folders if f"{folder_of(folder)}train/" in folders)
    return tuple(folder for folder in beside if names_held_out_split(base_name(folder[:-1]).removesuffix("tests")))


class _Chooser:
    def __init__(self, tree: Tree, label: str, source: Source, wanted_columns: Set[str], pattern: str | None) -> None:
        self._tree = tree
        self._label = label
        self._source = source
        self._pattern = pattern
        self._columns = {*wanted_columns, *OTHER_NAMES_FOR_TEXT, "question", "input_ids"}
        if source.html_column:
            self._columns.add(source.html_column.lower())
        self._names = set(tree.files)
        self._format_of = cache(format_of)
        self._clutter_by_name = cache(lambda name: clutter_by_name(base_name(name)))
        self._passed_over: dict[str, str] = {}  # before any choice is made

    def listing(self) -> Listing:
        if UNFINISHED in self._names and self._pattern is None:
            raise DataprepError(f"{self._label} was not finished. Run the job that writes it again.")
        self._skip(self._names)
        if self._source.include:
            choices = [self._included(glob) for glob in self._source.include]
        else:
            steps = [{"ignored"}] if self._pattern is None else [_PLACES, _BY_PRODUCTS]
            choices = [self._first_choice(self._with_archives_opened(self._names), [set(), *steps])]

        formats = {name: format for choice in choices for name, format in choice.formats.items()}
        reasons = dict.fromkeys(self._names, "not included") | self._passed_over
        for choice in choices:
            reasons |= choice.reasons
        reasons = {name: reason for name, reason in reasons.items() if name not in formats}
        counts = Counter(reasons.values()) + self._tree.unlisted
        if not formats:
            raise self._nothing_to_read(reasons, counts)
        read_as = " and ".join(dict.fromkeys(choice.read_as for choice in choices if choice.formats))
        self._warn(reasons, read_as)

        account: dict[str, object] | None = None
        if read_as != "tables" or counts.keys() - {"hidden", "readme", "licence", "other"}:
            read = Counter(self._source.format or format or self._format_of(name) for name, format in formats.items())
            account = {
                "name": self._tree.top.public_name,
                "read_as": read_as,
                "files_read": dict(sorted(read.items())),
                "passed_over": dict(sorted(counts.items())),
            }
        return Listing(dict(sorted(formats.items())), account)

    def _matching(self, globs: Sequence[str], names: Iterable[str]) -> set[str]:
        """In an archive, a glob may start with the one folder that holds everything, or below it."""
        try:
            rules = compile_globs([glob.removeprefix("./") for glob in globs])
        except ValueError as error:
            raise DataprepError(f"{', '.join(globs)} is not a valid glob: {error}.") from None
        prefix = self._tree.prefix
        return {name for name in names if rules.match_file(name) or (prefix and rules.match_file(prefix + name))}

    def _skip(self, names: Collection[str]) -> None:
        if self._source.skip:
            skipped = self._matching(self._source.skip, names)
            self._passed_over |= dict.fromkeys(skipped, "skipped")
            self._names -= skipped

    def _included(self, glob: str) -> _Choice:
        """Of its matches, those that would be read anyway. If there are none, it must mean the others."""
        named_archives = [name for name in self._archives_among(self._names) if f"{base_name(name)}/" in glob]
        self._open_archives(named_archives)
        if not self._matching([glob], self._names):
            self._with_archives_opened(self._names)
        names = self._with_archives_opened(self._matching([glob], self._names), is_asked_for=True)
        if not names:
            logger.warning('%s: no file matches `Source(include="%s")`.', self._label, glob)
        steps = [set(), _PLACES, _ALL_TEXT]
        if not re.search(r"[*?[]", glob):  # a secret is read only by its very name
            names_it = any(f"/{self._tree.prefix}{name}".endswith(f"/{glob.lstrip('/')}") for name in names)
            steps += [_ALL_TEXT | {"secret"}] if names_it else []
        return self._first_choice(names, steps)

    def _first_choice(self, names: Collection[str], steps: Sequence[Set[str]]) -> _Choice:
        for overruled in steps:
            choice = self._choose(sorted(names), overruled)
            if choice.formats:
                break
        return choice

    def _is_hidden(self, name: str) -> bool:
        if not _HIDDEN.search(name):
            return False
        is_matched = self._pattern is not None and not self._tree.files[name].member
        return not (is_matched and self._holds(name) == "table")

    def _holds(self, name: str) -> str | None:
        format = self._format_of(name)
        return FORMATS[format].holds if format else None

    def _bytes(self, names: Iterable[str]) -> int:
        return sum(self._tree.files[name].size for name in names)

    def _archives_among(self, names: Iterable[str]) -> list[str]:
        if not opens_archives(self._source):
            return []
        return sorted(name for name in names if not self._format_of(name) and is_archive(name))

    def _with_archives_opened(self, given: Set[str], is_asked_for: bool = False) -> set[str]:
        """Beside tables an archive is likely their copy, and among a project's tests it is a fixture."""
        names = set(given)
        while archives := [name for name in self._archives_among(names) if not self._is_hidden(name)]:
            self._tree.look_around()
            is_alone = len(archives) == len(names)
            if not (is_asked_for and is_alone):
                placed = [name for name in archives if self._tree.place_of(name) in (None, "ignored")]
                own = [name for name in placed if not self._is_fixture(name)]
                archives = [name for name in own if not self._tree.place_of(name)]
                visible = [name for name in names if not self._is_hidden(name)]
                if not archives and not self._texts(visible):
                    archives = own
                if not archives or self._are_beside_data(archives, visible):
                    break
            names = names.difference(archives) | self._open_archives(archives)
        return names

    def _are_beside_data(self, archives: Sequence[str], names: Sequence[str]) -> bool:
        tables = self._tables(names)
        if not tables or not self._is_data(names):
            return False
        return bool(self._with_rows(tables)) or self._bytes(tables) >= self._bytes(archives)

    def _open_archives(self, archives: Sequence[str]) -> set[str]:
        members: set[str] = set()
        for name in archives:
            self._names.remove(name)
            try:
                members.update(self._tree.open_archive(name))
            except DamagedFile as damage:
                self._passed_over[name] = str(damage.reason)
        self._names |= members
        self._skip(members)
        return members & self._names

    def _choose(self, names: Sequence[str], overruled: Set[str]) -> _Choice:
        hidden = set() if "hidden" in overruled else set(filter(self._is_hidden, names))
        visible = [name for name in names if name not in hidden]
        choice = self._as_tables(visible, overruled) if self._is_data(visible) else self._as_texts(visible, overruled)
        choice.reasons |= dict.fromkeys(hidden, "hidden")
        return choice

    # Tables or documents

    def _is_data(self, names: Sequence[str]) -> bool:
        if self._source.format:
            return not FORMATS[self._source.format].has_documents
        if not any(self._holds(name) == "table" for name in names):
            return False
        texts = self._texts(names)
        if not texts:
            return True
        tables = self._tables(names)
        if not tables:  # but for those that our jobs wrote, perhaps
            are_notes = all(self._format_of(name) in ("document", "code") for name in texts)
            return are_notes and not self._tree.has_manifest("") and _has_few(texts) and bool(self._outputs(names))
        return self._tables_prevail(tables, texts)

    def _tables_prevail(self, tables: list[str], texts: list[str]) -> bool:
        is_checkout = any(mark in self._tree.files for mark in (".git", "__init__.py")) and not _has_few(texts)
        is_project = is_checkout or self._tree.has_manifest("") or all(map(self._is_in_an_inner_project, tables))
        if is_project and not _has_few(texts):
            tables = [name for name in tables if not self._tree.place_of(name)]
        text_bytes = self._bytes(texts)
        are_notes = _has_few(texts) and not any(self._holds(name) == "crawl" for name in texts)

        if with_rows := self._with_rows(tables):
            table_bytes = self._bytes(with_rows)
            if is_project and table_bytes < text_bytes:
                return False
            if are_notes or (not is_project and (table_bytes >= text_bytes or len(with_rows) >= len(texts))):
                return True
            if table_bytes <= min(_SMALL, text_bytes // 4) or table_bytes <= text_bytes // 100:
                return False
            raise self._ambiguous(with_rows, texts)

        # No table shows a column that the job could use, so they are settings, fixtures or a catalogue.
        table_bytes = self._bytes(tables)
        is_light = table_bytes <= max(_SMALL, text_bytes)
        only_json = all(self._format_of(name) == "json" for name in tables)
        if is_light and (is_project or len(texts) > len(tables) or (only_json and len(texts) == len(tables))):
            return False
        if are_notes:
            return True
        if not is_project and len(tables) >= len(texts):
            return table_bytes > text_bytes // 10
        if table_bytes <= 10 * text_bytes:
            return False
        raise self._ambiguous(tables, texts)

    def _is_in_an_inner_project(self, name: str) -> bool:
        return any(folder and self._tree.has_manifest(folder) for folder in folders_above(name))

    def _texts(self, names: Sequence[str]) -> list[str]:
        """The documents and code that bear on how a folder is read."""
        candidates = [
            name
            for name in names
            if self._holds(name) not in (None, "table")
            and not _README.fullmatch(base_name(name))
            and not self._clutter_by_name(name)
        ]
        if not candidates:
            return []
        self._tree.look_around()
        outputs = self._outputs(names)
        return [name for name in candidates if not name.startswith(outputs) and not self._tree.place_of(name)]

    def _tables(self, names: Sequence[str]) -> list[str]:
        """Those that may be the folder's data."""
        outputs = self._outputs(names)
        return [
            name
            for name in names
            if self._holds(name) == "table"
            and not name.startswith(outputs)
            and not self._clutter_by_name(name)
            and not self._is_fixture(name)
            and self._tree.place_of(name) != "vendored"
        ]

    def _outputs(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(listings.our_outputs(self._tree, names))

    def _is_fixture(self, name: str) -> bool:
        if _FIXTURE.search(name):
            return True
        tops = (folder for folder in folders_above(name) if self._tree.has_manifest(folder))
        return any(_IN_TESTS_OR_EXAMPLES.search(name.removeprefix(top)) for top in tops)

    def _with_rows(self, tables: Sequence[str]) -> list[str]:
        """Those whose format is only ever used for data, or that name a column which the job could use."""
        doubtful = {name for name in tables if self._format_of(name) in ("json", "csv", "tsv", "excel")}
        largest = sorted(doubtful, key=lambda name: (-self._tree.files[name].size, name))[:_MOST_TABLES_LOOKED_INTO]
        shown = set(filter(self._names_a_column, largest))
        if 2 * len(shown) > len(largest):
            shown |= doubtful.difference(largest)
        return [name for name in tables if name in shown or name not in doubtful]

    def _names_a_column(self, name: str) -> bool:
        start = self._tree.files[name].text_start(self._source.encoding)[:_SMALL].decode(errors="ignore").lower()
        if self._format_of(name) == "json":
            return not self._columns.isdisjoint(re.findall(r'"([^"\\\n]{1,80})"\s*:', start))
        cells = (cell for line in start.splitlines()[:3] for cell in re.split(r"[,;|\t]", line))
        return not self._columns.isdisjoint(cell.strip('" ') for cell in cells)

    def _ambiguous(self, tables: Sequence[str], texts: Sequence[str]) -> DataprepError:
        table = max(tables, key=lambda name: self._tree.files[name].size)
        glob = f"*.{base_name(table).partition('.')[2]}"
        return DataprepError(
            f"{self._label} holds both tables, such as {table}, and {len(texts):,} documents, such as {texts[0]}. "
            f'Read the tables with `Source(include="{glob}")`, or the documents with `Source(skip="{glob}")`.'
        )

    # Tables

    def _as_tables(self, names: Sequence[str], overruled: Set[str]) -> _Choice:
        clutter = {name: kind for name in names if (kind := self._clutter_among_data(name)) and kind not in overruled}
        candidates = [name for name in names if name not in clutter]
        chosen: list[str] = []
        if candidates and self._pattern is not None:
            if any(self._tree.files[name].member for name in candidates):  # an archive is a whole folder
                candidates = listings.as_their_writers_list(self._tree, candidates)
            chosen = listings.glob_files(candidates, self._pattern, self._label, self._source)
        elif candidates:
            chosen = listings.folder_files(self._tree, candidates, self._source)
        choice = _Choice("tables", dict.fromkeys(chosen))
        outputs = self._outputs(names)
        for name in set(names).difference(chosen):
            is_ours = name.startswith(outputs)
            choice.reasons[name] = clutter.get(name) or ("other" if is_ours else self._kind_beside_data(name))
        return choice

    def _clutter_among_data(self, name: str) -> Clutter | None:
        if is_named_as_secret(base_name(name)):
            return "secret"
        return "picture" if self._source.format and self._clutter_by_name(name) == "picture" else None

    def _kind_beside_data(self, name: str) -> str:
        if _README.fullmatch(base_name(name)):
            return "readme"
        if self._clutter_by_name(name) == "licence":
            return "licence"
        if is_archive(name):
            return "archive"
        holds = self._holds(name)
        return "other" if holds in (None, "table") else "code" if holds == "code" else "document"

    # Documents and code

    def _as_texts(self, names: Sequence[str], overruled: Set[str]) -> _Choice:
        self._tree.look_around()
        outputs = self._outputs(names)
        layout = self._layout([name for name in names if not name.startswith(outputs)])
        if self._source.format and not layout.projects:
            data = [name for name in names if not name.startswith(outputs) or "/data/" in f"/{name}"]
            listings.refuse_tables_as_prose(data, self._label, self._source)
        choice = _Choice("documents")
        for name in names:
            reasons = self._reasons(name, layout, name.startswith(outputs))
            if reason := next((reason for reason in reasons if reason not in overruled), None):
                choice.reasons[name] = reason
            else:
                choice.formats[name] = self._chosen_format(name, layout)
        if not choice.formats:
            return choice

        for name in self._other_splits(list(choice.formats), layout):
            del choice.formats[name]
            choice.reasons[name] = "held out"
        if 2 * sum(map(layout.is_in_a_project, choice.formats)) > len(choice.formats):
            choice.read_as = "a repository"
        elif layout.is_site:
            choice.read_as = "a site"
        return choice

    def _layout(self, names: Sequence[str]) -> "_Layout":
        tree = self._tree
        texts = [
            name
            for name in names
            if self._holds(name) not in (None, "table")
            and not (self._clutter_by_name(name) or _README.fullmatch(base_name(name)) or _SITE_FOLDER.search(name))
            and tree.place_of(name) in (None, "ignored")
        ]
        has_html = any(self._format_of(name) == "html" for name in texts)
        texts = [name for name in texts if not (has_html and extension_of(name) in WEB_ASSETS)]
        bulk = [name for name in texts if self._holds(name) in ("lines", "crawl")]
        others = [name for name in texts if self._holds(name) not in ("lines", "crawl")]
        is_bulk = bool(bulk) and len(bulk) >= len(others)
        if bulk and not is_bulk and _has_few(others):
            is_bulk = self._bytes(bulk) > max(self._bytes(others), _SMALL if tree.has_manifest("") else 0)
        if is_bulk and _has_few(others):
            return _Layout(set(), is_site=False, has_html=has_html, is_bulk=True, has_strays=True)

        formats = Counter(map(self._format_of, others))
        folders = {above for folder in set(map(folder_of, names)) for above in (folder, *folders_above(folder))}
        projects = set(filter(tree.has_manifest, folders))
        held_out = _beside_train_folders(folders)
        has_splits = any(name.startswith(held_out) for name in texts)
        if (
            not is_bulk
            and not has_splits
            and (not texts or formats.keys() & {"code", "document", "rst", "latex", "notebook"})
        ):
            projects |= {folder for folder in folders if f"{folder}.git" in tree.files}
        if 2 * formats["code"] > len(texts) and not has_splits:
            projects.add("")
        pages = sum(formats[format] for format in _PAGE_FORMATS)
        has_front_page = any(folder + page in tree.files for folder in folders for page in _FRONT_PAGES)
        is_site = has_front_page and 2 * pages > len(texts) and not has_splits
        return _Layout(projects, is_site, has_html, is_bulk, held_out=held_out)

    def _reasons(self, name: str, layout: "_Layout", is_in_an_output: bool) -> Iterable[str]:
        """All that speak against reading a file. Those that take opening it come last."""
        tree = self._tree
        base = base_name(name)
        format = self._format_of(name)
        is_in_a_project = layout.is_in_a_project(name)
        if is_in_an_output:
            yield "earlier output"
        if place := tree.place_of(name):
            yield place
        if clutter := self._clutter_by_name(name):
            yield clutter
        if is_archive(name):
            yield "archive"
        if self._holds(name) == "table" and (is_in_a_project or not self._source.format):
            yield "table"
        if is_in_a_project:
            if tree.leads_outside(name):
                yield "link"
        else:
            yield from self._reasons_outside_projects(name, layout)
        if layout.has_html and (_SITE_FOLDER.search(name) or (layout.is_site and base in _SITE_PAGES)):
            yield "generated"
        if format == "text" and is_in_a_project and tree.files[name].size > LONGEST_BOOK:
            yield "large"

        given = self._source.format
        if format and given and format != given and (FORMATS[format].is_binary or FORMATS[given].is_binary):
            yield "binary" if FORMATS[format].is_binary else "another format"
        if not format and not given and not (is_in_a_project and self._told_without_extension(name)):
            yield "unknown format"
        if clutter := self._clutter_by_content(name, is_in_a_project):
            yield clutter

    def _reasons_outside_projects(self, name: str, layout: "_Layout") -> Iterable[str]:
        format = self._format_of(name)
        if _README.fullmatch(base_name(name)) and not layout.is_site:
            yield "readme"
        if layout.has_html and extension_of(name) in WEB_ASSETS:
            yield "asset"
        if layout.has_strays and format in ("code", "html", "notebook") and format != self._source.format:
            yield "stray"
        if layout.is_bulk and self._pattern is None and "/__" in f"/{name}":
            yield "set aside"

    def _clutter_by_content(self, name: str, is_in_a_project: bool) -> Clutter | None:
        file = self._tree.files[name]
        format = self._format_of(name) or self._source.format
        if format and (FORMATS[format].is_binary or (FORMATS[format].extractor and format != "notebook")):
            return None
        if is_in_a_project or self._holds(name) in (None, "code"):
            return clutter_by_content(base_name(name), file.start(LONGEST_CODE + 1), self._holds(name) == "code")
        # A plain folder may hold a million documents, so only what could be a key file is opened twice.
        if file.size > LONGEST_KEY_FILE or not (file.member or file.location.is_local):
            return None
        clutter = clutter_by_content(base_name(name), file.start(LONGEST_KEY_FILE), is_code=False)
        return clutter if clutter == "secret" else None

    def _told_without_extension(self, name: str) -> str | None:
        if extension_of(name):
            return None
        if _NOTES.fullmatch(base_name(name)):
            return "document"
        return "code" if self._tree.files[name].start(2) == b"#!" else None

    def _chosen_format(self, name: str, layout: "_Layout") -> str | None:
        format = self._format_of(name)
        if format is None:
            return self._told_without_extension(name) or "document"
        if format == "text" and (layout.is_in_a_project(name) or layout.is_site):
            return "document"
        if format == "text" and not layout.is_bulk and self._tree.files[name].size <= _SMALL:
            return "document"
        return None

    def _other_splits(self, names: list[str], layout: "_Layout") -> set[str]:
        """`tests/`, `testing.html` and `blood-test.pdf` are no splits, unless something is named as their `train`."""
        trained = {self._format_of(name) for name in names if _OF_TRAINING.search(name)}

        def may_be_held_out(name: str) -> bool:
            format = self._format_of(name)
            if layout.is_in_a_project(name) or layout.is_site:
                return (format == "text" and format in trained) or (
                    format != "code" and name.startswith(layout.held_out)
                )
            if format in trained and (format != "code" or names_held_out_split(folder_of(name))):
                return True
            if format in ("text", "document", "warc", None):
                return True
            return format != "code" and names_held_out_split(folder_of(name))

        exempt = set() if self._source.split else {name for name in names if not may_be_held_out(name)}
        if self._pattern is None:
            kept = listings.of_split(names, self._label, self._source.split, exempt=exempt)
        else:
            kept = listings.matches_of_split(names, self._pattern, self._label, self._source, exempt)
        return set(names).difference(kept)

    # Messages

    def _warn(self, reasons: dict[str, str], read_as: str) -> None:
        """A repository is full of files that nobody misses. In a plain folder, any might have been meant."""
        by_reason = defaultdict(list)
        for name, reason in reasons.items():
            by_reason[reason].append(name)
        listings.warn_of_passing_over(self._label, by_reason["secret"], "that may hold keys or passwords")
        for reason in ("encrypted", "unsupported compression"):
            listings.warn_of_passing_over(self._label, by_reason[reason], f"that cannot be opened ({reason})")
        if read_as == "documents":
            listings.warn_of_passing_over(self._label, by_reason["unknown format"], "of unknown format")
            other_kinds = by_reason["table"] + by_reason["stray"]
            listings.warn_of_passing_over(self._label, other_kinds, "of another kind than the data beside them")
            listings.warn_of_passing_over(self._label, by_reason["readme"], "named as a readme or a licence")

    def _nothing_to_read(self, reasons: dict[str, str], counts: Counter[str]) -> DataprepError:
        unknown = sorted(name for name, reason in reasons.items() if reason in ("unknown format", "binary"))
        if not counts.keys() - {"unknown format", "binary", "hidden", "readme", "licence"}:
            return listings.no_data_files(self._label, unknown)
        listed = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        return DataprepError(
            f"{self._label} holds no data files that are read. Passed over: {listed}. "
            "Name a file, or check `Source(include=...)` and `Source(skip=...)`."
        )


@dataclass(frozen=True)
class _Layout:
    """What a folder of documents is, as a whole."""

    projects: Set[str]  # the top folder of each repository in it
    is_site: bool
    has_html: bool
    is_bulk: bool  # whether it is mostly `.txt` files or crawls
    has_strays: bool = False  # whether its few pages and scripts only go with those
    held_out: tuple[str, ...] = ()  # folders such as `test/` beside `train/`

    def is_in_a_project(self, name: str) -> bool:
        return bool(self.projects) and not self.projects.isdisjoint(folders_above(name))
