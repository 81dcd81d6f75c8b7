"""The guide's commands, and the build as plain CMake."""

import importlib.util
import json
import os
import re
import subprocess
import sysconfig
import venv

import pytest

from support import needs
from support.compile import LINK_FOR_TENSORFLOW, compile_plugin
from tfhost.abi import installed
from tfhost.abi.elf import SharedLibrary
from tfhost.conformance.runner import Checker

GUIDE = (needs.ROOT / "docs/writing-plugins.md").read_text()
WITHOUT_TENSORFLOW, IN_TENSORFLOW = GUIDE.split("## Loading in TensorFlow")


def shell(script, folder):
    path = os.pathsep.join(
        [f"{folder}/.venv/bin", sysconfig.get_path("scripts"), os.environ["PATH"]]
    )
    environment = os.environ | {"PATH": path, "CFLAGS": "-Werror", "CXXFLAGS": "-Werror"}
    # Oddly, 0 is what turns isolation off. The build's requirements are installed here already.
    environment |= {"PIP_NO_BUILD_ISOLATION": "0", "PIP_NO_INDEX": "1"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def commands(text):
    return "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))


def make_environment(folder):
    """One that has this one's packages, so that other tests never see what the guide installs."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    ours = sysconfig.get_path("purelib")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
    (folder / "bin/tfhost").write_text('#!/bin/sh\nexec python -m tfhost "$@"\n')
    (folder / "bin/tfhost").chmod(0o755)


@pytest.fixture(scope="module")
def followed_guide(tmp_path_factory):
    needs.program("cmake")
    folder = tmp_path_factory.mktemp("guide")
    make_environment(folder / ".venv")
    return folder, shell(commands(WITHOUT_TENSORFLOW), folder)


def test_the_guide_builds_templates_that_pass_every_rule(followed_guide):
    folder, output = followed_guide
    assert "\nhello\nbucket\n" in output
    assert re.search(r"Successfully installed demo-0.1.0\n(.*\n)*hello\n", output)
    assert ", but " not in output
    assert re.search(r"^pass +graph-same-results", output, re.MULTILINE)
    assert re.search(r"^pass +kernel-shapes", output, re.MULTILINE)
    assert re.findall(r"^(?:fail|unsupported) +([\w-]+)", output, re.MULTILINE) == [
        "kernel-same-results",
        "kernel-same-results",
    ]
    assert "posix_fs" not in "".join(file.read_text() for file in folder.glob("demo/*.[ch]"))


def test_the_guide_ends_in_tensorflow(followed_guide):
    if not importlib.util.find_spec("tensorflow"):
        needs.missing("needs TensorFlow")
    assert shell(commands(IN_TENSORFLOW), followed_guide[0]).split() == ["hello", "0.0", "18.0"]


LOOP = """
import json, tensorflow as tf
from tensorflow.python.eager.context import collect_graphs

@tf.function(input_signature=[tf.TensorSpec([None], tf.float32)], autograph=False)
def settle(x):
    return tf.while_loop(lambda i, x: i < 5, lambda i, x: (i + 1, tf.tanh(x * 1.5)), (0, x))[1]

tf.saved_model.save(tf.Module(), "loop", signatures=settle)
with collect_graphs() as graphs:
    y = tf.saved_model.load("loop").signatures["serving_default"](tf.constant([0.1, -2.0]))
ops = {node.op for graph in graphs for node in graph.node}
print(json.dumps([y["output_0"].numpy().tolist(), sorted(ops & {"Fuser", "Tanh"})]))
"""


def test_the_installed_fusion_runs_in_a_loop_here_and_in_tensorflow(followed_guide):
    if not importlib.util.find_spec("tensorflow"):
        needs.missing("needs TensorFlow")
    folder, _ = followed_guide
    shell("python -m pip install ./fuser", folder)
    try:
        result, ops = json.loads(shell(f"python - <<'END'{LOOP}END", folder))
        run = "tfhost --trace run loop --feed x=[0.1,-2] --passes plugins -o out.json 2>&1"
        trace = shell(run, folder)
    finally:
        shell("python -m pip uninstall -y fuser", folder)  # TensorFlow takes only one pass.
    assert ops == ["Fuser"]
    assert len(re.findall(r"libfuser.so compute\(.*Fuser", trace)) >= 5
    assert json.loads((folder / "out.json").read_text())["output_0"] == pytest.approx(result)
    assert result == pytest.approx([0.5823003, -0.8610993])


def test_own_protobuf_is_linked_ahead_of_tensorflows(tmp_path):
    needs.program("cmake")
    stand_in = "int parse(void) { return 0; }"
    protobuf = compile_plugin(
        tmp_path / "libprotobuf.so", stand_in, flags=["-Wl,-soname,libprotobuf.so"]
    )
    source = (needs.ROOT / "examples/scaled_square/scaled_square.c").read_text()
    source += "int parse(void); int use(void) { return parse(); }"
    (tmp_path / "mine.c").write_text(source)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(mine C)
        find_package(tfhost 0.1 REQUIRED HINTS {installed.CMAKE_DIR})
        add_library(mine MODULE mine.c)
        target_link_libraries(mine PRIVATE tfhost::plugin {protobuf})
    """)
    shell("cmake -B build; cmake --build build", tmp_path)
    by_target = str(tmp_path / "build/libmine.so")
    assert SharedLibrary.at(by_target).needed[0].text == "libprotobuf.so"
    flags = [*LINK_FOR_TENSORFLOW, protobuf, f"-Wl,-rpath,{tmp_path}"]
    by_hand = str(compile_plugin(tmp_path / "libwrong.so", source, flags=flags))
    statuses = [next(Checker(path).run(["own-protobuf"])).status for path in (by_target, by_hand)]
    assert statuses == ["pass", "fail"]


def test_plain_cmake_with_another_scheme_and_the_older_layout(tmp_path):
    needs.program("cmake")
    options = "-DPOSIX_FS_SCHEME=other -DTFHOST_TENSORFLOW_LAYOUT=2.21 -DTFHOST_WERROR=ON"
    shell(f"cmake -S '{needs.ROOT}' -B . {options}; cmake --build . --target posix_fs", tmp_path)
    checker = Checker(str(tmp_path / "examples/posix_fs/libposix_fs.so"))
    assert checker.library.provides == {"filesystem": ["other"]}
    assert checker.layout().startswith("TensorFlow 2.21")
