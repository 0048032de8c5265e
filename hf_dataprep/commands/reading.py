"""The flags that say how to read files. In Python they are `Source`'s options."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, cast

from hf_dataprep.commands.base import Keywords
from hf_dataprep.io.sources.source import Format, Source, shared_among
from hf_dataprep.options import Option, Options
from hf_dataprep.options.common import READING
from hf_dataprep.options.declaration import Declared

Encoding = Annotated[
    str | None, Option("For text files that are not Unicode, such as cp1252.", metavar="NAME", topic=READING)
]


@dataclass(frozen=True, kw_only=True)
class ReadingFlags(Options):
    format: Annotated[Format | None, Option("Where a file's name does not tell it.", topic=READING)] = None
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
            location,
            format=self.format,
            encoding=self.encoding,
            delimiter=delimiter,
            header_line=self.header_line,
        )

    def with_sources(self, given: Keywords, flags: Mapping[str, Declared]) -> Keywords:
        """`given`, with these flags attached to each file that it names."""
        roles = {name: flags[name].option.role for name in given if name in flags}
        lists = {
            name: cast(list[str], given[name])
            for name in roles
            if roles[name] == "data" and isinstance(given[name], list)
        }
        files = {name: str(given[name]) for name in roles if roles[name] == "file" and given[name] is not None}
        every_location = [*chain.from_iterable(lists.values()), *files.values()]

        keywords = dict(given)
        for name, locations in lists.items():
            keywords[name] = [shared_among(self.source(location), every_location) for location in locations] or None
        for name, location in files.items():
            keywords[name] = shared_among(self.source(location), every_location)
        return keywords
