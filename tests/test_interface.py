"""Programs written against a release keep working, so `interface.json` only ever gains entries.

After adding a name, an argument or a flag, run `python -m tests.test_interface` to record it.
"""

import inspect
import json
import re
import shutil
import zipfile

import click

import hf_dataprep as hd
from hf_dataprep.cli import app
from hf_dataprep.jobs.table import JOBS
from hf_dataprep.options.functions import options_class_of
from tests.support.files import ROOT
from tests.support.processes import run

PINNED = ROOT / "tests" / "interface.json"


def arguments(function):
    """Positional ones are pinned with their places."""
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    for place, one in enumerate(parameters):
        name = {one.KEYWORD_ONLY: "", one.VAR_KEYWORD: "**", one.VAR_POSITIONAL: "*"}.get(one.kind, f"{place}: ")
        yield name + one.name + ("" if one.default is one.empty else f"={one.default!r}")


def own_members(kind):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("hf_dataprep")]
    members = {name: None for base in ours for name in vars(base).get("__annotations__", ())}
    members |= {name: member for base in ours for name, member in vars(base).items()}
    return {name: member for name, member in members.items() if name[0] != "_" or name in ("__init__", "__call__")}


def public_objects():
    """What the package exports, and the classes that its functions return."""
    found = {name: getattr(hd, name) for name in hd.__all__}
    returned = {name: one.__annotations__["return"] for name, one in found.items() if inspect.isfunction(one)}
    ours = {name: kind for name, kind in returned.items() if "hf_dataprep" in getattr(kind, "__module__", "")}
    return found, {f"result of {name}": kind for name, kind in ours.items()}


def interface():
    exported, results = public_objects()
    found = {}
    for name, value in (exported | results).items():
        found[name] = list(own_members(value) if inspect.isclass(value) else arguments(value))
        for member in found[name][:] if inspect.isclass(value) else ():
            if member == "__init__" and name in results:
                found[name].remove(member)
            elif inspect.isfunction(method := getattr(value, member, None)) or inspect.ismethod(method):
                found[f"{name}.{member}"] = list(arguments(method))
    for name in app.list_commands(click.Context(app)):
        command = app.get_command(click.Context(app), name)
        places = [one for one in command.params if one.param_type_name == "argument"]
        found[f"hf-dataprep {name}"] = [f"{place}: {one.name}" for place, one in enumerate(places)] + [
            f"{flag}={'required' if one.required else repr(one.to_info_dict()['default'])}"
            for one in command.params
            if one not in places
            for flag in [*one.opts, *one.secondary_opts]
        ]
    return found


def test_nothing_that_was_offered_has_gone_and_all_that_is_new_is_recorded():
    pinned, found = json.loads(PINNED.read_text(encoding="utf-8")), interface()
    assert [(name, entry) for name in pinned for entry in pinned[name] if entry not in found.get(name, ())] == []
    assert {name: sorted(entries) for name, entries in found.items()} == {name: sorted(pinned[name]) for name in pinned}


def test_every_job_s_function_is_exported_and_takes_the_options_that_its_command_shows():
    for job in JOBS.values():
        if job.function_name:
            assert job.function_name in hd.__all__
            assert options_class_of(getattr(hd, job.function_name)) is job.load_options()


def test_every_public_name_has_an_example_that_calls_it():
    for name, value in public_objects()[0].items():
        example = inspect.cleandoc(vars(value).get("__doc__") or value.__doc__).partition("Example:")[2]
        assert re.search(rf"\b{name}\b|load_dataset\(", example), name
        compile(inspect.cleandoc(f"\n{example}"), name, "exec")


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    source = shutil.copytree(
        ROOT / "hf_dataprep", tmp_path / "hf_dataprep", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copyfile(ROOT / name, tmp_path / name)
    built = run(["-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')"], tmp_path)
    assert built.returncode == 0, built.stderr
    names = {name for name in zipfile.ZipFile(*tmp_path.glob("dist/*.whl")).namelist() if ".dist-info/" not in name}
    assert names == {path.relative_to(tmp_path).as_posix() for path in source.rglob("*") if path.is_file()}


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(entries, ensure_ascii=False)}" for name, entries in interface().items()]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
