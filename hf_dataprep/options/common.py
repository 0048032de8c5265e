"""Options that several jobs share."""

from collections.abc import Sequence
from typing import Annotated, Literal

from hf_dataprep.options.declaration import Option

READING = "Reading"
RUNNING = "Running"
WRITING = "Writing"

OnErrorChoice = Literal["raise", "skip"]

Seed = Annotated[int, Option("The same seed gives the same result.", least=0)]
OnError = Annotated[OnErrorChoice, Option("Stop at a bad row, or leave it out and list it.", topic=READING)]
Device = Annotated[
    str | None,
    Option(
        "Where models run, such as cpu or cuda:1. The default is a GPU if there is one.",
        role="runtime",
        metavar="NAME",
        topic=RUNNING,
    ),
]
TextColumns = Annotated[
    str | Sequence[str] | None,
    Option(
        "The column of text. Several are joined by a blank line.",
        flags=("--text-column",),
        metavar="NAME",
        topic=READING,
    ),
]


def as_column_list(columns: str | Sequence[str] | None) -> list[str] | None:
    """One name or several as a list, and none as None."""
    if isinstance(columns, str):
        return [columns]
    return list(columns or ()) or None
