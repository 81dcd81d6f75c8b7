"""TensorFlow 2.21 and 2.22 on tfhost's filesystems. Each runs in a process of its own."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from support import needs, servers
from support.compile import posix_fs
from tfhost.abi import installed

STEPS = """imported_by_the_program files mapped_file parallel_records checkpoint saved_model
appended_summaries"""


@pytest.fixture(scope="module")
def s3():
    with servers.s3() as store:
        yield store


def run(version, arguments, environment, tmp_path, status=0):
    python = sys.executable
    if version == "2.21":
        python = needs.dependency("tensorflow-2.21/bin/python")
        # tfhost and its dependencies go behind that environment's own packages.
        packages = sysconfig.get_path("platlib")
        (tmp_path / "sitecustomize.py").write_text(f"import site; site.addsitedir({packages!r})")
        path = filter(None, [str(tmp_path), environment.get("PYTHONPATH")])
        environment = environment | {"PYTHONPATH": os.pathsep.join(path)}
    elif not importlib.util.find_spec("tensorflow"):
        needs.missing("needs TensorFlow")
    done = subprocess.run(
        [python, *arguments], env=environment, capture_output=True, text=True, timeout=280
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    ("version", "server"), [("2.22", "plugin"), ("2.21", "plugin"), ("2.22", "fsspec")]
)
def test_an_unmodified_program_on_s3(s3, tmp_path, version, server):
    if server == "fsspec":
        needs.module("s3fs")
    top = f"{version}-{server}"
    command = ["-m", "tfhost.tensorflow", Path(__file__).with_name("program.py"), s3.uri(top)]
    done = run(version, command, s3.plugin_environment | {"TFHOST_FS": f"s3={server}"}, tmp_path)
    assert done.stdout.split() == [version, *STEPS.split()]
    assert "Traceback" not in done.stderr
    assert s3.get(f"{top}/unclosed") == s3.get(f"{top}/from-exit-handler") == b"saved"
    (events,) = s3.keys(f"{top}/logs/events")
    assert b"never-flushed" in s3.get(events)


def test_register(tmp_path):
    posix_fs(tmp_path / "plugins/libdemo.so")
    (tmp_path / "f").write_text("on disk")
    script = f"""
        import atexit
        def after_shutdown():
            with pytest.raises(tf.errors.CancelledError, match="exiting"):
                tf.io.gfile.stat("demo://{tmp_path}/f")
            print("refused")
        atexit.register(after_shutdown)

        import pytest, tfhost
        from fsspec.implementations.memory import MemoryFileSystem
        from tfhost.tensorflow import register
        import tensorflow as tf

        host = tfhost.Host("{tmp_path}/plugins")
        with pytest.warns(tfhost.errors.TfhostWarning, match="skipped ram://"):
            assert register(["demo", "ram"], host=host) == ["demo"]
        assert tf.io.read_file("demo://{tmp_path}/f").numpy() == b"on disk"

        class Troubled(MemoryFileSystem):
            def info(self, path, **options):
                if "interrupt" in path:
                    raise KeyboardInterrupt
                if "denied" in path:
                    raise PermissionError("not yours")
                return super().info(path, **options)

        host.register_filesystem("mine", Troubled())
        assert register(["mine", "demo"], host=host) == ["mine", "demo"]
        tf.io.write_file("mine://a/b", "in memory")
        assert host.fs.cat_file("mine://a/b") == b"in memory"
        with pytest.raises(tf.errors.PermissionDeniedError, match="not yours"):
            tf.io.gfile.stat("mine://denied")
        with pytest.raises((KeyboardInterrupt, RuntimeError)) as raised:
            tf.io.gfile.isdir("mine://interrupt")  # It would hide any OpError.
        assert "KeyboardInterrupt" in repr(raised.value)
        with pytest.raises(tfhost.errors.UnimplementedError, match="no filesystem serves"):
            register("nothing")
        assert "nothing" not in tf.io.gfile.get_registered_schemes()
    """
    done = run("2.22", ["-c", textwrap.dedent(script)], dict(os.environ), tmp_path)
    assert done.stdout == "refused\n", done.stderr


def test_the_command_passes_on_arguments_and_the_exit_status(tmp_path):
    (tmp_path / "script.py").write_text("import sys; print(sys.argv[1:]); sys.exit(3)")
    command = ["-m", "tfhost.tensorflow", tmp_path / "script.py", "--scheme", "-m"]
    assert run("2.22", command, dict(os.environ), tmp_path, 3).stdout == "['--scheme', '-m']\n"
    done = run("2.22", ["-m", "tfhost.tensorflow", "missing.py"], dict(os.environ), tmp_path, 2)
    assert "cannot open missing.py" in done.stderr


def test_hosts_do_not_find_the_bridge(host):
    assert Path(installed.PREFIX, "lib/bridge/libtf_bridge.so").exists()
    assert not [each for each in host._environment.plugins.libraries() if "bridge" in each.path]
