"""Converts what callers feed into arrays of the type that the graph needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.arrays import as_array
from tfhost.graph.model import TensorInfo
from tfhost.graph.tensors import format_shape, shapes_are_compatible
from tfhost.ops.core.context import Value


def convert_feed(name: str, value: Any, info: TensorInfo) -> Value:
    if info.dtype and info.dtype.is_handle:
        return value
    try:
        array = as_array(value, info.dtype)
    except InvalidArgumentError as error:
        raise error.within(f"input {name!r}") from None
    if array.shape != info.shape and not shapes_are_compatible(array.shape, info.shape):
        raise InvalidArgumentError(
            f"input {name!r} needs shape {format_shape(info.shape)}, "
            f"and was given {format_shape(array.shape)}"
        )
    return array


class Feed:
    """Converts the values of one input. An array like the last one needs no second look."""

    def __init__(self, name: str, info: TensorInfo) -> None:
        self.name = name
        self.info = info
        is_plain = info.dtype and info.dtype.kind not in "O?"
        self._dtype = info.dtype.numpy if info.dtype and is_plain else None
        self._accepted: tuple[int, ...] | None = None

    def convert(self, value: Any) -> Value:
        if type(value) is np.ndarray and value.dtype is self._dtype:
            if value.shape != self._accepted:
                self._accepted = convert_feed(self.name, value, self.info).shape
            return value
        return convert_feed(self.name, value, self.info)
