"""What particular vendors' plugins expect of the process, in place of their Python packages."""

from __future__ import annotations

import os
import re

INTEL = "libitex_cpu.so"
AMD = "libamdcpu_plugin.so"

_ENVIRONMENT = {
    INTEL: {"ITEX_CPP_MIN_LOG_LEVEL": "1"},
    AMD: {
        "TF_ENABLE_ZENDNN_OPTS": "1",  # Without it the pass returns every graph unchanged.
        # With its cache, layers of one shape get each other's weights once memory is reused.
        "ZENDNNL_CONV_WEIGHT_CACHE": "0",
        "ZENDNNL_MATMUL_WEIGHT_CACHE": "0",
    },
}


def vendor_of(path: str) -> str | None:
    """`INTEL`, `AMD` or None."""
    name = os.path.basename(os.path.realpath(path))
    return name if name in _ENVIRONMENT else None


def prepare_process(path: str) -> None:
    for name, value in _ENVIRONMENT.get(vendor_of(path) or "", {}).items():
        os.environ.setdefault(name, value)


def tensorflow_version(path: str) -> str | None:
    """The TensorFlow that a plugin was built for, where its wheel's version tells."""
    if vendor_of(path) != AMD:
        return None
    for name in os.listdir(os.path.dirname(os.path.dirname(path))):
        if found := re.match(r"zentf-(\d+\.\d+)\.", name):
            return found[1]
    return None
