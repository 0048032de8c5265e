"""The tests also run with the oldest libraries that we allow. One skips there only for what that release lacks."""

from importlib.metadata import version

import pytest
import transformers
from packaging.version import Version

IS_LOWEST_TRANSFORMERS = transformers.__version__.startswith("5.2.")


def from_transformers(name, module=transformers):
    if not hasattr(module, name):
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    return getattr(module, name)


def skip_before(library, release, lack):
    if Version(version(library)) < Version(release):
        pytest.skip(f"{library} {version(library)} {lack}")


def skip_under_lowest_transformers(lack):
    if IS_LOWEST_TRANSFORMERS:
        pytest.skip(f"transformers {transformers.__version__} {lack}")
