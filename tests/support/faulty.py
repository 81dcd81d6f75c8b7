"""Plugins that are wrong on purpose. Their sources, in sources/, say how to break them."""

import functools
import subprocess
import tempfile
from pathlib import Path

from support import needs
from support.compile import LINK_FOR_TENSORFLOW, compile_plugin
from tfhost.abi import installed

SOURCES = Path(__file__).parent / "sources"
_objects = tempfile.TemporaryDirectory(prefix="tfhost-objects-")


def _defines(**values):
    return [f"-D{name}={value}" for name, value in values.items() if value]


def tiny_fs(output, fault="", *, extra="", scheme="tiny", flags=(), cxx=False):
    defines = _defines(FAULT=fault, EXTRA=extra, SCHEME=f'"{scheme}"')
    return compile_plugin(output, SOURCES / "tiny_fs.c", flags=(*defines, *flags), cxx=cxx)


def trapped_fs(output, fault="", flags=()):
    """Serves trap://."""
    options = (*_defines(FAULT=fault), _posix_fs_object(), *LINK_FOR_TENSORFLOW, *flags)
    return compile_plugin(output, SOURCES / "trapped_fs.cc", flags=options)


def options_fs(output, header="tfhost/filesystem.h", flags=()):
    """Serves options://."""
    return compile_plugin(output, SOURCES / "options_fs.cc", flags=(f"-DHEADER=<{header}>", *flags))


def faulty_pass(output, fault="", *, edit=""):
    return compile_plugin(output, SOURCES / "faulty_pass.c", flags=_defines(FAULT=fault, EDIT=edit))


def faulty_kernel(output, fault):
    return compile_plugin(output, SOURCES / "faulty_kernel.c", flags=_defines(FAULT=fault))


@functools.cache
def _posix_fs_object():
    output = Path(_objects.name, "posix_fs.o")
    sources = sorted((needs.ROOT / "examples/posix_fs").glob("*.c"))
    defines = _defines(TF_InitPlugin="init_posix_fs", POSIX_FS_SCHEME='"trap"')
    options = ["-r", "-fPIC", f"-I{installed.INCLUDE_DIR}", *defines, "-o", output]
    subprocess.run([needs.program("gcc"), *options, *sources], check=True)
    return output
