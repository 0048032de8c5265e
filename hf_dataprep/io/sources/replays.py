"""Keeps a compressed file's content from its first reading, since a job may go over its input three times."""

from collections.abc import Iterator
from functools import cached_property

from hf_dataprep.io.storage.spill import Spill, Spilled

SLOW_TO_DECOMPRESS = (".gz", ".bz2", ".xz")  # zstd is about as quick as reading a copy
_MOST_BYTES = 8 << 30


class Replays:
    """For the inputs of one corpus. A file is kept only if it was read to its end, and there was room for all of it."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Spilled]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Replays, ()

    @cached_property
    def _spill(self) -> Spill:
        return Spill(_MOST_BYTES)

    def replay(self, version: str) -> Iterator[bytes] | None:
        parts = self._parts.get(version)
        return None if parts is None else (self._spill.read(part).tobytes() for part in parts)

    def record(self, version: str, content: Iterator[bytes]) -> Iterator[bytes]:
        parts = []
        has_room = True
        for data in content:
            spilled = self._spill.write(data) if has_room else None
            if spilled is None:
                has_room = False
            else:
                parts.append(spilled)
            yield data
        if has_room:
            self._parts[version] = parts
