"""Write docs/reference.md from the declarations of the public functions, classes and commands.

Usage: python scripts/render_reference.py

The page gets each option's help, and the whole docstring, as Markdown, of:

- each public function and class, and the class of each job's result;
- their public methods and properties, as one table cell each;
- the `Command` of a command that has no function.

`Args:`, `Attributes:` and `Example:` come last in a docstring. The first two become rows of a table.
"""

import collections.abc
import dataclasses
import inspect
import os
import re
import textwrap
import types
from pathlib import Path
from typing import Annotated, ForwardRef, Literal, Union, get_args, get_origin

import click

import hf_dataprep as hd
from hf_dataprep.cli import app
from hf_dataprep.cli.command import JobCommand, flags_of
from hf_dataprep.cli.parameters import RunOptions
from hf_dataprep.cli.running import run_recipe
from hf_dataprep.core.options import Declared, Option, declarations
from hf_dataprep.pipeline.jobs import JOBS
from hf_dataprep.pipeline.results import DatasetResult, Result

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"

INTRODUCTION = """\
# Reference

This page lists every command, and every public function and class, with all of their options. Use it to look up a name
or a default. The other pages explain when you would want each one.

`make docs` generates the page from the declarations in the code, so change those and not this file.

- The examples assume `import hf_dataprep as hd`.
- An option with no flag exists only in Python, and one with no Python name only on the command line.
- In a [recipe](data.md#recipes), an option is written as its flag without the leading dashes.
- A *source* is [anything that holds rows](data.md#sources): a file, a glob, a folder, a URL, a Hub dataset or, in
  Python, a dataset or another job's result.
- Where the default is `None`, the option is not set, or its description says what happens instead.
"""

SECTION = re.compile(r"^(Args|Attributes|Example):\n", re.MULTILINE)
ENTRY = re.compile(r"^(?P<names>\w+(?:, \w+)*): (?P<help>.*(?:\n .*)*)", re.MULTILINE)
BOUNDS = {"least": "at least", "above": "above", "most": "at most", "below": "below"}
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
WIDE_UNION = 6  # NumPy's ArrayLike has this many members, which differ between its releases
SHARED_FLAGS = {name: flag for name, flag in declarations(JobCommand).items() if name != "out"}


@dataclasses.dataclass
class Docstring:
    description: str
    sections: dict[str, str]

    @classmethod
    def of(cls, documented):
        text = documented.__doc__ or ""
        if dataclasses.is_dataclass(documented) and text.startswith(f"{documented.__name__}("):
            text = ""  # a dataclass with no docstring is given its signature as one
        description, *parts = SECTION.split(inspect.cleandoc(text))
        bodies = [textwrap.dedent(body).strip() for body in parts[1::2]]
        return cls(description.strip(), dict(zip(parts[::2], bodies, strict=True)))

    def entries(self, section):
        """The help for each name of a section such as `Args:`. Several names may share an entry."""
        found = ENTRY.finditer(self.sections.get(section, ""))
        return {name: " ".join(entry["help"].split()) for entry in found for name in entry["names"].split(", ")}


# Markdown


def as_prose(text):
    """Markdown would take `<image>` for a tag. Code spans and indented diagrams are safe as they are."""
    return re.sub(r"(^    .*|`[^`]*`)|<", lambda match: match[1] or r"\<", text, flags=re.MULTILINE)


def as_code(text):
    return f"```text\n{text}\n```"


def as_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(as_prose(cell).replace("|", r"\|") for cell in line) + " |" for line in lines)


def paragraphs(*parts):
    return "\n\n".join(part for part in parts if part)


# Types and defaults


def type_names(annotation):
    """The name of each alternative. They are spelled here because `repr` differs between versions of Python."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if annotation in (None, type(None)):
        return []
    if isinstance(annotation, ForwardRef):
        return [annotation.__forward_arg__]
    if isinstance(annotation, str):
        return annotation.split(" | ")
    if origin is Literal:
        return [f"`{as_literal(choice)}`" for choice in arguments]
    if origin in (Union, types.UnionType):
        return list(dict.fromkeys(name for member in arguments for name in type_names(member)))
    if origin is os.PathLike:
        return ["path"]
    if origin in (list, collections.abc.Sequence, collections.abc.Collection, collections.abc.Iterable):
        items = type_names(arguments[0])
        return ["list" if len(items) >= WIDE_UNION else f"list of {' or '.join(items)}"]
    if origin in (dict, collections.abc.Mapping):
        return ["dict"]
    if origin is collections.abc.Callable:
        return ["function"]
    return [(origin or annotation).__name__]


def takes(declared):
    """What an option's value may be."""
    role = declared.option.role
    if role == "data" and len(declared.alternatives) > 1:
        return "source"
    if role == "artifact":
        return "str, path, object"
    if role.endswith(("file", "folder")):
        return role.removeprefix("output ")
    limits = {words: getattr(declared.option, name) for name, words in BOUNDS.items()}
    bounds = " and ".join(f"{words} {limit:,}" for words, limit in limits.items() if limit is not None)
    kinds = ", ".join(type_names(declared.annotation))
    return f"{kinds} ({bounds})" if bounds else kinds


def as_literal(value):
    return f'"{value}"' if isinstance(value, str) else repr(value)


def default_of(declared):
    return "required" if declared.is_required else f"`{as_literal(declared.default)}`"


# Functions and classes


def parameters_of(function):
    return [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]


def as_declared(parameter, help_by_name):
    """A plain parameter has its help in the docstring, if it has any."""
    annotation = parameter.annotation
    option = Option(help_by_name.get(parameter.name, ""))
    if get_origin(annotation) is Annotated:
        annotation, *_, option = get_args(annotation)
    default = dataclasses.MISSING if parameter.default is parameter.empty else parameter.default
    return Declared(parameter.name, annotation, default, option)


def call_of(name, function, with_keywords=False):
    """Such as `hd.dedup(data, threshold=0.8, ...)`, where the dots stand for the options that are given by name."""
    shown = []
    for parameter in parameters_of(function):
        if parameter.kind in VARIADIC or (parameter.kind is parameter.KEYWORD_ONLY and not with_keywords):
            shown.append("...")
        elif parameter.default is parameter.empty:
            shown.append(parameter.name)
        else:
            shown.append(f"{parameter.name}={as_literal(parameter.default)}")
    return f"{name}({', '.join(dict.fromkeys(shown))})"


def options_table(function, docstring):
    help_by_name = docstring.entries("Args")
    options = [as_declared(one, help_by_name) for one in parameters_of(function) if one.kind not in VARIADIC]
    rows = [[f"`{one.name}`", takes(one), default_of(one), one.option.help] for one in options]
    # A config takes its fields as `**kwargs`, so only its docstring names them.
    named = {one.name for one in options}
    rows += [[f"`{name}`", "", "", text] for name, text in help_by_name.items() if name not in named]
    if not rows:
        return ""
    if not any(row[-1] for row in rows):
        return as_table(["Option", "Takes", "Default"], [row[:-1] for row in rows])
    return as_table(["Option", "Takes", "Default", "Meaning"], rows)


def members_table(classes):
    """The attributes, methods and properties that these classes document. A subclass comes before its base."""
    rows = {}
    for one in reversed(classes):
        rows |= {name: [f"`{name}`", text] for name, text in Docstring.of(one).entries("Attributes").items()}
        for name, member in vars(one).items():
            function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
            is_property = inspect.isdatadescriptor(member) or hasattr(member, "attrname")
            if name.startswith("_") or not (is_property or inspect.isfunction(function)) or not function.__doc__:
                continue
            shown = name if is_property else call_of(name, function, with_keywords=True)
            rows[name] = [f"`{shown}`", " ".join(Docstring.of(function).description.split())]
    return as_table(["Member", "Meaning"], rows.values()) if rows else ""


def with_saved_bases(public_class):
    """What a class inherits from a library is documented there."""
    return [public_class, *(one for one in public_class.__mro__[1:] if one.__module__.startswith("hf_dataprep.remote"))]


def example_of(docstring):
    return paragraphs("Example:", as_code(docstring.sections["Example"])) if "Example" in docstring.sections else ""


def describe_name(name):
    public = getattr(hd, name)
    function = public.__init__ if inspect.isclass(public) else public
    docstring = Docstring.of(public)
    return paragraphs(
        f"### hd.{name}",
        as_code(call_of(f"hd.{name}", function)),
        as_prose(docstring.description),
        options_table(function, docstring),
        members_table(with_saved_bases(public)) if inspect.isclass(public) else "",
        example_of(docstring),
    )


# Results


def describe_result(function):
    returned = function.__annotations__["return"]
    kind = "an object"
    if issubclass(returned, Result):
        kind = "a [result](#results) with rows" if issubclass(returned, DatasetResult) else "a [result](#results)"
    own_classes = [one for one in returned.__mro__ if one not in DatasetResult.__mro__]
    description = as_prose(Docstring.of(returned).description)
    return paragraphs(f"**Returns** `{returned.__name__}`, {kind}. {description}".rstrip(), members_table(own_classes))


def describe_shared_members():
    return paragraphs(
        as_prose(Docstring.of(Result).description),
        members_table([Result]),
        as_prose(Docstring.of(DatasetResult).description),
        members_table([DatasetResult]),
    )


# Commands


def spelling_of(parameter, context):
    if isinstance(parameter, click.Argument):
        return parameter.make_metavar(context)
    if parameter.is_flag:
        return ", ".join([*parameter.opts, *parameter.secondary_opts])
    has_choices = "|" in parameter.metavar and parameter.metavar.islower()  # the next column lists them
    return ", ".join(parameter.opts) + ("" if has_choices else f" {parameter.metavar}")


def usage_of(command, context):
    required = [one for one in command.params if one.required or isinstance(one, click.Argument)]
    required.sort(key=lambda one: isinstance(one, click.Option))
    return " ".join(["hf-dataprep", command.name, *(spelling_of(one, context) for one in required), "[OPTIONS]"])


def option_row(keyword, flag, spelling):
    """Either may be None. A command can declare an option again, with other help."""
    declared = keyword or flag
    meaning = declared.option.help
    if keyword and flag and flag.option.help != meaning:
        meaning += f" As a flag: {flag.option.help}"
    if flag and flag.is_repeated and not flag.option.is_argument:
        meaning += " The flag can be repeated."
    python_name = f"`{declared.name}`" if keyword else ""
    return [python_name, f"`{spelling}`" if flag else "", takes(declared), default_of(declared), meaning]


def spellings_of(command, context):
    return {one.name: spelling_of(one, context) for one in command.params}


def describe_command(command, context):
    job = JOBS.get(command.name)  # `run` is no job
    flags = flags_of(job) if job else declarations(RunOptions)
    flags = {name: flag for name, flag in flags.items() if not flag.option.is_hidden}
    spellings = spellings_of(command, context)
    calls = [usage_of(command, context)]
    if job and job.function:
        function = job.load_function()
        calls.append(call_of(f"hd.{job.function_name}", function))
        keywords = declarations(job.load_options())
        docstring = Docstring.of(function)
        result = describe_result(function)
    else:
        keywords = {}
        docstring = Docstring.of(job.load_command() if job else run_recipe)
        docstring.description = paragraphs(command.help, docstring.description)
        result = ""

    shared = [name for name, flag in flags.items() if name not in keywords and flag == SHARED_FLAGS.get(name)]
    shared_spellings = ", ".join(f"`{flags[name].flags[0]}`" for name in shared)
    own_arguments = [name for name, flag in flags.items() if flag.option.is_argument and name not in keywords]
    names = [name for name in dict.fromkeys([*own_arguments, *keywords, *flags]) if name not in shared]
    rows = [option_row(keywords.get(name), flags.get(name), spellings.get(name)) for name in names]
    return paragraphs(
        f"### {command.name}",
        as_code("\n".join(calls)),
        as_prose(docstring.description),
        as_table(["Python", "Flag", "Takes", "Default", "Meaning"], rows),
        f"The command also takes these [shared flags](#shared-flags): {shared_spellings}." if shared else "",
        example_of(docstring),
        result,
    )


def shared_flags_table(context):
    spellings = spellings_of(app.get_command(context, "convert"), context)  # it has them all
    rows = [option_row(None, flag, spellings[name])[1:] for name, flag in SHARED_FLAGS.items()]
    return as_table(["Flag", "Takes", "Default", "Meaning"], rows)


def commands_index(commands):
    rows = []
    for command in commands:
        function_name = JOBS[command.name].function_name if command.name in JOBS else None
        in_python = f"`hd.{function_name}`" if function_name else ""
        rows.append([f"[`{command.name}`](#{command.name})", in_python, command.help])
    return as_table(["Command", "In Python", "What it does"], rows)


def render():
    context = click.Context(app)
    commands = [app.get_command(context, name) for name in app.list_commands(context)]
    of_jobs = {job.function_name for job in JOBS.values()}
    other_names = sorted(set(hd.__all__) - of_jobs, key=str.lower)
    page = paragraphs(
        INTRODUCTION.rstrip(),
        "## Commands and their functions",
        commands_index(commands),
        *(describe_command(command, context) for command in commands),
        "## Shared flags",
        "In Python, the flags for reading are options of [`hd.Source`](#hdsource), and those for pushing of `hd.push`.",
        shared_flags_table(context),
        "## Results",
        describe_shared_members(),
        "## Classes and other functions",
        "\n".join(f"- [`hd.{name}`](#hd{name.lower()})" for name in other_names),
        *map(describe_name, other_names),
    )
    return page + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
