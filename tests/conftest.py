import atexit
import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.support.hub import running_hub

# Set before `datasets` is imported: it otherwise counts downloads online, and caches in the home folder.
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_DATASETS_CACHE"] = tempfile.mkdtemp(prefix="hf-dataprep-tests-")
atexit.register(shutil.rmtree, os.environ["HF_DATASETS_CACHE"], ignore_errors=True)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def hub():
    with running_hub() as server:
        yield server


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut inputs every few rows, so that small files cross many block boundaries."""
    monkeypatch.setattr("hf_dataprep.io.blocks.BLOCK_BYTES", 300)
    monkeypatch.setattr("hf_dataprep.io.streams._READ_BYTES", 128)
    monkeypatch.setattr("hf_dataprep.io.stashes._MEMORY_BYTES", 1000)
