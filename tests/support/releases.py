"""The tests also run with the oldest libraries that we allow. One skips there only for what that release lacks."""

import pytest
import transformers

IS_TRANSFORMERS_5_0 = transformers.__version__.startswith("5.0.")


def from_transformers(name, module=transformers):
    if not hasattr(module, name):
        pytest.skip(f"transformers {transformers.__version__} has no {name}")
    return getattr(module, name)


def skip_under_transformers_5_0(lack):
    if IS_TRANSFORMERS_5_0:
        pytest.skip(f"transformers 5.0 {lack}")
