"""The tests also run with the oldest libraries that we allow. One skips there only for what that release lacks."""

import pytest
import transformers

IS_LOWEST_TRANSFORMERS = transformers.__version__.startswith("5.2.")


def from_transformers(name, module=transformers):
    if not hasattr(module, name):
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    return getattr(module, name)


def skip_under_lowest_transformers(lack):
    if IS_LOWEST_TRANSFORMERS:
        pytest.skip(f"transformers {transformers.__version__} {lack}")
