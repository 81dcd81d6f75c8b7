"""The guide's commands, and the build as plain CMake."""

import importlib.util
import os
import re
import subprocess
import sysconfig

import pytest

from support import needs
from tfhost.conformance.runner import Checker

GUIDE = (needs.ROOT / "docs/writing-plugins.md").read_text()
WITHOUT_TENSORFLOW, IN_TENSORFLOW = GUIDE.split("## Loading in TensorFlow")


def shell(script, folder):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "CFLAGS": "-Werror"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commands(text):
    return "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))


@pytest.fixture(scope="module")
def followed_guide(tmp_path_factory):
    needs.program("cmake")
    folder = tmp_path_factory.mktemp("guide")
    return folder, shell(commands(WITHOUT_TENSORFLOW), folder)


def test_the_guide_builds_templates_that_pass_every_rule(followed_guide):
    folder, output = followed_guide
    assert "\nhello\n" in output
    assert re.search(r"^pass +graph-same-results", output, re.MULTILINE)
    assert re.search(r"^pass +kernel-shapes", output, re.MULTILINE)
    assert re.findall(r"^(?:fail|unsupported) +([\w-]+)", output, re.MULTILINE) == [
        "kernel-same-results"
    ]
    assert "posix_fs" not in "".join(file.read_text() for file in folder.glob("demo/*.[ch]"))


def test_the_guide_ends_in_tensorflow(followed_guide):
    if not importlib.util.find_spec("tensorflow"):
        needs.missing("needs TensorFlow")
    assert shell(commands(IN_TENSORFLOW), followed_guide[0]).split() == ["hello", "0.0", "18.0"]


def test_plain_cmake_with_another_scheme_and_the_older_layout(tmp_path):
    needs.program("cmake")
    options = "-DPOSIX_FS_SCHEME=other -DTFHOST_TENSORFLOW_LAYOUT=2.21 -DTFHOST_WERROR=ON"
    shell(f"cmake -S '{needs.ROOT}' -B . {options}; cmake --build . --target posix_fs", tmp_path)
    checker = Checker(str(tmp_path / "examples/posix_fs/libposix_fs.so"))
    assert checker.library.provides == {"filesystem": ["other"]}
    assert checker.layout().startswith("TensorFlow 2.21")
