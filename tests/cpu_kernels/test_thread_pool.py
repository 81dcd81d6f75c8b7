import ctypes
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.compile import compile_plugin
from tfhost.abi.native import ffi, lib

pytestmark = pytest.mark.native

# The counters are: clashes over a slot, 8 slots in use, and the calls for each index.
TASK = """
#include <stdint.h>
__attribute__((visibility("default"))) void count(void* data, int64_t index, int slot) {
  int* counters = data;
  if (__atomic_exchange_n(&counters[1 + slot], 1, __ATOMIC_SEQ_CST)) counters[0] = 1;
  for (volatile int spin = 0; spin < 300; ++spin) {}
  __atomic_fetch_add(&counters[9 + index], 1, __ATOMIC_SEQ_CST);
  __atomic_store_n(&counters[1 + slot], 0, __ATOMIC_SEQ_CST);
}
"""

PRELUDE = """
import os, pathlib, threading, time
from tfhost.abi.native import ffi, lib

def workers():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "tfhost-kernels\\n"]

def meet(count):
    "Returns only if that many threads are in tasks at once."
    barrier = threading.Barrier(count, timeout=60)

    @ffi.callback("TFHost_Task")
    def task(*_):
        barrier.wait()

    lib.tfhost_set_threads(count)
    lib.TFHost_ParallelFor(count, task, ffi.NULL)
    assert not barrier.broken
"""


def run(script, **environment):
    inherited = {key: value for key, value in os.environ.items() if key != "TFHOST_NUM_THREADS"}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_callers_share_the_pool_and_each_index_runs_once(tmp_path):
    library = ctypes.CDLL(str(compile_plugin(tmp_path / "libtask.so", TASK)))
    task = ffi.cast("TFHost_Task", ctypes.cast(library.count, ctypes.c_void_p).value)

    def call_many(threads):
        lib.tfhost_set_threads(threads)
        for count in [0, 1, 2, 3, 7, 100, 1001] * 30:
            counters = np.zeros(9 + count, np.int32)
            lib.TFHost_ParallelFor(count, task, ffi.from_buffer(counters))
            assert counters.tolist() == [0] * 9 + [1] * count
        return lib.TFHost_ThreadCount()

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(call_many, [1, 2, 3, 8])) == [1, 2, 3, 8]


def test_workers_fall_asleep_wake_and_survive_a_fork():
    script = """
        meet(3)
        deadline = time.monotonic() + 60
        while any((task / "stat").read_text().split()[2] != "S" for task in workers()):
            assert time.monotonic() < deadline, "a worker is still spinning"
            time.sleep(0.01)
        meet(3)
        if (child := os.fork()) == 0:
            before = len(workers())
            meet(3)
            print(before, len(workers()), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        meet(2)
        print(len(workers()))
    """
    assert run(script) == ["0", "2", "2"]


@pytest.mark.parametrize(("setting", "expected"), [("", "1"), ("5", "5"), ("many", "1")])
def test_the_default_follows_the_affinity_or_the_environment(setting, expected):
    script = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(lib.TFHost_ThreadCount())
    """
    assert run(script, TFHOST_NUM_THREADS=setting) == [expected]


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "100000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "20000 100000"}, 1),
        ("0::/outside/the/container", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu:/a", {"cpu/a/cpu.cfs_quota_us": "-1", "cpu/a/cpu.cfs_period_us": "9"}, None),
        (
            "3:cpuacct,cpu:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "9", "cpu,cpuacct/cpu.cfs_period_us": "9"},
            1,
        ),
        (
            "4:cpuset:/\n3:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "9", "cpu,cpuacct/a/cpu.cfs_period_us": "9"},
            1,
        ),
    ],
)
def test_a_cgroup_quota_caps_the_default(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    cpus = len(os.sched_getaffinity(0))
    assert lib.tfhost_usable_cpus(bytes(tmp_path)) == min(cpus, quota or cpus)
