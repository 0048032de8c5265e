"""The commands, from the table of jobs. Each is built only when it is named, which keeps `--help` quick."""

from functools import partial

import click

from hf_dataprep.cli.parameters import DeclaredCommand
from hf_dataprep.jobs.table import JOBS
from hf_dataprep.version import __version__

_RUN_SUMMARY = "Run several commands from one file."


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return [*JOBS, "run"]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name == "run":
            return _run_command()
        if name not in JOBS:
            return None
        from hf_dataprep.commands.base import flags_of, run_command

        job = JOBS[name]
        return DeclaredCommand(name, job.summary, flags_of(job), partial(run_command, job))

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*((job.name, job.summary) for job in JOBS.values()), ("run", _RUN_SUMMARY)])


def _run_command() -> click.Command:
    from hf_dataprep.options.declaration import declarations
    from hf_dataprep.recipe.options import RunOptions

    def run(given: dict[str, object]) -> None:
        from hf_dataprep.recipe.running import run_recipe

        run_recipe(**given)  # type: ignore[arg-type]

    return DeclaredCommand("run", _RUN_SUMMARY, declarations(RunOptions), run)


@click.group(cls=_Commands, no_args_is_help=True)
@click.version_option(__version__, message="%(version)s", help="Show the version.")
def app() -> None:
    """Prepare text, tokenizers and chats for Hugging Face models."""
