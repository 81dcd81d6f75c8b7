import contextlib
import signal
import subprocess
import sys
import time

import pytest

from support import needs


class Workers:
    """A real scheduler, and worker processes that the tests start and kill, all on loopback."""

    def __init__(self, folder):
        distributed = needs.module("distributed")
        self._folder = folder
        self._cluster = distributed.LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
        self.address = self._cluster.scheduler_address
        self.client = distributed.Client(self.address, set_as_default=False)
        self.processes = {}

    def start(self, *names):
        for name in names:
            command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address]
            command += ["--name", name, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"]
            command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command += ["--local-directory", self._folder]
            self.processes[name] = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd="/")
        self.wait_until(lambda: self.addresses().keys() >= set(names))

    def addresses(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {worker["name"]: address for address, worker in workers.items()}

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()
        self.wait_until(lambda: name not in self.addresses())

    @contextlib.contextmanager
    def paused(self, *names):
        processes = [self.processes[name] for name in names]
        for process in processes:
            process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for process in processes:
                process.send_signal(signal.SIGCONT)

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def close(self):
        for name in list(self.processes):
            self.kill(name)
        self.client.close()
        self._cluster.close()


def _two_workers(tmp_path_factory):
    workers = Workers(tmp_path_factory.mktemp("workers"))
    try:
        workers.start("a", "b")
        yield workers
    finally:
        workers.close()


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """Shared by a file's tests, which leave both workers running."""
    yield from _two_workers(tmp_path_factory)


@pytest.fixture
def own_workers(tmp_path_factory):
    yield from _two_workers(tmp_path_factory)
