import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.hub import running_hub

# Set before `datasets` is imported: it otherwise counts downloads online, and caches in the home folder.
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_DATASETS_CACHE"] = tempfile.mkdtemp(prefix="hf-dataprep-tests-")
atexit.register(shutil.rmtree, os.environ["HF_DATASETS_CACHE"], ignore_errors=True)

# Two test processes share the cores, so torch's idle threads must sleep, not spin.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"

# Kernels run with bounds checks, in subprocesses too. numba's cache knows nothing of that, so they get their own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).resolve().parents[1] / ".pytest_cache" / "numba")
# Tests use small inputs, which would otherwise never reach a kernel. Those of the twins unset this.
os.environ["HF_DATAPREP_ALWAYS_KERNELS"] = "1"
os.environ["HF_DATAPREP_QUIET_COMPILING"] = "1"
os.environ["HF_DATAPREP_CACHE"] = os.path.join(os.environ["HF_DATASETS_CACHE"], "hf_dataprep")

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def hub():
    with running_hub() as server:
        yield server


@pytest.fixture
def small_blocks(monkeypatch):
    """Cut inputs every few rows, so that small files cross many block boundaries."""
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.BLOCK_BYTES", 300)
    monkeypatch.setattr("hf_dataprep.io.formats.blocks.TINY_BLOCK_BYTES", 100)
    monkeypatch.setattr("hf_dataprep.io.formats.streams.READ_BYTES", 128)
    monkeypatch.setattr("hf_dataprep.pipeline.scratch._MEMORY_BYTES", 1000)


@pytest.fixture
def small_shards(monkeypatch, small_blocks):
    monkeypatch.setattr("hf_dataprep.pipeline.shards.SHARD_BYTES", 3000)
