"""Debuggers see through the private copy to a plugin's source lines."""

import os
import re
import subprocess
import sys

import pytest

from support import needs
from support.compile import compile_plugin
from support.faulty import SOURCES

OVERFLOW = """#include <stdlib.h>
#include <tfhost/filesystem.h>
void overflow(const TF_Filesystem* filesystem, const char* path, TF_Status* status) {
  volatile char* block = malloc(4);
  block[4] = 1;
  abort();
}
"""
HOOK = ["-DEXTRA=void overflow();", "-DFAULT=fs->delete_file = overflow", "-g"]


def crashing_program(folder, *flags, isolate=False):
    (folder / "overflow.c").write_text(OVERFLOW)
    sources = SOURCES / "tiny_fs.c", folder / "overflow.c"
    compile_plugin(folder / "libtiny.so", *sources, flags=[*HOOK, *flags])
    host = f"tfhost.Host({str(folder)!r}, isolate={isolate})"
    code = f"import tfhost; {host}._environment.router.backend('tiny://').delete_file('tiny:///f')"
    return [sys.executable, "-c", code]


def test_gdb(tmp_path):
    options = ["-batch", "-nx", "-iex", "set debuginfod enabled off", "-ex", "run", "-ex", "bt 8"]
    command = [needs.program("gdb"), *options, "--args", *crashing_program(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert re.search(r"in overflow \(.*\) at \S*overflow\.c:6", done.stdout), done.stderr


@pytest.mark.parametrize("isolate", [False, True])
def test_address_sanitizer(tmp_path, isolate):
    runtime = subprocess.check_output(
        [needs.program("gcc"), "-print-file-name=libasan.so"], text=True
    )
    environment = {"LD_PRELOAD": runtime.strip(), "ASAN_OPTIONS": "detect_leaks=0"}
    command = crashing_program(tmp_path, "-fsanitize=address", isolate=isolate)
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert re.search(r"heap-buffer-overflow \S*overflow\.c:5 in overflow", done.stderr), done.stderr
