"""The `hf-dataprep` command. Each command imports its job only when it runs, which keeps `--help` quick."""

import os
import signal
import sys
from typing import Annotated

import typer

from hf_dataprep.cli import bpe, dsir
from hf_dataprep.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("select")(dsir.select)
app.command("fit-dsir")(dsir.fit_dsir)
app.command("train-tokenizer")(bpe.train_tokenizer)
app.command("tokenize")(bpe.tokenize)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Prepare text, tokenizers and chats for Hugging Face models."""


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, so that no partial folder is left
    try:
        app(prog_name="hf-dataprep")
    except (ValueError, OSError, MemoryError) as error:  # files that travel with models raise plain ValueError
        if os.environ.get("HF_DATAPREP_DEBUG"):
            raise
        sys.exit(f"error: {str(error) or type(error).__name__}")
