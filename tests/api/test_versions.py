"""Python code, a CMake project and a plugin can each ask which tfhost they have."""

import subprocess
import tomllib

import pytest

import tfhost
from support import needs
from support.compile import compile_plugin
from tfhost.abi import installed

VERSION = tomllib.loads((needs.ROOT / "pyproject.toml").read_text())["project"]["version"]
MAJOR, MINOR = map(int, VERSION.split(".")[:2])


def test_python():
    assert tfhost.__version__ == VERSION


@pytest.mark.parametrize(
    ("wanted", "is_found"),
    [("", True), ("0.1", True), (f"{MAJOR}.{MINOR + 1}", False), (f"{MAJOR + 1}.0", False)],
)
def test_find_package(tmp_path, wanted, is_found):
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.20)
        project(mine LANGUAGES NONE)
        find_package(tfhost {wanted} REQUIRED)
        if(TARGET tfhost::plugin)
          message(STATUS "found ${{tfhost_VERSION}}")
        endif()"""
    )
    command = [needs.program("cmake"), "-S", ".", "-B", "b", f"-Dtfhost_DIR={installed.CMAKE_DIR}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode == 0) == is_found, done.stderr
    if is_found:
        assert f"found {MAJOR}.{MINOR}." in done.stdout
    else:
        assert f"version: {MAJOR}.{MINOR}." in done.stderr


def test_a_plugin_asks_the_runtime(tmp_path):
    source = f"""
        #include <stdio.h>
        #include <tfhost/extensions.h>
        #include <tfhost/kernels.h>
        #pragma weak TFHost_ExtensionsVersion

        void TF_InitKernel(void) {{
          int version = TFHost_ExtensionsVersion ? TFHost_ExtensionsVersion() : 0;
          FILE* file = fopen("{tmp_path}/versions", "w");
          fprintf(file, "%d %d", TFHOST_EXTENSIONS_VERSION, version);
          fclose(file);
        }}"""
    with pytest.warns(tfhost.errors.TfhostWarning, match="registered nothing"):
        tfhost.Host().load_plugin(compile_plugin(tmp_path / "libasks.so", source))
    header, runtime = map(int, (tmp_path / "versions").read_text().split())
    assert runtime == header >= 1
