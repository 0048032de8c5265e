"""The `hf-dataprep` command. Each command imports its job only when it runs, which keeps `--help` quick."""

import io
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from hf_dataprep.cli import bpe, chat, dsir, extend, meaning
from hf_dataprep.cli.publishing import push, with_push_to
from hf_dataprep.cli.reading import Encoding
from hf_dataprep.cli.resuming import resumable
from hf_dataprep.version import __version__

COMMANDS: dict[str, Callable[..., None]] = {
    "select": with_push_to(resumable(dsir.select)),
    "fit-dsir": with_push_to(resumable(dsir.fit_dsir)),
    "train-tokenizer": with_push_to(resumable(bpe.train_tokenizer)),
    "extend-vocab": with_push_to(resumable(extend.extend_vocab)),
    "add-merges": extend.add_merges,
    "tokenize": with_push_to(resumable(bpe.tokenize)),
    "pack": with_push_to(resumable(chat.pack)),
    "meaning": with_push_to(resumable(meaning.meaning)),
    "meaning-tree": meaning.meaning_tree,
    "push": push,
}
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for _name, _command in COMMANDS.items():
    app.command(_name)(_command)


@app.command()
def run(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE.yaml", help="Steps, each a command and its options.")],
    check: Annotated[bool, typer.Option("--check", help="Only check the recipe.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Run unchanged steps too.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace output that the recipe did not write.")
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Run several commands from one file."""
    from hf_dataprep.recipe.running import run_recipe

    run_recipe(recipe, COMMANDS, overwrite=overwrite, force=force, check=check, encoding=encoding)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Prepare text, tokenizers and chats for Hugging Face models."""


def _app_for(words: list[str]) -> Callable[..., object]:
    """A command comes from the table of jobs once its options are declared."""
    from hf_dataprep.cli import groups
    from hf_dataprep.jobs.table import JOBS

    try:
        JOBS[words[0]].load_command()
        JOBS[words[0]].load_options()
    except (LookupError, ImportError, AttributeError):
        return app
    return groups.app


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, so that no partial folder is left
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not have every script
    try:
        _app_for(sys.argv[1:2])(prog_name="hf-dataprep")
    except (ValueError, OSError, MemoryError) as error:  # the libraries raise these for bad input too
        if os.environ.get("HF_DATAPREP_DEBUG"):
            raise
        sys.exit(f"error: {str(error) or type(error).__name__}")
