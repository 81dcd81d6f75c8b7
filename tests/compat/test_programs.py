"""Published packages run unedited in a Python that has no TensorFlow."""

import os
import subprocess
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

from support import compile, needs
from tfhost import tfrecord


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """It has all of this Python's packages but TensorFlow, and the programs."""
    folder = tmp_path_factory.mktemp("no-tensorflow")
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("tensorflow", "keras", "onnxruntime")):
            (packages / entry.name).symlink_to(entry)
    variables = {"PYTHONPATH": str(needs.dependency("programs")), "HF_HUB_OFFLINE": "1"}

    def run(*arguments, status=0, **more):
        done = subprocess.run(
            [folder / "bin/python", *arguments],
            env=os.environ | variables | more,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr if status else done.stdout

    return run


def script(folder, text):
    (folder / "script.py").write_text(textwrap.dedent(text))
    return folder / "script.py"


def test_tfhost_does_not_shadow_tensorflow(python):
    code = "from tfhost import compat; compat.float32; import tensorflow"
    assert "No module named 'tensorflow'" in python("-c", code, status=1)


def test_a_script_runs_as_python_would_run_it(python, tmp_path):
    (tmp_path / "beside.py").write_text("from tensorflow.python.platform import gfile")
    text = """
        import sys, beside
        import tensorflow.compat.v1 as tf
        writer = tf.python_io.TFRecordWriter(sys.argv[1])
        writer.write(b"never closed")
        print(__name__, sys.argv[2:], beside.gfile.Exists(__file__), "numpy" in sys.modules)
        from tensorflow import signal
    """
    records = tmp_path / "records"
    shown = python("-m", "tfhost.compat", script(tmp_path, text), records, "--help", status=1)
    assert shown.startswith("__main__ ['--help'] True False\n")
    assert "tensorflow.signal is not offered" in shown
    assert b"never closed" in records.read_bytes()


def test_a_writer_that_is_left_open_outlives_a_forked_child(python, tmp_path):
    text = """
        import os, sys
        import tensorflow as tf
        writer = tf.io.TFRecordWriter(sys.argv[1], "GZIP")
        writer.write(b"before")
        if os.fork() == 0:
            sys.exit()
        os.wait()
        writer.write(b"after")
    """
    python("-m", "tfhost.compat", script(tmp_path, text), tmp_path / "records")
    assert list(tfrecord.read(tmp_path / "records")) == [b"before", b"after"]


def test_the_usual_first_lines_of_a_script_work(python, tmp_path):
    text = """
        import tensorflow as tf
        import tensorflow_text
        from tensorflow.python.client import device_lib
        from tensorflow.python.framework import errors
        tf.random.set_seed(0)
        try:
            tf.io.gfile.stat("absent")
        except errors.NotFoundError:
            print([device.device_type for device in device_lib.list_local_devices()])
        tensorflow_text.BertTokenizer("vocabulary.txt")
    """
    shown = python("-m", "tfhost.compat", script(tmp_path, text), status=1)
    assert shown.startswith("['CPU']\n") and "tensorflow_text.BertTokenizer is not offered" in shown


def test_basic_pitch_transcribes_a_tone(python, tmp_path):
    # Importing librosa makes Numba compile for half a minute. Its functions also run uncompiled.
    (tmp_path / "numba.py").write_text(
        "def jit(*args, **_): return args[0] if args and callable(args[0]) else jit\n"
        "njit = guvectorize = vectorize = stencil = jit\n"
        "prange = range\n"
    )
    text = """
        import sys
        import numpy as np, soundfile
        from basic_pitch.inference import predict
        soundfile.write(sys.argv[1], np.sin(2 * np.pi * 440 * np.arange(22050) / 22050) / 2, 22050)
        print({int(note[2]) for note in predict(sys.argv[1])[2]})
    """
    shown = python("-m", "tfhost.compat", script(tmp_path, text), tmp_path / "a4.wav")
    assert shown.endswith("{69}\n")


def test_guesslang_names_a_language(python, tmp_path):
    source = script(
        tmp_path,
        """
        package main

        import "fmt"

        func main() {
            for i := 0; i < 3; i++ {
                fmt.Println("hello", i)
            }
        }
        """,
    )
    assert python("-m", "tfhost.compat", "-m", "guesslang", source) == "Programming language: Go\n"


def test_flax_and_etils_use_a_plugins_scheme(python, tmp_path):
    # etils knows only a few schemes.
    compile.posix_fs(tmp_path / "libhf.so", scheme="hf")
    text = f"""
        import tfhost.compat
        tfhost.compat.install()
        import flax.io
        from etils import epath
        root = "hf://bucket{tmp_path}/data"
        flax.io.makedirs(root)
        with flax.io.GFile(root + "/a", "wb") as file:
            file.write(b"from flax")
        (epath.Path(root) / "b").write_text("from etils")
        print(epath.Path(root, "a").read_text(), flax.io.GFile(root + "/b", "r").read())
        print(sorted(flax.io.listdir(root)), [path.name for path in epath.Path(root).glob("b*")])
    """
    shown = python(script(tmp_path, text), TFHOST_PLUGIN_PATH=str(tmp_path))
    assert shown == "from flax from etils\n['a', 'b'] ['b']\n"
    assert (tmp_path / "data/b").read_text() == "from etils"
