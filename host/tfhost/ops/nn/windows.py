"""The geometry of a window that slides over an image, for convolutions, pooling and patches.

Kernels work on channels-last arrays, [batch, *spatial, channels], of any number of spatial axes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.static import Dim

Ints = tuple[int, ...]
Index = tuple[slice, ...]


class Axis(NamedTuple):
    """How the window moves along one spatial axis."""

    size: int
    extent: int
    stride: int
    dilation: int
    before: int
    outputs: int

    @property
    def after(self) -> int:
        """How far the last window reaches past the end of the input."""
        reach = (self.outputs - 1) * self.stride + (self.extent - 1) * self.dilation + 1
        return max(reach - self.before - self.size, 0)

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """For each position in the window: the outputs that read no padding, and their input."""
        lowest = (self.before - (self.outputs - 1) * self.stride) // self.dilation
        highest = (self.before + self.size) // self.dilation
        for tap in range(max(lowest, 0), min(highest + 1, self.extent)):
            offset = tap * self.dilation - self.before
            first = max(-(offset // self.stride), 0)
            end = min((self.size - 1 - offset) // self.stride + 1, self.outputs)
            if first < end:
                start, last = first * self.stride + offset, (end - 1) * self.stride + offset
                yield tap, slice(first, end), slice(start, last + 1, self.stride)


@dataclass(frozen=True, slots=True)
class Sliding:
    """An op's strides, dilations and padding, for its spatial axes alone."""

    strides: Ints
    dilations: Ints
    padding: str
    explicit: tuple[tuple[int, int], ...]
    channels_first: bool

    @property
    def rank(self) -> int:
        return len(self.strides) + 2

    def to_last(self, x: Array) -> Array:
        if x.ndim != self.rank:
            raise InvalidArgumentError(f"expected rank {self.rank}, not {list(x.shape)}")
        return np.moveaxis(x, 1, -1) if self.channels_first else x

    def from_last(self, x: Array) -> Array:
        return np.moveaxis(x, -1, 1) if self.channels_first else x

    def dims_to_last(self, dims: Sequence[Any]) -> tuple[Any, ...]:
        if len(dims) != self.rank:
            raise InvalidArgumentError(f"expected {self.rank} sizes, not {list(dims)}")
        return (dims[0], *dims[2:], dims[1]) if self.channels_first else tuple(dims)

    def axes(self, sizes: Sequence[int], extents: Sequence[int]) -> list[Axis]:
        pairs = enumerate(zip(sizes, extents, strict=True))
        return [self._axis(index, size, extent) for index, (size, extent) in pairs]

    def output_dims(
        self, dims: Sequence[Dim], extents: Sequence[Dim], channels: Dim
    ) -> tuple[Dim, ...]:
        """The output's shape for an input's, both in the op's own layout."""
        batch, *sizes, _ = self.dims_to_last(dims)
        if self.padding == "SAME":
            extents = [1] * len(sizes)
        outputs = [
            None if size is None or extent is None else self._axis(index, size, extent).outputs
            for index, (size, extent) in enumerate(zip(sizes, extents, strict=True))
        ]
        return (batch, channels, *outputs) if self.channels_first else (batch, *outputs, channels)

    def _axis(self, index: int, size: int, extent: int) -> Axis:
        if extent < 1:
            raise InvalidArgumentError(f"a window cannot have size {extent}")
        stride, dilation = self.strides[index], self.dilations[index]
        span = (extent - 1) * dilation + 1
        if self.padding == "SAME":
            outputs = -(-size // stride)
            before = max((outputs - 1) * stride + span - size, 0) // 2
        else:
            before, after = self.explicit[index]
            room = size + before + after - span + stride
            if room <= -stride:
                raise InvalidArgumentError(f"a window of size {span} does not fit in {size}")
            outputs = max(room, 0) // stride
        return Axis(size, extent, stride, dilation, before, outputs)


@lru_cache(maxsize=1024)
def sliding(
    rank: int,
    strides: Ints,
    padding: str,
    data_format: str = "NHWC",
    dilations: Ints = (),
    explicit_paddings: Ints = (),
) -> Sliding:
    """Checks the attributes of an op whose input has this rank."""
    if data_format == "NCHW_VECT_C":
        raise UnimplementedError("the data format NCHW_VECT_C is not supported")
    first = data_format.startswith("NC") or data_format == "CHANNELS_FIRST"
    return Sliding(
        spatial_part("strides", strides, rank, first),
        spatial_part("dilations", dilations or (1,) * rank, rank, first),
        padding,
        _explicit_pairs(explicit_paddings, padding, rank, first),
        first,
    )


def spatial_part(name: str, values: Ints, rank: int, channels_first: bool) -> Ints:
    if len(values) != rank or min(values) < 1:
        raise InvalidArgumentError(f"{name} must be {rank} positive numbers, not {list(values)}")
    if values[0] != 1 or values[1 if channels_first else -1] != 1:
        raise UnimplementedError(f"{name} must be 1 for the batch and channels: {list(values)}")
    return values[2:] if channels_first else values[1:-1]


def _explicit_pairs(
    amounts: Ints, padding: str, rank: int, channels_first: bool
) -> tuple[tuple[int, int], ...]:
    if padding != "EXPLICIT":
        if amounts:
            raise InvalidArgumentError(f"explicit_paddings must be empty with {padding} padding")
        return ((0, 0),) * (rank - 2)
    if len(amounts) != 2 * rank or min(amounts) < 0:
        raise InvalidArgumentError(
            f"explicit_paddings must be {2 * rank} numbers, none negative, not {list(amounts)}"
        )
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    if any(pairs.pop(1 if channels_first else -1) + pairs.pop(0)):
        raise InvalidArgumentError("the batch and channels cannot be padded")
    return tuple(pairs)


def output_shape(batch: int, axes: Sequence[Axis], channels: int) -> Ints:
    return (batch, *[axis.outputs for axis in axes], channels)


def windows(x: Array, axes: Sequence[Axis]) -> Array:
    """A view, [batch, *outputs, *window, channels], of the input padded with zeros."""
    if any(axis.before or axis.after for axis in axes):
        sizes = [axis.before + axis.size + axis.after for axis in axes]
        padded = np.zeros(checked_shape((len(x), *sizes, x.shape[-1]), x.dtype), x.dtype)
        padded[(slice(None), *[slice(axis.before, axis.before + axis.size) for axis in axes])] = x
        x = padded
    steps = list(zip(axes, x.strides[1:-1], strict=True))
    shape = (len(x), *[a.outputs for a in axes], *[a.extent for a in axes], x.shape[-1])
    # An axis of length 1 gets no step, since its stride or dilation may be any size at all.
    between = [step * axis.stride * (axis.outputs > 1) for axis, step in steps]
    within = [step * axis.dilation * (axis.extent > 1) for axis, step in steps]
    return as_strided(x, shape, (x.strides[0], *between, *within, x.strides[-1]), writeable=False)


def taps(axes: Sequence[Axis]) -> Iterator[tuple[Ints, Index, Index]]:
    """`Axis.taps` over all axes in row-major order, as indices into whole arrays."""
    for parts in itertools.product(*[axis.taps() for axis in axes]):
        tap, outputs, inputs = zip(*parts, strict=True)
        yield tap, (slice(None), *outputs), (slice(None), *inputs)
