"""Declared options as click's commands and parameters."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import click
from click.core import ParameterSource

from hf_dataprep.errors import printable
from hf_dataprep.options.declaration import Declared
from hf_dataprep.terminal import escaped_output

_METAVARS_BY_ROLE = {
    "data": "SOURCE",
    "file": "FILE",
    "artifact": "DIR|ID",
    "output folder": "DIR",
    "output file": "FILE",
}
_METAVARS_BY_TYPE = {int: "N", float: "F", str: "TEXT"}


class DeclaredCommand(click.Command):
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
