"""What every filesystem plugin is guarded against: the exit, and a fork."""

import os
import subprocess
import sys
import textwrap

import pytest

from support.faulty import trapped_fs
from tfhost.plugins.filesystem.gate import gate_of

# Each wraps the slots of examples/posix_fs. `posix` and its kin are the originals.
LOGGING = """
    ops->filesystem_ops->cleanup = [](auto) { puts("filesystem"); };
    ops->random_access_file_ops->cleanup = [](auto f) { puts("reader"); posix_reader.cleanup(f); };
    ops->writable_file_ops->cleanup = [](auto f) { puts("writer"); posix_writer.cleanup(f); }
"""
LOCKING = """
    static std::mutex mutex;
    ops->filesystem_ops->stat = [](auto... all) { std::lock_guard lock(mutex); Stat(all...); }
"""
# Every stat is done by one thread, which the library's destructor then waits for.
THREADED = """
    static int to[2], from[2];
    static std::function<void()> job;
    if (pipe(to) || pipe(from)) abort();
    static struct Pool {
      std::thread thread{[] {
        for (char c; read(to[0], &c, 1) && c; write(from[1], &c, 1)) job();
      }};
      pid_t owner = getpid();
      ~Pool() { while (getpid() != owner) pause(); write(to[1], "", 1); thread.join(); }
    } pool;
    ops->filesystem_ops->stat = [](auto... all) {
      job = [&] { Stat(all...); };
      char c = 1;
      if (getpid() == pool.owner) write(to[1], &c, 1);
      read(from[0], &c, 1);
    }
"""


@pytest.fixture
def run(tmp_path):
    def run(fault, code):
        headers = ["-includefunctional", "-includemutex", "-includethread", "-w"]
        trapped_fs(tmp_path / "plugins/libtrap.so", " ".join(fault.split()), headers)
        (tmp_path / "f").write_text("data")
        prelude = f"import os, sys\nfrom tfhost import errors, gfile\nroot = 'trap://{tmp_path}'\n"
        done = subprocess.run(
            [
                sys.executable,
                "-W",
                "ignore::DeprecationWarning",
                "-c",
                prelude + textwrap.dedent(code),
            ],
            env=os.environ | {"TFHOST_PLUGIN_PATH": str(tmp_path / "plugins")},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return run


def test_files_close_before_their_filesystem_and_after_the_users_exit_handlers(run, tmp_path):
    script = """
        import atexit
        atexit.register(lambda: gfile.GFile(f"{root}/late", "w").write("late"))
        reader, writer = gfile.GFile(f"{root}/f"), gfile.GFile(f"{root}/open", "w")
        reader.read(1)
        writer.write("open")
    """
    *files, last = run(LOGGING, script)
    assert (sorted(files), last) == (["reader", "writer", "writer"], "filesystem")
    assert [(tmp_path / name).read_text() for name in ("open", "late")] == ["open", "late"]


def test_a_child_leaves_its_parents_writer_alone(run, tmp_path):
    script = """
        writer = gfile.GFile(f"{root}/log", "w")
        writer.write("once")
        if os.fork() == 0:
            try:
                writer.flush()
            except errors.FailedPreconditionError as error:
                print("fork" in str(error))
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert run("", script) == ["True"]
    assert (tmp_path / "log").read_text() == "once"


def test_a_child_uses_a_plugin_whose_thread_stayed_behind(run):
    script = """
        assert gfile.stat(f"{root}/f").length == 4
        if os.fork() == 0:
            print(gfile.stat(f"{root}/f").length, gfile.GFile(f"{root}/f").read())
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert run(THREADED, script) == ["4", "data"]


def test_a_child_uses_a_plugin_whose_lock_was_held(run):
    script = """
        import threading, time
        from tfhost.plugins.filesystem.gate import gate_of, is_stranded
        library = os.environ["TFHOST_PLUGIN_PATH"] + "/libtrap.so"
        def in_a_child():
            if os.fork() == 0:
                print(f"\\n{gfile.stat(root + '/f').length}:{is_stranded(library)}", flush=True)
                os._exit(0)
            assert os.wait()[1] == 0
        gfile.stat(f"{root}/f")
        in_a_child()
        threading.Thread(target=gfile.stat, args=[f"{root}/!hang"], daemon=True).start()
        while "stat" not in gate_of(library)._calls:
            time.sleep(0.01)
        in_a_child()
    """
    assert [word for word in run(LOCKING, script) if ":" in word] == ["4:False", "4:True"]


def test_local_files_need_no_care_after_a_fork(host):
    host._environment.router.mount("")
    assert gate_of(host._environment.plugins.schemes()["file"].library).fork_hazard is None
