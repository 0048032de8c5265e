"""The options that jobs inherit. Importing this loads nothing slow."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from hf_dataprep.core.options import RUNNING, OnError, Option, Options, TextColumns, as_column_list
from hf_dataprep.core.workers import Engine, EngineName, Runner
from hf_dataprep.io.location import Location
from hf_dataprep.io.source import Data, Source, as_source

if TYPE_CHECKING:
    from hf_dataprep.pipeline.corpus import Corpus

_URL = re.compile(r"[\w+:]+://")

DataArgument = Annotated[Data, Option("Files, globs, folders, URLs or Hub datasets.", role="data", is_argument=True)]


@dataclass(frozen=True, kw_only=True)
class JobOptions(Options):
    workers: Annotated[
        int | None,
        Option("Threads, or Ray tasks at once. The default is one a core.", role="runtime", least=1, topic=RUNNING),
    ] = None
    engine: Annotated[EngineName | Engine, Option("Where the work runs.", role="runtime", topic=RUNNING)] = "local"

    @property
    def runner(self) -> Runner:
        return Runner.choose(self.workers, self.engine)

    def named_locations(self) -> list[Location]:
        """The files and folders that the input options name, which the output must not replace."""
        return named_locations(self.inputs())


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(JobOptions):
    """Of a job that reads rows."""

    on_error: OnError = "raise"


@dataclass(frozen=True, kw_only=True)
class TextOptions(CorpusOptions):
    """Of a job that reads the text of rows."""

    text_columns: TextColumns = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "text_columns", as_column_list(self.text_columns))

    def open(self, data: Data, *, other_columns: Collection[str] = (), read_once: bool = False) -> "Corpus":
        from hf_dataprep.pipeline.corpus import Corpus

        return Corpus(
            data,
            runner=self.runner,
            on_error=self.on_error,
            text_columns=as_column_list(self.text_columns),
            other_columns=other_columns,
            read_once=read_once,
        )


def named_locations(values: Iterable[object]) -> list[Location]:
    """Those of the values, or of the items of a list, that are URLs or existing paths."""
    locations = []
    for value in values:
        for item in value if isinstance(value, list | tuple) else [value]:
            name = as_source(item).location if isinstance(item, Source | str | os.PathLike) else item
            if isinstance(name, str | os.PathLike) and _names_storage(os.fsdecode(name)):
                locations.append(Location.parse(name))
    return locations


def _names_storage(name: str) -> bool:
    return bool(_URL.match(name)) or os.path.lexists(os.path.expanduser(name))
