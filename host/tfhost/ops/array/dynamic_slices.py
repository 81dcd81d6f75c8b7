"""XLA's dynamic slices, which Keras 3 uses for `slice_update` and so for attention caches."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.operands import ints, require_shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import unchanged


def _region(input: Array, starts: Array, sizes: Sequence[int]) -> tuple[slice, ...]:
    """The slices of the region. As in XLA, start indices are clamped so that it fits."""
    require_shape("the start indices", starts.shape, (input.ndim,))
    if len(sizes) != input.ndim or any(
        not 0 <= size <= whole for size, whole in zip(sizes, input.shape, strict=True)
    ):
        raise InvalidArgumentError(f"{list(sizes)} does not fit in {list(input.shape)}")
    region = []
    for wanted, size, whole in zip(starts.tolist(), sizes, input.shape, strict=True):
        start = min(max(wanted, 0), whole - size)
        region.append(slice(start, start + size))
    return tuple(region)


@op("XlaDynamicSlice", shape=lambda _input, _starts, sizes: sizes.as_shape())
def dynamic_slice(input: Array, starts: Array, sizes: Array) -> Array:
    return input[_region(input, starts, ints(sizes, "size_indices"))]


@op("XlaDynamicUpdateSlice", shape=unchanged)
def dynamic_update_slice(input: Array, update: Array, starts: Array) -> Array:
    result = input.copy()
    result[_region(input, starts, update.shape)] = update
    return result
