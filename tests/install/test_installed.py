"""tfhost as a user gets it: from wheels, outside the checkout, with no TensorFlow."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support import compile, needs
from support.cases import FROZEN_MODELS, load_case

NOBODY = 65534
_, INSTALL, RUN = re.findall(
    r"```sh\n(.*?)```", (needs.ROOT / "docs/deployment.md").read_text(), re.S
)


def shell(script, env, **options):
    done = subprocess.run(
        ["/bin/sh", "-ec", script], env=env, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done


def python_for_everyone():
    """This Python if other users may run it, and otherwise the system's of the same version."""
    for python in (Path(sys.executable), Path(f"/usr/bin/python3.{sys.version_info.minor}")):
        real = python.resolve()
        if real.exists() and all(folder.stat().st_mode & 0o001 for folder in real.parents):
            return real
    return needs.missing("needs a Python that every user may run")


@pytest.fixture(scope="module")
def prefix():
    wheels = os.environ.get("TFHOST_TEST_WHEELS")
    if not wheels:
        needs.missing("needs TFHOST_TEST_WHEELS, a folder made as in docs/deployment.md")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "python3").symlink_to(python_for_everyone())
        path = os.pathsep.join([name, os.path.dirname(sys.executable), os.environ["PATH"]])
        shell(INSTALL, {**os.environ, "PATH": path, "WHEELS": wheels, "PREFIX": f"{name}/tfhost"})
        yield folder / "tfhost"


def test_it_is_small_and_has_no_tensorflow(prefix):
    files = [path for path in prefix.rglob("*") if not path.is_symlink()]
    assert sum(path.stat().st_blocks * 512 for path in files) <= 150e6
    assert not list(prefix.glob("lib/*/site-packages/tensorflow*"))


@pytest.mark.parametrize("name", FROZEN_MODELS)
def test_a_model_through_dropped_in_plugins(prefix, tmp_path, name):
    case = load_case(name)
    (tmp_path / "plugins").mkdir()
    compile.posix_fs(tmp_path / "plugins/libdemo.so", "demo")
    compile.strip_debug(tmp_path / "plugins/libstrip.so")

    def tfhost(*args):
        command = [prefix / "bin/tfhost", "--plugin-dir", "plugins", *args, *case.flags]
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)

    original, optimized = f"demo://{case.model}", f"demo://{tmp_path}/small.pb"
    assert "strip" in tfhost("optimize", original, "-o", optimized).stdout
    for number, model in enumerate((original, optimized)):
        tfhost("run", model, "--inputs", f"demo://{case.folder}/inputs.npz", "-o", f"{number}.npz")
        case.check(dict(np.load(tmp_path / f"{number}.npz")))


def test_it_runs_as_in_a_slim_container(prefix):
    data = shutil.copytree(needs.ROOT / "examples/digits", prefix.parent / "digits")
    data.chmod(0o755)
    env = {"PREFIX": prefix, "MODEL": data / "model.pb", "INPUTS": data / "samples.json"}
    env |= {"PATH": "/nonexistent", "HOME": "/nonexistent"}
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    done = shell(RUN, env, cwd="/", **user)
    assert "[0, 3, 4, 7]" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize("which", ["this", "newest"])
def test_one_wheel_needs_no_compiler_on_any_python(prefix, tmp_path, which):
    python = sys.executable if which == "this" else needs.dependency("newest-python/bin/python")
    (wheel,) = Path(os.environ["TFHOST_TEST_WHEELS"]).glob("tfhost-*-cp311-abi3-manylinux*.whl")
    job = Path(__file__).with_name("main_job.py")
    subprocess.run([sys.executable, job, "--build", tmp_path / "plugins"], check=True)
    script = f"""
        '{python}' -m venv --without-pip venv
        '{sys.executable}' -m pip --python venv install --no-compile --only-binary :all: '{wheel}'
        venv/bin/python '{job}' plugins
    """
    done = shell(script, {**os.environ, "PATH": "/nonexistent"}, cwd=tmp_path)
    assert "The main job works" in done.stdout


def test_the_demo():
    needs.program("cmake")
    done = subprocess.run([needs.ROOT / "scripts/demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"^strip_debug ", done.stdout, re.M)
    assert "[0, 3, 4, 7]" in done.stdout
