"""The flags that say how to read files, which are `Source`'s options."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

from hf_dataprep.cli.options import add_options
from hf_dataprep.io.source import FORMATS, Source

Sources = Callable[[list[Any] | None], Any]  # locations as a list of `Source`, or None if there are none

Encoding = Annotated[str | None, Option(metavar="NAME", help="For text files that are not Unicode, such as cp1252.")]
_FLAGS = {
    "format": Annotated[str | None, Option(metavar="NAME", help=f"Where names do not tell it: {', '.join(FORMATS)}.")],
    "encoding": Encoding,
    "delimiter": Annotated[str | None, Option(metavar="CHAR", help="For tables, where the header does not show it.")],
    "header_line": Annotated[int | None, Option(metavar="N", help="For tables, where the header is not found.")],
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those flags in place of its argument `sources`."""

    @wraps(command)
    def run(**options: Any) -> None:
        given = {name: options.pop(name, None) for name in _FLAGS}
        given["delimiter"] = "\t" if given["delimiter"] == r"\t" else given["delimiter"]
        command(sources=lambda locations: [Source(one, **given) for one in locations or ()] or None, **options)

    return add_options(run, command, **{name: (kind, None) for name, kind in _FLAGS.items()})
