"""An input is one file, or one object in memory, that a source resolves to."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hf_dataprep.engine.progress import Progress
from hf_dataprep.io.formats.blocks import Block
from hf_dataprep.io.storage.location import Location


class Span(NamedTuple):
    """A range of an input's bytes that can be read apart from the rest."""

    start: int
    end: int


@dataclass(frozen=True)
class EndOfSpan:
    """What is known only when a span, or a whole input, has been read."""

    digest: str | None = None  # of its bytes, as xxh3-128 in hexadecimal; None if it has none or was damaged
    lines: int = 0  # needed only where another span follows


class Input(ABC):
    label: str  # for messages
    name: str  # for reports, so with no absolute path or secret
    size: int | None = None  # in bytes, as stored
    folder: str | None = None  # the path or URL from which the paths in its rows start
    locations: tuple[Location, ...] = ()  # what an output must not replace: its files, and the folder that was named
    stated_digest: str | None = None  # for the report, where it has one without being read
    can_be_read_again: bool = True  # a pipe or a generator cannot
    can_travel: bool = False  # whether a worker on another machine can read it

    @abstractmethod
    def read(self, span: Span | None, progress: Progress) -> Iterator[Block | EndOfSpan]:
        """The blocks of a span, or with None of everything, and then one `EndOfSpan`. They are the same each time."""

    def spans(self, shard_bytes: int) -> list[Span] | None:
        """Ranges of about `shard_bytes` that cover it, or None if it must be read whole."""
        return None

    def version(self) -> str | None:
        """A line of text that changes whenever its rows could, and that costs no reading.

        None means that there is no such value, and then no stored result is reused for it.
        """
        return None


class HasRows(ABC):
    """A job's result whose rows can be the next job's source."""

    @abstractmethod
    def _as_input(self) -> Input: ...
