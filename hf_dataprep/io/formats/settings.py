"""What a format needs to know of a file, beyond its bytes."""

from collections.abc import Callable, Set
from typing import NamedTuple

from hf_dataprep.io.formats.names import Format


class ReadSettings(NamedTuple):
    format: Format
    is_format_given: bool  # by the user, as the next three are
    delimiter: str | None
    header_line: int | None
    split: str | None
    wanted_columns: Set[str]  # in lower case. They tell a header from a title, and a row from an object around rows
    warn: Callable[[str], None]
