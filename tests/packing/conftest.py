import warnings

import pytest

from tests.support.tiers import only_in_full_suite


@pytest.fixture(scope="session")
def megatron():
    """`megatron.core.datasets`, with the modules that the tests use."""
    only_in_full_suite("it imports Megatron")
    pytest.importorskip("megatron", reason="pip install --no-deps megatron-core")
    with warnings.catch_warnings(action="ignore"):  # of the GPU libraries that it lacks
        import megatron.core.datasets.blended_megatron_dataset_builder
        import megatron.core.datasets.gpt_dataset
        import megatron.core.datasets.indexed_dataset
    return megatron.core.datasets
