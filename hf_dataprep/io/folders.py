"""Which files of a folder, an archive or a glob's matches are read, with an account of the others.

The user's globs are applied, and archives are opened. `folder_survey` then tells tables from documents, and `listings`
or `folder_documents` chooses among them.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from typing import NamedTuple, TypedDict

from hf_dataprep.errors import DataprepError
from hf_dataprep.io import listings
from hf_dataprep.io.archives import is_archive
from hf_dataprep.io.file_kinds import Clutter, is_named_as_secret
from hf_dataprep.io.folder_documents import DocumentChooser
from hf_dataprep.io.folder_survey import README, Choice, Survey
from hf_dataprep.io.formats.streams import DamagedFile
from hf_dataprep.io.guard import UNFINISHED
from hf_dataprep.io.source import Source
from hf_dataprep.io.trees import Tree, base_name, compile_globs

logger = logging.getLogger(__name__)

_ZIPPED_FORMATS = ("docx", "epub", "excel")

_HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/|__pycache__/)")  # ~$ starts Excel's lock files

# What is overruled, step by step, for a glob that would otherwise give nothing.
_PLACES = frozenset(["ignored", "vendored", "built", "hidden", "link", "earlier output", "set aside"])
_BY_PRODUCTS = _PLACES | {"lock", "minified", "generated", "settings", "asset", "stray", "large"}
_ALL_TEXT = _BY_PRODUCTS | {"readme", "licence", "unknown format"}


class Account(TypedDict):
    """How a folder was read, as the report has it."""

    name: str
    read_as: str
    files_read: dict[str, int]  # by format
    passed_over: dict[str, int]  # by reason
    passed_over_files: dict[str, list[str]]  # their names, which a saved report leaves out


class Listing(NamedTuple):
    formats: dict[str, str | None]  # by the name of each file to read, in order. None is what its name tells
    account: Account | None  # a folder that is plainly tables needs none


def opens_archives(source: Source) -> bool:
    return source.format not in _ZIPPED_FORMATS


def choose_files(
    tree: Tree, label: str, source: Source, wanted_columns: Set[str], pattern: str | None = None
) -> Listing:
    """With a `pattern`, the tree's files are its matches."""
    return _Chooser(tree, label, source, wanted_columns, pattern).listing()


class _Chooser:
    def __init__(self, tree: Tree, label: str, source: Source, wanted_columns: Set[str], pattern: str | None) -> None:
        self._tree = tree
        self._label = label
        self._source = source
        self._pattern = pattern
        self._survey = Survey(tree, label, source, wanted_columns)
        self._documents = DocumentChooser(tree, label, source, self._survey, pattern)
        self._names = set(tree.files)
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
        by_reason = defaultdict(list)
        for name, reason in sorted(reasons.items()):
            by_reason[reason].append(name)
        passed_over_files = dict(sorted(by_reason.items()))
        self._warn(by_reason, read_as)

        account: Account | None = None
        if read_as != "tables" or counts.keys() - {"hidden", "readme", "licence", "other"}:
            told = (self._source.format or format or self._survey.format_of(name) for name, format in formats.items())
            read = Counter(filter(None, told))
            account = {
                "name": self._tree.top.public_name,
                "read_as": read_as,
                "files_read": dict(sorted(read.items())),
                "passed_over": dict(sorted(counts.items())),
                "passed_over_files": passed_over_files,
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

    def _included(self, glob: str) -> Choice:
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

    def _first_choice(self, names: Collection[str], steps: Sequence[Set[str]]) -> Choice:
        for overruled in steps:
            choice = self._choose(sorted(names), overruled)
            if choice.formats:
                break
        return choice

    def _is_hidden(self, name: str) -> bool:
        if not _HIDDEN.search(name):
            return False
        is_matched = self._pattern is not None and not self._tree.files[name].member
        return not (is_matched and self._survey.holds(name) == "table")

    def _archives_among(self, names: Iterable[str]) -> list[str]:
        if not opens_archives(self._source):
            return []
        return sorted(name for name in names if not self._survey.format_of(name) and is_archive(name))

    def _with_archives_opened(self, given: Set[str], is_asked_for: bool = False) -> set[str]:
        """Beside tables an archive is likely their copy, and among a project's tests it is a fixture."""
        names = set(given)
        while archives := [name for name in self._archives_among(names) if not self._is_hidden(name)]:
            self._tree.look_around()
            is_alone = len(archives) == len(names)
            if not (is_asked_for and is_alone):
                placed = [name for name in archives if self._tree.place_of(name) in (None, "ignored")]
                own = [name for name in placed if not self._survey.is_fixture(name)]
                archives = [name for name in own if not self._tree.place_of(name)]
                visible = [name for name in names if not self._is_hidden(name)]
                if not archives and not self._survey.texts(visible):
                    archives = own
                if not archives or self._are_beside_data(archives, visible):
                    break
            names = names.difference(archives) | self._open_archives(archives)
        return names

    def _are_beside_data(self, archives: Sequence[str], names: Sequence[str]) -> bool:
        tables = self._survey.tables(names)
        if not tables or not self._survey.is_data(names):
            return False
        return bool(self._survey.with_rows(tables)) or self._survey.total_bytes(tables) >= self._survey.total_bytes(
            archives
        )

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

    def _choose(self, names: Sequence[str], overruled: Set[str]) -> Choice:
        hidden = set() if "hidden" in overruled else set(filter(self._is_hidden, names))
        visible = [name for name in names if name not in hidden]
        if self._survey.is_data(visible):
            choice = self._as_tables(visible, overruled)
        else:
            choice = self._documents.choose(visible, overruled)
        choice.reasons |= dict.fromkeys(hidden, "hidden")
        return choice

    # Tables

    def _as_tables(self, names: Sequence[str], overruled: Set[str]) -> Choice:
        clutter = {name: kind for name in names if (kind := self._clutter_among_data(name)) and kind not in overruled}
        candidates = [name for name in names if name not in clutter]
        chosen: list[str] = []
        if candidates and self._pattern is not None:
            if any(self._tree.files[name].member for name in candidates):  # an archive is a whole folder
                candidates = listings.as_their_writers_list(self._tree, candidates)
            chosen = listings.glob_files(candidates, self._pattern, self._label, self._source)
        elif candidates:
            chosen = listings.folder_files(self._tree, candidates, self._source)
        choice = Choice("tables", dict.fromkeys(chosen))
        outputs = self._survey.outputs(names)
        for name in set(names).difference(chosen):
            is_ours = name.startswith(outputs)
            choice.reasons[name] = clutter.get(name) or ("other" if is_ours else self._kind_beside_data(name))
        return choice

    def _clutter_among_data(self, name: str) -> Clutter | None:
        if is_named_as_secret(base_name(name)):
            return "secret"
        return "picture" if self._source.format and self._survey.clutter_by_name(name) == "picture" else None

    def _kind_beside_data(self, name: str) -> str:
        if README.fullmatch(base_name(name)):
            return "readme"
        if self._survey.clutter_by_name(name) == "licence":
            return "licence"
        if is_archive(name):
            return "archive"
        holds = self._survey.holds(name)
        return "other" if holds in (None, "table") else "code" if holds == "code" else "document"

    # Messages

    def _warn(self, by_reason: defaultdict[str, list[str]], read_as: str) -> None:
        """A repository is full of files that nobody misses. In a plain folder, any might have been meant."""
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
        notices = sorted(name for name, reason in reasons.items() if reason in ("readme", "licence"))
        if not counts.keys() - {"unknown format", "binary", "hidden", "readme", "licence"}:
            if notices and not unknown:
                return DataprepError(
                    f"{self._label} holds no data files, only a readme or a licence. Check the path, or name "
                    f"{notices[0]} itself to read it."
                )
            return listings.no_data_files(self._label, unknown)
        listed = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        return DataprepError(
            f"{self._label} holds no data files that are read. Passed over: {listed}. "
            "Name a file, or check `Source(include=...)` and `Source(skip=...)`."
        )
