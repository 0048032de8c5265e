"""Which files of a folder of documents and code are read. Each of the others has one reason why not."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from hf_dataprep.io import listings
from hf_dataprep.io.archives import is_archive
from hf_dataprep.io.file_kinds import (
    LONGEST_CODE,
    LONGEST_KEY_FILE,
    WEB_ASSETS,
    Clutter,
    clutter_by_content,
)
from hf_dataprep.io.folder_survey import README, SMALL, Choice, Survey, has_few
from hf_dataprep.io.formats.names import extension_of, names_held_out_split
from hf_dataprep.io.formats.table import FORMATS
from hf_dataprep.io.source import Source
from hf_dataprep.io.trees import Tree, base_name, folder_of, folders_above

LONGEST_BOOK = 8 << 20  # in bytes. A longer `.txt` file may hold many rows

_PAGE_FORMATS = ("html", "document", "rst")
_NOTES = re.compile(r"(README|CHANGE(S|LOG)|NEWS|HISTORY|INSTALL|CONTRIBUTING|HACKING|FAQ|TODO)", re.IGNORECASE)
_HTML_START = re.compile(rb"<(!doctype )?html", re.IGNORECASE)
_OF_TRAINING = re.compile(r"(^|/)train(ing)?(\.[\w.]+)?/|(^|[/_.-])train([_.-][^/]*)?\.\w+$", re.IGNORECASE)
_FRONT_PAGES = ("index.html", "index.htm", "index.md", "index.mdx", "index.rst", "SUMMARY.md")
_SITE_FOLDER = re.compile(r"(^|/)_(sources|static|modules)/")  # Sphinx's copies of what the pages show
_SITE_PAGES = ("print.html", "toc.html", "search.html", "404.html")  # the first has all the other pages in one


@dataclass(frozen=True)
class _Layout:
    """What a folder of documents is, as a whole."""

    projects: Set[str]  # the top folder of each repository in it
    is_site: bool  # or the Markdown or reStructuredText that one is built from
    has_html: bool
    is_bulk: bool  # whether it is mostly `.txt` files or crawls
    has_strays: bool = False  # whether its few pages and scripts only go with those
    held_out: tuple[str, ...] = ()  # folders such as `test/` beside `train/`

    def is_in_a_project(self, name: str) -> bool:
        return bool(self.projects) and not self.projects.isdisjoint(folders_above(name))


def _beside_train_folders(folders: Set[str]) -> tuple[str, ...]:
    """Those named as a held-out split. A project's `tests/` is none, even beside its `train/`."""
    beside = (folder for folder in folders if f"{folder_of(folder)}train/" in folders)
    return tuple(folder for folder in beside if names_held_out_split(base_name(folder[:-1]).removesuffix("tests")))


class DocumentChooser:
    def __init__(self, tree: Tree, label: str, source: Source, survey: Survey, pattern: str | None) -> None:
        self._tree = tree
        self._label = label
        self._source = source
        self._survey = survey
        self._pattern = pattern

    def choose(self, names: Sequence[str], overruled: Set[str]) -> Choice:
        self._tree.look_around()
        outputs = self._survey.outputs(names)
        layout = self._layout([name for name in names if not name.startswith(outputs)])
        if self._source.format and not layout.projects:
            data = [name for name in names if not name.startswith(outputs) or "/data/" in f"/{name}"]
            listings.refuse_tables_as_prose(data, self._label, self._source)
        choice = Choice("documents")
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
            built_pages = sum(self._survey.format_of(name) == "html" for name in choice.formats)
            choice.read_as = "a site" if 2 * built_pages > len(choice.formats) else "documentation"
        return choice

    def _layout(self, names: Sequence[str]) -> _Layout:
        tree = self._tree
        texts = [
            name
            for name in names
            if self._survey.holds(name) not in (None, "table")
            and not (
                self._survey.clutter_by_name(name) or README.fullmatch(base_name(name)) or _SITE_FOLDER.search(name)
            )
            and tree.place_of(name) in (None, "ignored")
        ]
        has_html = any(self._survey.format_of(name) == "html" for name in texts)
        texts = [name for name in texts if not (has_html and extension_of(name) in WEB_ASSETS)]
        bulk = [name for name in texts if self._survey.holds(name) in ("lines", "crawl")]
        others = [name for name in texts if self._survey.holds(name) not in ("lines", "crawl")]
        is_bulk = bool(bulk) and len(bulk) >= len(others)
        if bulk and not is_bulk and has_few(others):
            is_bulk = self._survey.total_bytes(bulk) > max(
                self._survey.total_bytes(others), SMALL if tree.has_manifest("") else 0
            )
        if is_bulk and has_few(others):
            return _Layout(set(), is_site=False, has_html=has_html, is_bulk=True, has_strays=True)

        formats = Counter(map(self._survey.format_of, others))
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

    def _reasons(self, name: str, layout: _Layout, is_in_an_output: bool) -> Iterable[str]:
        """All that speak against reading a file. Those that take opening it come last."""
        tree = self._tree
        base = base_name(name)
        format = self._survey.format_of(name)
        is_in_a_project = layout.is_in_a_project(name)
        if is_in_an_output:
            yield "earlier output"
        if place := tree.place_of(name):
            yield place
        if clutter := self._survey.clutter_by_name(name):
            yield clutter
        if is_archive(name):
            yield "archive"
        if self._survey.holds(name) == "table" and (is_in_a_project or not self._source.format):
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
        may_have_notes = is_in_a_project or layout.is_site
        if not format and not given and not (may_have_notes and self._told_without_extension(name)):
            yield "unknown format"
        if clutter := self._clutter_by_content(name, is_in_a_project):
            yield clutter

    def _reasons_outside_projects(self, name: str, layout: _Layout) -> Iterable[str]:
        format = self._survey.format_of(name)
        if README.fullmatch(base_name(name)) and not layout.is_site:
            yield "readme"
        if layout.has_html and extension_of(name) in WEB_ASSETS:
            yield "asset"
        if layout.has_strays and format in ("code", "html", "notebook") and format != self._source.format:
            yield "stray"
        if layout.is_bulk and self._pattern is None and "/__" in f"/{name}":
            yield "set aside"

    def _clutter_by_content(self, name: str, is_in_a_project: bool) -> Clutter | None:
        file = self._tree.files[name]
        format = self._survey.format_of(name) or self._source.format
        if format and (FORMATS[format].is_binary or (FORMATS[format].extractor and format != "notebook")):
            return None
        if is_in_a_project or self._survey.holds(name) in (None, "code"):
            return clutter_by_content(base_name(name), file.start(LONGEST_CODE + 1), self._survey.holds(name) == "code")
        # A plain folder may hold a million documents, so only what could be a key file is opened twice.
        if file.size > LONGEST_KEY_FILE or not (file.member or file.location.is_local):
            return None
        clutter = clutter_by_content(base_name(name), file.start(LONGEST_KEY_FILE), is_code=False)
        return clutter if clutter == "secret" else None

    def _told_without_extension(self, name: str) -> str | None:
        if extension_of(name):
            return None
        start = self._tree.files[name].start(100)
        if _NOTES.fullmatch(base_name(name).partition(".")[0]):  # it may be compressed
            return "html" if _HTML_START.search(start) else "document"  # a saved site's /news is a page
        return "code" if start.startswith(b"#!") else None

    def _chosen_format(self, name: str, layout: _Layout) -> str | None:
        format = self._survey.format_of(name)
        if format is None:
            return self._told_without_extension(name) or "document"
        if format == "text" and (layout.is_in_a_project(name) or layout.is_site):
            return "document"
        if format == "text" and not layout.is_bulk and self._tree.files[name].size <= SMALL:
            return "document"
        return None

    def _other_splits(self, names: list[str], layout: _Layout) -> set[str]:
        """`tests/`, `testing.html` and `blood-test.pdf` are no splits, unless something is named as their `train`."""
        trained = {self._survey.format_of(name) for name in names if _OF_TRAINING.search(name)}

        def may_be_held_out(name: str) -> bool:
            format = self._survey.format_of(name)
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
