"""The stores that benchmarks/filesystem.py reads from."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile

_DEPS = Path(os.environ.get("TFHOST_TEST_DEPS", Path.home() / ".cache/tfhost-test-deps"))


class SyntheticStore(AbstractFileSystem):
    """Every path is a file of `size` bytes. Each request waits as one connection would."""

    protocol = "slow"
    cachable = False

    def __init__(self, size, latency, bytes_per_second=float("inf")):
        super().__init__()
        self._size = size
        self._latency = latency
        self._rate = bytes_per_second

    def request(self, size):
        time.sleep(self._latency + size / self._rate)
        return b"x" * size

    def info(self, path, **_):
        self.request(0)
        return {"name": path, "type": "file", "size": self._size, "mtime": 1}

    def cat_file(self, path, start=0, end=None, **_):
        return self.request(min(end or self._size, self._size) - start)

    def _open(self, path, mode="rb", **options):
        return _SyntheticFile(self, path, mode, **options)


class _SyntheticFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        return self.fs.cat_file(self.path, start, end)


@contextmanager
def seaweedfs(folder):
    """Runs an S3 server on loopback. Yields its endpoint, key and secret."""
    weed = shutil.which("weed", path=f"{_DEPS}/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")
    if not weed:
        sys.exit("needs SeaweedFS: put `weed` (conda-forge's seaweedfs) on PATH")
    key = secret = "benchmark"
    os.environ.update(
        AWS_ACCESS_KEY_ID=key,
        AWS_SECRET_ACCESS_KEY=secret,
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    identity = {
        "name": key,
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    services = ("master", "volume", "filer", "s3")
    ports = _free_ports([f"{name}.port{kind}" for name in services for kind in ("", ".grpc")])
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=512", "-volume.max=20"),
        *("-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (
        open(folder / "weed.log", "wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            _wait_for(server, ports["s3.port"], folder / "weed.log")
            yield f"http://127.0.0.1:{ports['s3.port']}", key, secret
        finally:
            server.kill()


def _free_ports(names):
    with ExitStack() as held:
        return {
            name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }


def _wait_for(server, port, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    sys.exit(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
