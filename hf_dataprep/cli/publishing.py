"""`push`, and the `--push-to` of every command that writes a folder."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import hf_dataprep as hd
from hf_dataprep.cli.options import add_options
from hf_dataprep.errors import DataprepError

PushTo = Annotated[str | None, Option(metavar="REPO_ID", help="Then push the folder to the Hub.")]
Public = Annotated[bool, Option("--public", help="Make a new repository public. It is private otherwise.")]
License = Annotated[str | None, Option(metavar="ID", help="The licence for the Hub's card, such as apache-2.0.")]


def push(
    folder: Annotated[Path, Argument(metavar="DIR", help="A finished output folder.")],
    repo_id: Annotated[str, Argument(metavar="REPO_ID", help="OWNER/NAME.")],
    public: Public = False,
    license: License = None,
    revision: Annotated[str | None, Option(metavar="BRANCH", help="It is made if need be.")] = None,
    create_pr: Annotated[bool, Option("--create-pr", help="Open a pull request.")] = False,
    commit_message: Annotated[str | None, Option(metavar="TEXT", help="The commit's subject.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and send nothing.")] = False,
) -> None:
    """Publish an output folder to the Hub."""
    options = {"revision": revision, "create_pr": create_pr, "commit_message": commit_message, "dry_run": dry_run}
    print(hd.push(folder, repo_id, public=public, license=license, **options))  # type: ignore[arg-type]


def with_push_to(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(*, push_to: str | None = None, public: bool = False, license: str | None = None, **options: Any) -> None:
        if push_to is None and (public or license):
            raise DataprepError("--public and --license go with --push-to.")
        if push_to is not None:
            from hf_dataprep.hub import check_repo_id

            check_repo_id(push_to)
            if "://" in str(options.get("out") or "://"):
                raise DataprepError("--push-to needs a local --out.")
        command(**options)
        if push_to is not None:
            try:
                push(options["out"], push_to, public, license)
            except DataprepError as error:
                raise DataprepError(f"{error} The folder is whole: `hf-dataprep push` can send it.") from None

    return add_options(run, command, push_to=(PushTo, None), public=(Public, False), license=(License, None))
