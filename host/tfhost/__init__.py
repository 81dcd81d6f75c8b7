"""Run TensorFlow's C plugins and TensorFlow's graphs without TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfhost import errors, gfile
    from tfhost.host import Host, default_host
    from tfhost.ops.registry import register_op

# Loaded on first use, so that file I/O never pays for NumPy or protobuf.
_MODULES = ("errors", "gfile")
_HOMES = {
    "Host": "host",
    "default_host": "host",
    "register_op": "ops.registry",
}

__all__ = ["Host", "default_host", "errors", "gfile", "register_op"]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
