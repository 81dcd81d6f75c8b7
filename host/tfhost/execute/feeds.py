"""Converts what callers feed into arrays of the type that the graph needs."""

from __future__ import annotations

from typing import Any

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
