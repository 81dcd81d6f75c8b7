"""Compiles plugins for tests, against the installed headers."""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import needs
from tfhost.abi import installed

_built = tempfile.TemporaryDirectory(prefix="tfhost-plugins-")

# What the CMake target tfhost::plugin adds, so that the result loads in TensorFlow too.
LINK_FOR_TENSORFLOW = (
    "-Wl,--no-as-needed",
    f"{installed.STUB_DIR}/libtensorflow_framework.so.2",
    f"{installed.STUB_DIR}/libtensorflow_cc.so.2",
)


def compile_plugin(output, *sources, flags=(), cxx=False):
    """Builds the shared library `output`, making its directory, and returns its path.

    A source is a `Path`, or a `str` of code (C, or C++ with `cxx`). Equal builds are done once.
    """
    output = Path(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    output.unlink(missing_ok=True)
    shutil.copyfile(_build(sources, tuple(map(str, flags)), cxx), output)
    output.chmod(0o755)
    return output


def posix_fs(output, scheme="demo", flags=()):
    """examples/posix_fs, serving `scheme`."""
    sources = sorted((needs.ROOT / "examples/posix_fs").glob("*.c"))
    options = (f'-DPOSIX_FS_SCHEME="{scheme}"', *LINK_FOR_TENSORFLOW, *flags)
    return compile_plugin(output, *sources, flags=options)


def strip_debug(output, flags=()):
    """examples/strip_debug."""
    source = needs.ROOT / "examples/strip_debug/strip_debug.c"
    return compile_plugin(output, source, flags=(*LINK_FOR_TENSORFLOW, *flags))


@functools.cache
def _build(sources, flags, cxx):
    stem = Path(_built.name, hashlib.sha256(repr((sources, flags, cxx)).encode()).hexdigest()[:16])
    files = []
    for index, source in enumerate(sources):
        if isinstance(source, str):
            code, source = source, stem.with_suffix(f".{index}.{'cc' if cxx else 'c'}")
            source.write_text(code)
        files.append(source)
    cxx = cxx or any(file.suffix == ".cc" for file in files)
    compiler = [needs.program("g++"), "-std=c++17"] if cxx else [needs.program("gcc")]
    library = stem.with_suffix(".so")
    command = [*compiler, "-shared", "-fPIC", f"-I{installed.INCLUDE_DIR}", *files, *flags]
    # A preloaded sanitizer is meant for the plugins, not for the compiler.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        [*command, "-o", library], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    return library
