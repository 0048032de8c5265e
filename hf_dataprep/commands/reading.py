"""The flags that say how to read files. In Python they are `Source`'s options."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, cast

from hf_dataprep.commands.base import Keywords
from hf_dataprep.io.sources.source import Format, Source
from hf_dataprep.options import Option, Options
from hf_dataprep.options.common import READING
from hf_dataprep.options.declaration import Declared

Encoding = Annotated[
    str | None, Option("For text files that are not Unicode, such as cp1252.", metavar="NAME", topic=READING)
]


@dataclass(frozen=True, kw_only=True)
class ReadingFlags(Options):
    format: Annotated[Format | None, Option("For files whose names do not tell it.", topic=READING)] = None
    encoding: Encoding = None
    delimiter: Annotated[
        str | None, Option("For tables, where the header does not show it.", metavar="CHAR", topic=READING)
    ] = None
    header_line: Annotated[int | None, Option("For tables, where the header is not found.", least=1, topic=READING)] = (
        None
    )

    def source(self, location: str | os.PathLike[str]) -> Source:
        delimiter = "\t" if self.delimiter == r"\t" else self.delimiter  # a tab is hard to type in a shell
        return Source(
            location, format=self.format, encoding=self.encoding, delimiter=delimiter, header_line=self.header_line
        )

    def with_sources(self, given: Keywords, flags: Mapping[str, Declared]) -> Keywords:
        """`given`, with these flags attached to each file that it names."""
        keywords = dict(given)
        for name, value in given.items():
            role = flags[name].option.role if name in flags else None
            if role == "data" and isinstance(value, list):
                keywords[name] = [self.source(location) for location in cast(Sequence[str], value)] or None
            elif role == "file" and isinstance(value, str | os.PathLike):
                keywords[name] = self.source(value)
        return keywords
