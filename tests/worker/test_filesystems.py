"""A filesystem plugin's faults end in an error, and the host goes on."""

import gc
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tfhost
from support.compile import compile_plugin
from support.faulty import options_fs, tiny_fs, trapped_fs
from support.processes import children, descriptors, is_running, resident_bytes
from tfhost.errors import NotFoundError, PluginError, TfhostWarning


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return trapped_fs(tmp_path_factory.mktemp("plugins") / "libtrap.so")


@pytest.fixture
def host(library):
    return tfhost.Host(library.parent, isolate=True)


@pytest.fixture
def backend(host):
    return host._environment.plugins.schemes()["trap"].open()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "good").write_bytes(b"content")
    return f"trap://{tmp_path}"


def worker_id(backend):
    return backend._worker.process().pid


def test_the_plugin_never_loads_in_the_host(tmp_path):
    library = trapped_fs(tmp_path / "libelsewhere.so")
    host = tfhost.Host(tmp_path, isolate=True)
    host.fs.pipe_file(f"trap://{tmp_path}/f", b"data")
    assert host.fs.cat_file(f"trap://{tmp_path}/f") == b"data"
    assert library.name not in Path("/proc/self/maps").read_text()
    with pytest.raises(FileNotFoundError):
        host.fs.cat_file(f"trap://{tmp_path}/absent")


@pytest.mark.parametrize(
    ("trap", "fate"),
    [
        ("!segfault", "crashed with SIGSEGV"),
        ("!abort", "crashed with SIGABRT"),
        ("!exit", "exit status 3"),
        ("!hang", "hung past the time limit of 1 s (TFHOST_CALL_TIMEOUT)"),
    ],
)
def test_a_fault_is_named_and_the_next_call_works(host, library, root, trap, fate, monkeypatch):
    host.fs.info(f"{root}/good")
    with monkeypatch.context() as patch, pytest.raises(PluginError) as caught:
        patch.setenv("TFHOST_CALL_TIMEOUT", "1" if trap == "!hang" else "60")
        host.fs.info(f"{root}/{trap}")
    for part in (str(library), f"stat({root}/{trap})", fate, "about to misbehave"):
        assert part in str(caught.value)
    assert host.fs.cat_file(f"{root}/good") == b"content"


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"!overrun", r"returned a count of \d+ for a buffer of \d+ bytes"),
        (b"!throw", "threw std::runtime_error: thrown on purpose"),
    ],
)
def test_broken_contracts_need_no_worker(library, root, tmp_path, isolate, content, message):
    host = tfhost.Host(library.parent, isolate=isolate)
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(PluginError, match=rf"libtrap\.so: read.* {message}"):
        host.fs.cat_file(f"{root}/bad")
    assert host.fs.cat_file(f"{root}/good") == b"content"


def test_a_count_of_minus_one_at_the_end_is_no_bytes(backend, root):
    assert backend.open_reader(f"{root}/good").read(len(b"content"), 10) == b""


def test_an_exception_from_a_plugin_with_its_own_cxx_runtime(tmp_path):
    flags = ["-static-libstdc++", "-static-libgcc", "-Wl,--exclude-libs,ALL"]
    trapped_fs(tmp_path / "libstatic.so", flags=flags)
    with pytest.raises(PluginError, match="threw std::runtime_error: thrown on purpose"):
        tfhost.Host(tmp_path, isolate=True).fs.info("trap:///!throw")


def test_a_write_in_flight_fails_and_a_reader_carries_on(backend, root):
    reader, writer = backend.open_reader(f"{root}/good"), backend.open_writer(f"{root}/new")
    writer.append(b"first half")
    with pytest.raises(PluginError):
        backend.stat(f"{root}/!abort")
    assert reader.read(3, 10) == b"tent"
    for finish in (lambda: writer.append(b"second half"), writer.close):
        with pytest.raises(PluginError, match=f"writing {root}/new failed .* SIGABRT"):
            finish()


def test_a_fault_spares_other_plugins(host, root, tmp_path):
    with host.fs.open(f"{tmp_path}/local", "wb") as file:
        file.write(b"safe")
        with pytest.raises(PluginError):
            host.fs.info(f"{root}/!abort")
    assert (tmp_path / "local").read_bytes() == b"safe"


def test_options_outlive_a_worker(tmp_path):
    options_fs(tmp_path / "liboptions.so")
    backend = tfhost.Host(tmp_path, isolate=True)._environment.plugins.schemes()["options"].open()
    backend.set_option("retries", 8)
    with pytest.raises(PluginError, match="SIGABRT"):
        backend.delete_file("options:///any")
    assert backend.get_options()["retries"] == 8


def test_a_worker_that_dies_while_idle(backend, root):
    worker = worker_id(backend)
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    with pytest.warns(TfhostWarning, match="SIGKILL .* while idle"):
        assert backend.stat(f"{root}/good").size == 7


def test_a_hung_call_does_not_block_other_threads(backend, root):
    worker = worker_id(backend)
    with ThreadPoolExecutor(1) as pool:
        hung = pool.submit(backend.stat, f"{root}/!hang")
        while "misbehave" not in backend._worker.process().exit_report(""):
            time.sleep(0.01)
        assert backend.stat(f"{root}/good").size == 7
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(PluginError, match="SIGKILL"):
            hung.result()


def test_an_interrupted_call_does_not_answer_the_next(backend, root):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        command = ["sh", "-c", f"sleep 0.1; kill -USR1 {os.getpid()}"]
        with pytest.raises(KeyboardInterrupt), subprocess.Popen(command):
            while True:
                with pytest.raises(NotFoundError):
                    backend.stat(f"{root}/!slow")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert backend.stat(f"{root}/good").size == 7


def test_a_writer_in_a_garbage_cycle_is_closed(backend, root, monkeypatch):
    gc.collect()  # What earlier tests left may have complaints of its own.
    ignored_errors = []
    monkeypatch.setattr("sys.unraisablehook", ignored_errors.append)
    before = descriptors(worker_id(backend))
    cycle = [backend.open_writer(f"{root}/new")]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert descriptors(worker_id(backend)) == before
    assert ignored_errors == []


def test_large_transfers(backend, root):
    data = os.urandom(1000).replace(b"!", b"?") * 40_000
    writer = backend.open_writer(f"{root}/large")
    writer.append(memoryview(data))
    writer.close()
    assert backend.open_reader(f"{root}/large").read(5, 1 << 40) == data[5:]


def test_relative_paths_follow_the_working_directory(host, root, tmp_path, monkeypatch):
    host.fs.exists("good")
    monkeypatch.chdir(tmp_path)
    assert host._environment.router.read_bytes("good") == b"content"


PROGRAM = """
import os, sys, tfhost
host = tfhost.Host(sys.argv[1], isolate=True)
root = sys.argv[2]
"""


def start(code, library, root):
    command = [sys.executable, "-c", PROGRAM + code, library.parent, root]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_hung_worker_ends_with_its_parent(library, root):
    with start("host._environment.router.stat(root + '/!hang')", library, root) as parent:
        assert "about to misbehave" in parent.stderr.readline()
        (worker,) = children(parent.pid)
        parent.kill()
    deadline = time.monotonic() + 30
    while is_running(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_running(worker)


def test_a_forked_child_gets_its_own_worker_and_open_files_are_completed(library, root, tmp_path):
    code = """
file = host._environment.router.open(root + "/unclosed", "wb")
if os.fork() == 0:
    print(host._environment.router.read_bytes(root + "/good").decode())
    sys.exit()
os.wait()
file.write(b"complete")
"""
    with start(code, library, root) as program:
        assert program.communicate() == ("content\n", "")
    assert program.returncode == 0
    assert (tmp_path / "unclosed").read_bytes() == b"complete"


SDK = """
#include <tfhost/status.h>
const char* sdk_scheme(void) { TF_DeleteStatus(TF_NewStatus()); return "sdk"; }
"""
OPEN_SDK = 'const char* (*get)(void) = dlsym(dlopen("libsdk.so", 2), "sdk_scheme")'


@pytest.mark.parametrize("how", ["linked", "opened"])
def test_a_plugin_that_finds_its_sdk_through_origin(tmp_path, how, recwarn):
    compile_plugin(tmp_path / "libsdk.so", SDK)
    if how == "linked":
        fault, flags = "ops->scheme = strdup(sdk_scheme())", [f"-L{tmp_path}", "-lsdk"]
    else:
        fault, flags = f"{OPEN_SDK}; ops->scheme = strdup(get())", ["-include", "dlfcn.h"]
    extra = "const char* sdk_scheme(void);"
    tiny_fs(tmp_path / "libtiny.so", fault, extra=extra, flags=[*flags, "-Wl,-rpath,$ORIGIN"])
    host = tfhost.Host(tmp_path)
    with pytest.raises(PermissionError, match="</f>"):
        host._environment.router.backend("sdk:///f").delete_file("sdk:///f")
    assert "libsdk" not in Path("/proc/self/maps").read_text()
    assert not recwarn.list


def test_a_dropped_host_ends_its_workers(library, root):
    gc.collect()
    before = children(), descriptors()
    assert tfhost.Host(library.parent, isolate=True).fs.cat_file(f"{root}/good") == b"content"
    gc.collect()
    assert (children(), descriptors()) == before


def test_100_restarts_leak_nothing(backend, root):
    def restart(times):
        for _ in range(times):
            with pytest.raises(PluginError, match="exit status 3"):
                backend.stat(f"{root}/!exit")
        return len(children()), descriptors()

    gc.collect()
    before, memory = restart(5), resident_bytes()
    assert restart(95) == before
    assert resident_bytes() - memory < 2 << 20


@pytest.mark.parametrize("isolate", [False, True])
def test_10000_handles_leak_nothing(library, root, isolate):
    backend = (
        tfhost.Host(library.parent, isolate=isolate)._environment.plugins.schemes()["trap"].open()
    )
    process = worker_id(backend) if isolate else os.getpid()

    def use(handles):
        for _ in range(handles // 2):
            backend.open_reader(f"{root}/good").read(0, 4)  # Dropped, not closed.
            backend.open_appender(f"{root}/good").close()
        return descriptors(process)

    gc.collect()
    before, memory = use(500), resident_bytes(process)
    assert use(9500) == before
    assert resident_bytes(process) - memory < 1 << 20
