"""`make quick` runs the tests that stay in this process and use small data. `make test` runs everything."""

import os

import pytest


def only_in_full_suite(reason):
    """The helpers that start a process or load something large call this, so that no test has to be marked."""
    if os.environ.get("HF_DATAPREP_QUICK"):
        pytest.skip(f"not in the quick tier: {reason}")
