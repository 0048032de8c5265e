"""The table of jobs as click's commands. Each is built only when it is named, which keeps `--help` quick."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any

import click
from click.core import ParameterSource

from hf_dataprep.core.options import Declared, Option, Options, declarations
from hf_dataprep.errors import escaped_output, printable
from hf_dataprep.io.location import PathOrUrl
from hf_dataprep.pipeline.jobs import JOBS
from hf_dataprep.version import __version__

_RUN_SUMMARY = "Run several commands from one file."
_METAVARS_BY_ROLE = {
    "data": "SOURCE",
    "file": "FILE",
    "artifact": "DIR|ID",
    "output folder": "DIR",
    "output file": "FILE",
}
_METAVARS_BY_TYPE = {int: "N", float: "F", str: "TEXT"}


@dataclass(frozen=True)
class RunOptions(Options):
    """The arguments of `run_recipe`."""

    recipe: Annotated[
        PathOrUrl,
        Option("Steps, each a command and its options.", role="file", is_argument=True, metavar="RECIPE.yaml"),
    ]
    _: KW_ONLY
    check: Annotated[bool, Option("Only check the recipe.")] = False
    force: Annotated[bool, Option("Run unchanged steps too.")] = False
    overwrite: Annotated[bool, Option("Replace output that the recipe did not write.")] = False
    encoding: Annotated[str | None, Option("For a recipe that is not Unicode, such as cp1252.", metavar="NAME")] = None


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return [*JOBS, "run"]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name == "run":
            return _DeclaredCommand(name, _RUN_SUMMARY, declarations(RunOptions), _run_recipe)
        if name not in JOBS:
            return None
        from hf_dataprep.cli.command import flags_of, run_command

        job = JOBS[name]
        return _DeclaredCommand(name, job.summary, flags_of(job), partial(run_command, job))

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*((job.name, job.summary) for job in JOBS.values()), ("run", _RUN_SUMMARY)])


def _run_recipe(given: dict[str, Any]) -> None:
    from hf_dataprep.cli.running import run_recipe

    run_recipe(**given)


@click.group(cls=_Commands, no_args_is_help=True)
@click.version_option(__version__, message="%(version)s", help="Show the version.")
def app() -> None:
    """Prepare text, tokenizers and chats for Hugging Face models."""


class _DeclaredCommand(click.Command):
    """It calls `action` with the values that were given, by their names in Python. Its help is grouped by topic."""

    def __init__(
        self, name: str, summary: str, flags: Mapping[str, Declared], action: Callable[[dict[str, object]], object]
    ) -> None:
        super().__init__(name, help=summary, params=[_parameter(declared) for declared in flags.values()])
        self._flags = flags
        self._action = action

    def parse_args(self, context: click.Context, words: list[str]) -> list[str]:
        try:
            return super().parse_args(context, words)
        except click.UsageError as error:
            # It may quote a file name that the shell put there.
            raise click.UsageError(printable(error.format_message()), context) from None

    def invoke(self, context: click.Context) -> None:
        given = {}
        for name, value in context.params.items():
            if context.get_parameter_source(name) == ParameterSource.COMMANDLINE and value != ():
                given[name] = list(value) if isinstance(value, tuple) else value
        with escaped_output():
            self._action(given)

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        topics: dict[str, list[tuple[str, str]]] = defaultdict(list, {"Arguments": [], "Options": []})
        for parameter in self.params:
            declared = self._flags[str(parameter.name)]
            if declared.option.is_argument:
                topics["Arguments"].append((parameter.make_metavar(context), declared.option.help))
            elif line := parameter.get_help_record(context):
                topics[declared.option.topic].append(line)
        for topic, lines in topics.items():
            if lines:
                with formatter.section(topic):
                    formatter.write_dl(lines)


def _parameter(declared: Declared) -> click.Parameter:
    option = declared.option
    if option.is_argument:
        name = option.metavar or declared.name.upper()
        return click.Argument(
            [declared.name],
            type=declared.word_type,
            nargs=-1 if declared.is_repeated else 1,
            required=declared.is_required,
            metavar=f"{name}..." if declared.is_repeated else name,
        )
    if declared.word_type is bool:
        return _switch(declared)
    if declared.is_input and bool in declared.alternatives:  # its value may be left out, which gives True
        return click.Option(
            [*declared.flags, declared.name],
            type=click.UNPROCESSED,
            is_flag=False,
            flag_value=True,
            metavar=f"[{_metavar(declared)}]",
            help=option.help,
        )

    help_text = f"{option.help} Repeatable." if declared.is_repeated else option.help
    has_default = not (declared.is_required or declared.is_repeated)
    return click.Option(
        [*declared.flags, declared.name],
        type=declared.word_type,
        multiple=declared.is_repeated,
        required=declared.is_required,
        metavar=_metavar(declared),
        help=help_text,
        hidden=option.is_hidden,
        **({"default": declared.default, "show_default": True} if has_default else {}),  # type: ignore[arg-type]
    )


def _switch(declared: Declared) -> click.Option:
    """One that is not simply off by default also gets a `--no-` form."""
    flag = declared.flags[0]
    spelling = flag if declared.default is False else f"{flag}/--no-{flag.removeprefix('--')}"
    return click.Option(
        [spelling, declared.name],
        is_flag=True,
        default=declared.default,
        show_default=declared.default is True,
        help=declared.option.help,
        hidden=declared.option.is_hidden,
    )


def _metavar(declared: Declared) -> str:
    if declared.option.metavar:
        return declared.option.metavar
    if declared.choices:
        return "|".join(declared.choices)
    return _METAVARS_BY_ROLE.get(declared.option.role) or _METAVARS_BY_TYPE[declared.word_type]
