import socket
import threading
import time

import datasets
import huggingface_hub.hf_api
import pytest
from huggingface_hub import HfFileSystem

import hf_dataprep as hd
from tests.support.files import corpus_rows, target_rows
from tests.support.hub import TOKEN


@pytest.fixture(autouse=True)
def point_the_client_at_our_hub(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", hub.url)  # behind functions such as `model_info`
    downloads = hub.url + "/{repo_id}/resolve/{revision}/{filename}"  # fixed at import, apart from the endpoint
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)  # which is on another host
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr("hf_dataprep.publish.upload._WAITS", (0, 0))
    look_up = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1"
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    huggingface_hub.close_session()  # an open connection would need no look-up
    HfFileSystem.clear_instance_cache()
    yield
    HfFileSystem.clear_instance_cache()


@pytest.fixture
def waits(hub, monkeypatch):
    """The long sleeps that were asked for. None is slept, and each renews the Hub's quota."""
    asked = []
    real_sleep = time.sleep

    def sleep(seconds):
        if seconds > 10:
            asked.append(seconds)
            hub.renew_quota()
        real_sleep(seconds if threading.current_thread().name.endswith("(process_request_thread)") else 0)

    monkeypatch.setattr(time, "sleep", sleep)
    return asked


@pytest.fixture
def xet(monkeypatch, tmp_path):
    """Upload as the client does by default."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))


@pytest.fixture
def folder(tmp_path):
    return hd.select(corpus_rows(), target_rows(), 40).save(tmp_path / "picked")
