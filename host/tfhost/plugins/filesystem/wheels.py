"""Finds the plugins in installed TensorFlow I/O wheels, whose own packages need TensorFlow."""

from __future__ import annotations

import os
import sys

_SCHEMES_OF_LIBRARY = {
    "tensorflow_io/python/ops/libtensorflow_io_plugins.so": "s3 az http https hdfs viewfs har oss",
    "tensorflow_io_gcs_filesystem/core/python/ops/libtensorflow_io_gcs_filesystem.so": "gs",
}


def installed_plugins() -> dict[str, str]:
    """The library for each scheme. The working directory is not searched, even if Python does."""
    found: dict[str, str] = {}
    for folder in filter(os.path.isabs, sys.path):
        for library, schemes in _SCHEMES_OF_LIBRARY.items():
            if os.path.isfile(path := os.path.join(folder, library)) and not os.path.samefile(
                folder, "."
            ):
                found = dict.fromkeys(schemes.split(), path) | found
    return found
