"""What the package exports and ships."""

import inspect
import re
import shutil
import zipfile

import hf_dataprep as hd
from hf_dataprep.core.options import options_class_of
from hf_dataprep.pipeline.jobs import JOBS
from tests.support.files import ROOT
from tests.support.processes import run


def test_every_job_s_function_is_exported_and_takes_the_options_that_its_command_shows():
    for job in JOBS.values():
        if job.function_name:
            assert job.function_name in hd.__all__
            assert options_class_of(getattr(hd, job.function_name)) is job.load_options()


def test_every_public_name_has_an_example_that_calls_it():
    for name in hd.__all__:
        value = getattr(hd, name)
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
