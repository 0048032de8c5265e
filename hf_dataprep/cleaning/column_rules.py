"""`keep` and `drop`, which judge a row by a column's value."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows import look_up
from hf_dataprep.pipeline.origins import kinds_of, sources_of
from hf_dataprep.pipeline.stage import Batch

NOT_KEPT = "does not match keep"
DROPPED = "matches drop"


class _Rule(NamedTuple):
    column: str
    globs: list[str]  # a value may match any of them


@dataclass(frozen=True)
class ColumnRules:
    keep: Sequence[_Rule]  # a row must match every one
    drop: Sequence[_Rule]  # and none of these

    @classmethod
    def parse(cls, keep: Sequence[str] | None, drop: Sequence[str] | None) -> "ColumnRules":
        return cls(_rules("keep", keep or ()), _rules("drop", drop or ()))

    @property
    def required_columns(self) -> list[str]:
        """Every row has a source and a kind, with or without such columns."""
        names = [rule.column.partition(".")[0] for rule in [*self.keep, *self.drop]]
        return [name for name in names if name not in ("source", "kind")]

    def failures(self, batch: Batch) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        """Each reason, with the rows that it holds for."""
        if self.drop:
            yield DROPPED, np.any([_matches(rule, batch) for rule in self.drop], axis=0)
        if self.keep:
            yield NOT_KEPT, ~np.all([_matches(rule, batch) for rule in self.keep], axis=0)


def _rules(option: str, given: Sequence[str]) -> list[_Rule]:
    globs: dict[str, list[str]] = {}
    for text in given:
        column, equals, glob = text.partition("=")
        if not equals or not column.strip() or column.endswith(("<", ">", "!")) or glob.startswith("="):
            raise DataprepError(f"`{option}` has {text!r}. Write it as COLUMN=GLOB, such as 'source=docs/*'.")
        globs.setdefault(column.strip(), []).append(glob)
    return [_Rule(*entry) for entry in globs.items()]


def _matches(rule: _Rule, batch: Batch) -> NDArray[np.bool_]:
    values: Sequence[object]
    if rule.column == "source":
        values = sources_of(batch)
    elif rule.column == "kind":  # ours, or whatever the row's own column says
        values = [[kind, look_up(row, "kind")] for kind, row in zip(kinds_of(batch), batch.rows, strict=True)]
    else:
        values = [look_up(row, rule.column) for row in batch.rows]
    return np.array(
        [any(fnmatchcase(text, glob) for text in _spellings(value) for glob in rule.globs) for value in values], bool
    )


def _spellings(value: object) -> Iterator[str]:
    """A list matches if any of its items does. A missing value is the empty text."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _spellings(item)
    elif isinstance(value, bool):
        yield from (json.dumps(value), str(value))
    elif isinstance(value, float) and value.is_integer():  # a column with gaps often holds 3 as 3.0
        yield from (str(value), str(int(value)))
    else:
        yield "" if value is None else str(value)
