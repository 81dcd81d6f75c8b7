"""Recognises the files that people mistake for a TensorFlow graph, and says what they are."""

from __future__ import annotations

import re

from tfhost.errors import InvalidArgumentError

_EXPORT = "load it in Keras and call model.export(directory) to get a SavedModel"
_USE_ORIGINAL = "tfhost needs the SavedModel or GraphDef that it was converted from"

_FORMATS = [
    (rb"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull`"),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", f"a Keras archive (.keras); {_EXPORT}"),
    (rb"PK\x03\x04.{26}[^/]*/data\.pkl", "a PyTorch file, which tfhost does not run"),
    (rb"PK\x03\x04.{26}[\w/:]*\.npy", "a NumPy archive (.npz), not a model"),
    (rb"PK\x03\x04", f"a zip archive; unpack it or, if it is a .keras file, {_EXPORT}"),
    (rb"\x89HDF\r\n", f"an HDF5 file (Keras .h5); {_EXPORT}"),
    (rb".{4}TFL3", f"a TensorFlow Lite model (.tflite); {_USE_ORIGINAL}"),
    (rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", f"an ONNX model; {_USE_ORIGINAL}"),
    (rb"\x1f\x8b\x08", "a gzip archive; unpack it first"),
    (rb".{257}ustar", "a tar archive; unpack it first"),
    (rb"\x93NUMPY", "a NumPy array (.npy), not a model"),
    (rb"(?i)\s*<(!doctype|html|\?xml)", "a web page or XML, as a failed download leaves"),
    (rb'\s*\{\s*"', "JSON, such as a TensorFlow.js or Keras description, not a TensorFlow graph"),
]


def refuse_foreign_format(head: bytes) -> None:
    """Raises if a file that starts with these bytes is of a known other kind."""
    for pattern, description in _FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise InvalidArgumentError(f"this is {description}")
