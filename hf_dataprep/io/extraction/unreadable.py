"""A document that gives no text, or only a part of it."""

from typing import NamedTuple


class PartlyRead(NamedTuple):
    """`flag` is one of our own fixed phrases, under which the report counts the row."""

    text: str
    flag: str


class Unreadable(Exception):
    """`reason` is one of our own fixed phrases, to count documents by. `detail` gives the cause and the fix."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"
