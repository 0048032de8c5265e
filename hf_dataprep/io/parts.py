"""One input of a job, and how reports name it."""

import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import xxhash

from hf_dataprep.io.blocks import Block

Advance = Callable[[int], object]


def public_name(location: str | os.PathLike[str]) -> str:
    """A name fit for a report that may be published: no absolute path, password or query string."""
    location = os.fsdecode(location).rpartition("::")[2].removeprefix("file://")
    location = location.encode(errors="replace").decode()
    if "://" in location:
        url = urlsplit(location)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    path = Path(os.path.abspath(location))
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else path.name


def file_digest(file: IO[bytes]) -> str:
    digest = xxhash.xxh3_128()
    while data := file.read(1 << 20):
        digest.update(data)
    return digest.hexdigest()


@dataclass
class Reading:
    """One reading of a part, or of a span of its bytes. `digest` and `lines` are known when it is over."""

    advance: Advance
    span: tuple[int, int] | None = None
    digest: str | None = None
    lines: int = 0


class Part(ABC):
    """`label` is for messages and `name` for reports. `digest` is known once the part has been read."""

    label: str
    name: str
    size: int | None = None
    digest: str | None = None
    local_paths: tuple[Path, ...] = ()
    folder: str | None = None
    rereadable = True
    wanted_columns: Collection[str] = ()  # they tell a table's header from a title above it

    def identity(self) -> object:
        """What a cache may know it by without reading it. By default nothing, so it matches no earlier run."""
        return self.digest or uuid.uuid4()

    @abstractmethod
    def blocks(self, reading: Reading) -> Iterator[Block]:
        """The same blocks each time."""

    def spans(self) -> list[tuple[int, int] | None]:
        """The byte ranges that can be read apart."""
        return [None]
