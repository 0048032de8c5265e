"""A two-node Ray cluster and an S3 server, for tests and benchmarks.

Ray asks cloud metadata addresses when it starts, so it runs only in a network namespace that has nothing but loopback.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.tiers import only_in_full_suite

ADDRESS = "127.0.0.1:6399"
S3 = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
S3["AWS_EC2_METADATA_DISABLED"] = "true"
_RAY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "PYTHONUNBUFFERED": "1"}
_RAY["PYTHONPATH"] = str(Path(__file__).resolve().parents[2])  # the workers run the tests' own stages too
_RAY |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
# `ray start` makes only one node in localhost-only mode; `Cluster` is Ray's way to make several on one machine.
_NODES = """
import time, ray
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "object_store_memory": 200_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(initialize_head=True, head_node_args=node | {"gcs_server_port": 6399, "include_dashboard": False})
cluster.add_node(**node)
ray.init(cluster.address)
print("alive:", sum(node["Alive"] for node in ray.nodes()), flush=True)
ray.shutdown()
time.sleep(3600)
"""


def why_no_namespace():
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"{missing[0]} is not installed"
    probe = subprocess.run(["unshare", "-n", "ip", "link", "set", "lo", "up"], capture_output=True, text=True)
    return f"a network namespace cannot be made: {probe.stderr.strip()}" if probe.returncode else None


def _wait_until(is_ready, what):
    deadline = time.monotonic() + 90
    while not is_ready():
        assert time.monotonic() < deadline, f"{what} did not start."
        time.sleep(0.1)


class Services:
    """Starts programs, by default beside this process, and ends just those and their children."""

    def __init__(self, prefix=(), **environment):
        self.prefix, self.environment, self.started = list(prefix), os.environ | environment, []

    def start(self, *command, **options):
        only_in_full_suite("it starts a process")
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        self.started.append(subprocess.Popen([*self.prefix, *map(str, command)], env=self.environment, **options))
        return self.started[-1]

    def python(self, *arguments, **options):
        return self.start(
            sys.executable, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
        )

    def succeed(self, *arguments, **options):
        output, errors = (process := self.python(*arguments, **options)).communicate(timeout=400)
        assert process.returncode == 0, errors[-3000:]
        return output

    def children(self):
        running = [psutil.Process(process.pid) for process in self.started if process.poll() is None]
        return [*running, *(child for process in running for child in process.children(recursive=True))]

    def start_s3(self, port):
        self.environment |= S3 | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
        self.start(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port)
        bucket = "import s3fs; s3fs.S3FileSystem().mkdir('bucket')"
        _wait_until(lambda: self.start(sys.executable, "-c", bucket).wait() == 0, "The S3 server")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.children():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        for process in self.started:
            process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def ray_cluster(with_s3=False):
    """Two nodes of one core each. Whatever the result starts runs inside their namespace."""
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder,
        Services() as outside,
    ):  # sockets need a short path
        holder = outside.start(
            "unshare", "-n", "sh", "-c", "ip link set lo up && echo && exec sleep 3600", stdout=subprocess.PIPE
        )
        assert holder.stdout.readline(), "the namespace was not made"
        with Services(["nsenter", "-t", str(holder.pid), "-n"], RAY_TMPDIR=folder, **_RAY) as inside:
            if with_s3:
                inside.start_s3(5599)
            with (log := Path(folder, "nodes.log")).open("w") as file:
                nodes = inside.start(sys.executable, "-c", _NODES, stdout=file, stderr=file)
            _wait_until(lambda: "alive: 2" in log.read_text() or nodes.poll() is not None, "Ray")
            assert nodes.poll() is None, log.read_text()[-2000:]
            yield inside
