"""Write docs/reference.md from the declarations of the public functions, classes and commands.

Usage: python scripts/render_reference.py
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
from hf_dataprep.cli.command import flags_of
from hf_dataprep.cli.parameters import RunOptions
from hf_dataprep.core.options import Declared, Option, declarations
from hf_dataprep.pipeline.jobs import JOBS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"

INTRODUCTION = """\
# Reference

This page lists every command, and every public function and class, with all of their options. Use it to look up a name
or a default. The other pages explain when you would want each one.

`make docs` generates the page from the declarations in the code, so change those and not this file.

- The examples assume `import hf_dataprep as hd`.
- An option with no flag exists only in Python, and one with no Python name only on the command line.
- In a [recipe](recipes.md), an option is written as its flag without the leading dashes.
- A *source* is [anything that holds rows](files.md#sources): a file, a glob, a folder, a URL, a Hub dataset or, in
  Python, a dataset or another job's result.
- Where the default is `None`, the option is not set, or its description says what happens instead.
"""

SECTION = re.compile(r"^(Args|Attributes|Example):\n", re.MULTILINE)
ENTRY = re.compile(r"^(?P<names>\w+(?:, \w+)*): (?P<help>.*(?:\n .*)*)", re.MULTILINE)
BOUNDS = {"least": "at least", "above": "above", "most": "at most", "below": "below"}
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
WIDE_UNION = 6  # NumPy's ArrayLike has this many members, which differ between its releases


@dataclasses.dataclass
class Docstring:
    description: str
    sections: dict[str, str]

    @classmethod
    def of(cls, documented):
        description, *parts = SECTION.split(inspect.cleandoc(documented.__doc__ or ""))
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


def members_table(public_class, docstring):
    """The methods and properties that we document. What a class inherits from a library is documented there."""
    rows = [[f"`{name}`", text] for name, text in docstring.entries("Attributes").items()]
    members = {}
    for base in reversed(public_class.__mro__):
        if base is public_class or base.__module__.startswith("hf_dataprep.remote"):
            members |= vars(base)
    for name, member in members.items():
        function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        is_property = inspect.isdatadescriptor(member) or hasattr(member, "attrname")
        if name.startswith("_") or not (is_property or inspect.isfunction(function)) or not function.__doc__:
            continue
        shown = name if is_property else call_of(name, function, with_keywords=True)
        rows.append([f"`{shown}`", " ".join(Docstring.of(function).description.partition("\n\n")[0].split())])
    return as_table(["Member", "Meaning"], rows) if rows else ""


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
        members_table(public, docstring) if inspect.isclass(public) else "",
        example_of(docstring),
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


def describe_command(command, context):
    job = JOBS.get(command.name)  # `run` is no job
    flags = flags_of(job) if job else declarations(RunOptions)
    flags = {name: flag for name, flag in flags.items() if not flag.option.is_hidden}
    spellings = {one.name: spelling_of(one, context) for one in command.params}
    calls = [usage_of(command, context)]
    keywords = {}
    docstring = Docstring(command.help, {})
    if job and job.function:
        function = job.load_function()
        calls.append(call_of(f"hd.{job.function_name}", function))
        keywords = declarations(job.load_options())
        docstring = Docstring.of(function)

    own_arguments = [name for name, flag in flags.items() if flag.option.is_argument and name not in keywords]
    names = dict.fromkeys([*own_arguments, *keywords, *flags])
    rows = [option_row(keywords.get(name), flags.get(name), spellings.get(name)) for name in names]
    return paragraphs(
        f"### {command.name}",
        as_code("\n".join(calls)),
        as_prose(docstring.description),
        as_table(["Python", "Flag", "Takes", "Default", "Meaning"], rows),
        example_of(docstring),
    )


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
        "## Classes and other functions",
        "\n".join(f"- [`hd.{name}`](#hd{name.lower()})" for name in other_names),
        *map(describe_name, other_names),
    )
    return page + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
