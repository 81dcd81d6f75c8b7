"""What particular vendors' plugins expect of the process, in place of their Python packages."""

from __future__ import annotations

import os
import re

_ENVIRONMENT = {
    # Without it AMD's pass returns every graph unchanged.
    "libamdcpu_plugin.so": {"TF_ENABLE_ZENDNN_OPTS": "1"},
}


def prepare_process(path: str) -> None:
    for name, value in _ENVIRONMENT.get(os.path.basename(path), {}).items():
        os.environ.setdefault(name, value)


def tensorflow_version(path: str) -> str | None:
    """The TensorFlow that a plugin was built for, where its wheel's version tells."""
    if os.path.basename(path) != "libamdcpu_plugin.so":
        return None
    for name in os.listdir(os.path.dirname(os.path.dirname(path))):
        if found := re.match(r"zentf-(\d+\.\d+)\.", name):
            return found[1]
    return None
