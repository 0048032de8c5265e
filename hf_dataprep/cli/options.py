"""Options that several commands share, and the steps that start and end each command."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Argument, Option

from hf_dataprep.errors import DataprepError
from hf_dataprep.io.folders import check_destination, check_remote_destination
from hf_dataprep.io.places import is_remote

Data = Annotated[list[str], Argument(metavar="DATA...", help="Files, globs, folders, URLs or Hub datasets.")]
Tokenizer = Annotated[str, Option(metavar="DIR|FILE|ID", help="A tokenizer's folder, file or Hub id.")]
Out = Annotated[str, Option(metavar="DIR", help="The folder to write, or its URL.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Workers = Annotated[int | None, Option(metavar="N", help="Threads, or Ray tasks at once. The default is one a core.")]
Engine = Annotated[str, Option(metavar="local|ray", help="Where the work runs.")]
OnError = Annotated[str, Option(metavar="raise|skip", help="Stop at a bad row, or leave it out and list it.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
TextColumns = Annotated[
    list[str] | None, Option("--text-column", metavar="NAME", help="The column of text. Repeat it to join several.")
]


def check_out(folder: Any, overwrite: bool, *inputs: Any) -> None:
    """Refuse a bad destination before the work, not after it."""
    if is_remote(folder):
        check_remote_destination(str(folder), overwrite, inputs)
        return
    check_destination(folder, overwrite, [path for path in inputs if path and os.path.exists(path)])


def check_apart(out: Any, other: Path | None, flag: str) -> None:
    out = Path(out)
    if other and (out.resolve().is_relative_to(other.resolve()) or other.resolve().is_relative_to(out.resolve())):
        raise DataprepError(f"--out and {flag} must be two places, neither inside the other.")


def finish(result: Any, folder: Any, overwrite: bool) -> None:
    result.save(folder, overwrite)
    print(f"{result}\nWrote {folder}")


def add_options(
    wrapper: Callable[..., None], command: Callable[..., None], **added: tuple[Any, Any]
) -> Callable[..., None]:
    """Give a wrapper the command's options and more, each as its annotation and default."""
    own = inspect.signature(command).parameters.values()
    parameters = [parameter for parameter in own if get_origin(parameter.annotation) is Annotated] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in added.items()
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
