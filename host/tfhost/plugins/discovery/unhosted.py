"""Recognises the kinds of TensorFlow extension that tfhost does not host."""

from __future__ import annotations

import re

from tfhost.abi.elf import SharedLibrary

NOT_HOSTED = "tfhost does not host"

_ENTRY_POINTS = {
    "SE_InitPlugin": "device plugin",
    "TFNPD_InitPlugin": "device plugin",
    "TF_InitProfiler": "profiler plugin",
}
# What REGISTER_OP and REGISTER_KERNEL_BUILDER import, in any TensorFlow 2.
_CXX_REGISTRATION = re.compile(r"_ZN10tensorflow.*(OpDefBuilder|OpKernelRegistrar)")


def unhosted_parts(library: SharedLibrary) -> str:
    """Says which of its entry points are never called, if any."""
    found = {name: kind for name, kind in _ENTRY_POINTS.items() if library.exports(name)}
    if not found:
        return ""
    kinds = " and a ".join(dict.fromkeys(found.values()))
    return f"it is a {kinds} ({', '.join(found)}), and {NOT_HOSTED} that part"


def cxx_op_library(library: SharedLibrary) -> str:
    """Says so if it registers ops through TensorFlow's C++ API."""
    if not any(_CXX_REGISTRATION.match(symbol.text) for symbol in library.imports):
        return ""
    return (
        f"it is a C++ op library, for tf.load_op_library, and {NOT_HOSTED} that part: only "
        "TensorFlow has the C++ classes that it uses; register the ops in TF_InitKernel, "
        "or give them Python kernels with tfhost.register_op"
    )
