import gc
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

import tfhost
from support import compile, needs
from tfhost import errors, raw_ops

TASK_0, TASK_1 = (f"/job:worker/task:{number}/device:CPU:0" for number in range(2))


def held_values(workers):
    """How many values each worker holds for its clients."""

    def count(dask_worker):
        states = dask_worker.plugins["tfhost-state"].connections.values()
        return sum(len(state._values) for state in states)

    counts = workers.client.run(count)
    return [counts[workers.addresses()[name]] for name in "ab"]


def test_results_stay_on_the_worker_until_read(workers):
    with tfhost.cluster.connect(workers.client, workers=2) as cluster:
        assert [device.name for device in cluster.devices] == [
            f"/job:worker/replica:0/task:{number}/device:CPU:0" for number in range(2)
        ]
        with tfhost.device(TASK_1):
            squares = raw_ops.Square(np.float32([1, 2, 3]))
        total = tfhost.function(lambda x: raw_ops.Sum(x, 0))(squares)
        assert (total.device, squares.shape) == (cluster.devices[1].name, (3,))
        assert held_values(workers) == [0, 2]
        with tfhost.device(TASK_0):
            moved = total + 1
        del squares
        gc.collect()
        assert (total.numpy(), moved.numpy()) == (14, 15)
        assert held_values(workers) == [1, 1]
        with (
            tfhost.device(TASK_0),
            pytest.raises(errors.InvalidArgumentError, match=r"task:0.*MatMul"),
        ):
            raw_ops.MatMul(np.ones((2, 3)), np.ones((2, 3)))
        with pytest.raises(errors.NotFoundError, match="task:7"):
            tfhost.device("/job:worker/task:7")
    assert held_values(workers) == [0, 0]
    with pytest.raises(errors.FailedPreconditionError, match="closed"):
        total.numpy()


OTHER_CLIENT = """
import os, sys, tfhost
cluster = tfhost.cluster.connect(sys.argv[1], share_state=sys.argv[2] == "shared")
with tfhost.device("/job:worker/task:0"):
    counter = cluster.variable("counter", 0)
print(counter.assign_add(10).numpy(), flush=True)
os._exit(0)
"""


def test_two_clients_share_a_variable_or_keep_their_own(workers):
    def other_client(state):
        command = [sys.executable, "-c", OTHER_CLIENT, workers.address, state]
        return int(subprocess.check_output(command))

    with tfhost.cluster.connect(workers.client) as cluster, tfhost.device(TASK_0):
        counter = cluster.variable("counter", 5)
        assert (other_client("shared"), other_client("own")) == (15, 10)
        assert counter.numpy() == 15
        with pytest.raises(errors.InvalidArgumentError, match=r"is int32 \[\], not float32 \[2\]"):
            cluster.variable("counter", [0.0, 0.0])

    # The other clients left without closing. The next to connect clears up after them.
    clients = workers.client.run_on_scheduler
    workers.wait_until(lambda: clients(lambda dask_scheduler: len(dask_scheduler.clients)) == 2)
    with tfhost.cluster.connect(workers.client) as cluster, tfhost.device(TASK_0):
        assert cluster.variable("counter", 0).numpy() == 15
    assert held_values(workers) == [0, 0]


def test_a_replaced_worker_takes_over_its_task(own_workers):
    with tfhost.cluster.connect(own_workers.client, workers=2) as cluster:
        with tfhost.device(TASK_0):
            lost, lost_variable = raw_ops.Neg(1), cluster.variable("v", 1)
        with tfhost.device(TASK_1):
            kept = raw_ops.Neg(2)
        own_workers.kill("a")
        with pytest.raises(errors.UnavailableError, match=r"task:0.*gone"):
            lost.numpy()

        own_workers.start("replacement")
        with tfhost.device(TASK_0):
            assert (kept * 3).numpy() == -6
            assert cluster.variable("v", 7).numpy() == 7
        for stale in (lost.numpy, lost_variable.numpy, lambda: lost + 1):
            with pytest.raises(errors.UnavailableError, match="another took over"):
                stale()


def test_a_worker_that_dies_or_freezes_in_a_call(own_workers):
    with tfhost.cluster.connect(own_workers.client, workers=2) as cluster:
        with tfhost.device(TASK_0):
            frozen = raw_ops.Neg(1)
        cluster._transport.timeout = 2
        with (
            own_workers.paused("a"),
            pytest.raises(errors.UnavailableError, match="silent for 2 s"),
        ):
            frozen.numpy()

        cluster._transport.timeout = 30
        with tfhost.device(TASK_1):
            doomed = raw_ops.Neg(1)
        with own_workers.paused("b"), pytest.raises(errors.UnavailableError, match="task:1"):
            threading.Timer(0.3, own_workers.processes["b"].kill).start()
            doomed.numpy()


def test_workers_get_the_hosts_plugins_and_settings(own_workers, tmp_path):
    fsspec = needs.module("fsspec")
    library = compile.posix_fs(tmp_path / "plugins/libdemo.so", "demo")
    (tmp_path / "note").write_text("hello")
    host = tfhost.Host([library.parent])
    host.register_filesystem("rooted", fsspec.filesystem("dir", path=str(tmp_path)))

    def read_on_each(uri):
        def read():
            from tfhost import gfile

            return gfile.GFile(uri).read()

        return list(own_workers.client.run(read).values())

    with pytest.raises(errors.UnimplementedError, match="'demo'"):
        read_on_each(f"demo://{tmp_path}/note")
    with tfhost.cluster.connect(own_workers.client, host):
        library.unlink()
        own_workers.start("late")
        with tfhost.device("/job:worker/task:2"):
            assert raw_ops.ReadFile(f"demo://{tmp_path}/note").numpy() == b"hello"
        assert read_on_each(f"demo://{tmp_path}/note") == ["hello"] * 3
        assert read_on_each("rooted://note") == ["hello"] * 3


def test_connecting_has_a_time_limit(workers):
    tfhost.cluster.connect(workers.client).close()
    with pytest.raises(errors.DeadlineExceededError, match=r"2 of 3 workers after 1\.5 s"):
        tfhost.cluster.connect(workers.client, workers=3, timeout=1.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(errors.UnavailableError, match="no scheduler answered"):
            tfhost.cluster.connect(f"tcp://127.0.0.1:{unused.getsockname()[1]}", timeout=0.3)


def test_workers_follow_the_latest_connection(own_workers):
    def options():
        import tfhost

        return tfhost.default_host().fs.get_options("ram")

    client = own_workers.client
    given = [{"max_retries": 1}, {"block_cache": False}]
    hosts = [tfhost.Host(fs_options={"ram": each}) for each in given]
    for turn in (0, 1, 0, 1):
        with tfhost.cluster.connect(client, hosts[turn]):
            assert list(client.run(options).values()) == [given[turn]] * 2
    own_workers.start("late")
    assert list(client.run(options).values()) == [given[1]] * 3
