"""Finding, counting and adding columns."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.rows.arrow import MAX_COLUMNS, number_array


class ColumnCount:
    """Refuses too many columns. Each row is stored with all of them, so keys that differ cost rows times keys.

    The widest header is allowed on top of the limit, since its file already holds a value for each column.
    """

    def __init__(self) -> None:
        self.names: dict[str, None] = {}  # in order of first appearance
        self._widest_header = 0

    def add(self, label: str, names: Collection[str], has_header: bool) -> None:
        self.names.update(dict.fromkeys(names))
        if has_header:
            self._widest_header = max(self._widest_header, len(names))
        if len(self.names) > self._widest_header + MAX_COLUMNS:
            raise DataprepError(
                f"{label}: too many columns, such as {next(reversed(self.names))!r}. Rows may have {MAX_COLUMNS:,} "
                'different keys in all. Move the keys that vary into one object, such as "metadata".'
            )


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column of that name, or else of that name in another case."""
    if name in columns:
        return name
    return next((column for column in columns if str(column).lower() == name.lower()), None)


def set_columns(table: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    """Add columns at the end, in place of any of the same names."""
    table = table.drop_columns([name for name in columns if name in table.column_names])
    if not table.num_columns:
        return pa.table(dict(columns))
    for name, column in columns.items():
        table = table.append_column(name, column)
    return table


def take_rows(table: pa.Table, positions: Collection[int]) -> pa.Table:
    try:
        return table.take(number_array(np.fromiter(positions, np.int64, len(positions))))
    except pa.ArrowException:  # Arrow has no `take` for view types
        rows = [table.slice(position, 1) for position in positions]
        return pa.concat_tables([table.slice(0, 0), *rows])
