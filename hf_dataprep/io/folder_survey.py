"""What the files of a folder hold, and so whether it is read as tables or as documents and code."""

import re
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cache

from hf_dataprep.core.wording import counted
from hf_dataprep.errors import DataprepError
from hf_dataprep.io import listings
from hf_dataprep.io.file_kinds import clutter_by_name
from hf_dataprep.io.formats.table import FORMATS, format_of
from hf_dataprep.io.rows import OTHER_NAMES_FOR_TEXT
from hf_dataprep.io.source import Source
from hf_dataprep.io.trees import Tree, base_name, folders_above

SMALL = 64 << 10  # in bytes
README = re.compile(r"README(\.(md|txt|rst))?", re.IGNORECASE)

_FEW = 3  # so many documents may be notes on the data beside them
_MOST_TABLES_LOOKED_INTO = 20
_FIXTURE = re.compile(r"(^|[/_.-])(fixtures?|testdata|snapshots__)[/_.-]")
_IN_TESTS_OR_EXAMPLES = re.compile(r"(^|/)(tests?|testing|specs?|__tests__|examples?|samples?|docs?)/")


@dataclass
class Choice:
    read_as: str
    formats: dict[str, str | None] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # why each other file is passed over


def has_few(names: Collection[str]) -> bool:
    return len(names) <= _FEW


class Survey:
    def __init__(self, tree: Tree, label: str, source: Source, wanted_columns: Set[str]) -> None:
        self._tree = tree
        self._label = label
        self._source = source
        self._columns = {*wanted_columns, *OTHER_NAMES_FOR_TEXT, "question", "input_ids"}
        if source.html_column:
            self._columns.add(source.html_column.lower())
        self.format_of = cache(format_of)
        self.clutter_by_name = cache(lambda name: clutter_by_name(base_name(name)))

    def holds(self, name: str) -> str | None:
        format = self.format_of(name)
        return FORMATS[format].holds if format else None

    def total_bytes(self, names: Iterable[str]) -> int:
        return sum(self._tree.files[name].size for name in names)

    def is_data(self, names: Sequence[str]) -> bool:
        if self._source.format:
            return not FORMATS[self._source.format].has_documents
        if not any(self.holds(name) == "table" for name in names):
            return False
        texts = self.texts(names)
        if not texts:
            return True
        tables = self.tables(names)
        if not tables:  # but for those that our jobs wrote, perhaps
            are_notes = all(self.format_of(name) in ("document", "code") for name in texts)
            return are_notes and not self._tree.has_manifest("") and has_few(texts) and bool(self.outputs(names))
        return self._tables_prevail(tables, texts)

    def _tables_prevail(self, tables: list[str], texts: list[str]) -> bool:
        is_checkout = any(mark in self._tree.files for mark in (".git", "__init__.py")) and not has_few(texts)
        is_project = is_checkout or self._tree.has_manifest("") or all(map(self._is_in_an_inner_project, tables))
        if is_project and not has_few(texts):
            tables = [name for name in tables if not self._tree.place_of(name)]
        text_bytes = self.total_bytes(texts)
        are_notes = has_few(texts) and not any(self.holds(name) == "crawl" for name in texts)

        if with_rows := self.with_rows(tables):
            table_bytes = self.total_bytes(with_rows)
            if is_project and table_bytes < text_bytes:
                return False
            if are_notes or (not is_project and (table_bytes >= text_bytes or len(with_rows) >= len(texts))):
                return True
            if table_bytes <= min(SMALL, text_bytes // 4) or table_bytes <= text_bytes // 100:
                return False
            raise self._ambiguous(with_rows, texts)

        # No table shows a column that the job could use, so they are settings, fixtures or a catalogue.
        table_bytes = self.total_bytes(tables)
        is_light = table_bytes <= max(SMALL, text_bytes)
        only_json = all(self.format_of(name) == "json" for name in tables)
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

    def texts(self, names: Sequence[str]) -> list[str]:
        """The documents and code that bear on how a folder is read."""
        candidates = [
            name
            for name in names
            if self.holds(name) not in (None, "table")
            and not README.fullmatch(base_name(name))
            and not self.clutter_by_name(name)
        ]
        if not candidates:
            return []
        self._tree.look_around()
        outputs = self.outputs(names)
        return [name for name in candidates if not name.startswith(outputs) and not self._tree.place_of(name)]

    def tables(self, names: Sequence[str]) -> list[str]:
        """Those that may be the folder's data."""
        outputs = self.outputs(names)
        return [
            name
            for name in names
            if self.holds(name) == "table"
            and not name.startswith(outputs)
            and not self.clutter_by_name(name)
            and not self.is_fixture(name)
            and self._tree.place_of(name) != "vendored"
        ]

    def outputs(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(listings.our_outputs(self._tree, names))

    def is_fixture(self, name: str) -> bool:
        if _FIXTURE.search(name):
            return True
        tops = (folder for folder in folders_above(name) if self._tree.has_manifest(folder))
        return any(_IN_TESTS_OR_EXAMPLES.search(name.removeprefix(top)) for top in tops)

    def with_rows(self, tables: Sequence[str]) -> list[str]:
        """Those whose format is only ever used for data, or that name a column which the job could use."""
        doubtful = {name for name in tables if self.format_of(name) in ("json", "csv", "tsv", "excel")}
        largest = sorted(doubtful, key=lambda name: (-self._tree.files[name].size, name))[:_MOST_TABLES_LOOKED_INTO]
        shown = set(filter(self._names_a_column, largest))
        if 2 * len(shown) > len(largest):
            shown |= doubtful.difference(largest)
        return [name for name in tables if name in shown or name not in doubtful]

    def _names_a_column(self, name: str) -> bool:
        start = self._tree.files[name].text_start(self._source.encoding)[:SMALL].decode(errors="ignore").lower()
        if self.format_of(name) == "json":
            return not self._columns.isdisjoint(re.findall(r'"([^"\\\n]{1,80})"\s*:', start))
        cells = (cell for line in start.splitlines()[:3] for cell in re.split(r"[,;|\t]", line))
        return not self._columns.isdisjoint(cell.strip('" ') for cell in cells)

    def _ambiguous(self, tables: Sequence[str], texts: Sequence[str]) -> DataprepError:
        table = max(tables, key=lambda name: self._tree.files[name].size)
        glob = f"*.{base_name(table).partition('.')[2]}"
        documents = counted(len(texts), "document")
        return DataprepError(
            f"{self._label} holds both tables, such as {table}, and {documents}, such as {texts[0]}. "
            f'Read the tables with `Source(include="{glob}")`, or the documents with `Source(skip="{glob}")`.'
        )
