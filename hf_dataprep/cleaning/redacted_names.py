"""Keeps sources and documents apart when their names are redacted.

Placeholders are numbered within a row. So ann@a.org.txt and bo@b.org.txt would both become <EMAIL_1>.txt, and one name
could get another number in each of its rows. Later jobs group rows by these names. The workers therefore note which
name each redacted one stands for, and the driver gives every name one form, which no other has.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from hf_dataprep.cleaning.redaction import PLACEHOLDER, redact_texts
from hf_dataprep.cleaning.rewriting import plain_rows, table_with
from hf_dataprep.io.arrow import Row
from hf_dataprep.pipeline.row_kinds import SOURCE_COLUMNS
from hf_dataprep.pipeline.tables import ChangedOnLoading, Tables

_NAMING_COLUMNS = (*SOURCE_COLUMNS, "document")
_NAME = re.compile(r"\S+|.*\.\w{1,8}")  # one word, or a file's name. Those columns may also hold text to train on


@dataclass(frozen=True)
class RedactedName:
    text: int  # the number of the text whose row has it
    column: str
    original: str  # a digest, since checkpoints hold these
    redacted: str


def find_redacted_names(
    before: pa.Table, after: pa.Table, texts: NDArray[np.int64], text_columns: Collection[str]
) -> list[RedactedName]:
    """`texts` are the numbers of the tables' rows."""
    columns = [name for name in before.column_names if name.lower() in _NAMING_COLUMNS and name not in text_columns]
    if not columns:
        return []
    rows = zip(texts.tolist(), plain_rows(before.select(columns)), plain_rows(after.select(columns)), strict=True)
    return [
        RedactedName(text, column, _digest(str(old[column])), name)
        for text, old, new in rows
        for column, name in new.items()
        if name != old[column] and isinstance(name, str) and _NAME.fullmatch(name)
    ]


def _digest(name: str) -> str:
    return xxhash.xxh3_128_hexdigest(name.encode(errors="surrogatepass"))


class DistinctNames:
    """A name keeps the first form that it was redacted to. The second to get one form has ~2 after its placeholder."""

    def __init__(self) -> None:
        self._by_original: dict[str, str] = {}
        self._uses: Counter[str] = Counter()

    def in_rows(self, rows: Tables, names: Iterable[RedactedName], is_kept: NDArray[np.bool_]) -> Tables:
        """`rows` are those of the kept texts."""
        places = np.cumsum(is_kept) - 1
        starts = np.array(list(accumulate((table.num_rows for table in rows.lazy_tables), initial=0)))
        changes: list[dict[int, Row]] = [defaultdict(dict) for _ in rows.lazy_tables]
        for name in names:
            if is_kept[name.text] and (distinct := self._name(name.original, name.redacted)) != name.redacted:
                table = int(np.searchsorted(starts, places[name.text], "right")) - 1
                changes[table][int(places[name.text] - starts[table])][name.column] = distinct
        tables = [_Renamed(table, new) if new else table for table, new in zip(rows.lazy_tables, changes, strict=True)]
        return Tables(rows.schema, tables, rows.runner)

    def redact(self, names: Sequence[str]) -> list[str]:
        """Ask this after `in_rows`, since a row's text may show that a number in its name is personal."""
        parts = [self._with_known_end(name) for name in names]
        starts = redact_texts([start for start, _ in parts])
        return [
            new + end if new == start else self._name(_digest(name), new + end)
            for name, (start, end), new in zip(names, parts, starts, strict=True)
        ]

    def _with_known_end(self, name: str) -> tuple[str, str]:
        """Its start, and the form that its end has been given. An input's name has more folders than a `source`."""
        for cut in (0, *(slash.end() for slash in re.finditer("/", name))):
            if known := self._by_original.get(_digest(name[cut:])):
                return name[:cut], known
        return name, ""

    def _name(self, original: str, redacted: str) -> str:
        if original not in self._by_original:
            self._uses[redacted] += 1
            count = self._uses[redacted]
            numbered = PLACEHOLDER.sub(rf"\g<0>~{count}", redacted, count=1)
            self._by_original[original] = redacted if count == 1 else numbered
        return self._by_original[original]


@dataclass(frozen=True)
class _Renamed(ChangedOnLoading):
    changes: dict[int, Row]

    def load(self) -> pa.Table:
        return table_with(self.rows.load(), self.changes)
