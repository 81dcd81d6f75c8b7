"""The part of TensorFlow's Python API that programs use to load models, run them and read files.

    from tfhost import compat as tf

`install()`, or `python -m tfhost.compat SCRIPT`, makes `import tensorflow` give it too.
"""

from __future__ import annotations

from typing import Any

from tfhost.compat.importing import ROOT as _ROOT
from tfhost.compat.importing import install

__all__ = ["install"]


def __getattr__(name: str) -> Any:
    if name.startswith("_") and name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_ROOT, name)


def __dir__() -> list[str]:
    return [*__all__, *dir(_ROOT)]
