"""A sparse tensor as three strings or variants, so that a loop can take it a row at a time."""

from __future__ import annotations

import itertools

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import Array, DType
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.registry import op
from tfhost.ops.sparse.layout import Sparse, check_bounds, check_sparse
from tfhost.ops.text.codecs import parse_tensor, serialize_tensor


@op("SerializeSparse", shape=lambda *_: (3,))
def serialize(indices: Array, values: Array, shape: Array, *, out_type: DType) -> Array:
    check_sparse(indices, values, shape)
    parts = (indices, values, shape)
    if out_type is dtypes.variant:
        return np.fromiter(parts, object)
    return np.array([serialize_tensor(x, T=dtypes.from_numpy(x.dtype)) for x in parts], object)


@op("SerializeManySparse", shape=lambda *_: (None, 3))
def serialize_rows(indices: Array, values: Array, shape: Array, *, out_type: DType) -> Array:
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise InvalidArgumentError(f"the input must have rank 2 or more, not {shape.tolist()}")
    check_bounds(indices, shape)
    rows = np.empty(checked_shape((shape[0], 3), np.dtype(object)), object)
    order = np.argsort(indices[:, 0], kind="stable")
    bounds = np.searchsorted(indices[order, 0], np.arange(len(rows) + 1))
    for row, (start, end) in enumerate(itertools.pairwise(bounds)):
        part = order[start:end]
        rows[row] = serialize(indices[part, 1:], values[part], shape[1:], out_type=out_type)
    return rows


def _restored(part: bytes | Array, dtype: DType) -> Array:
    if isinstance(part, bytes):
        return parse_tensor(np.array(part, object), out_type=dtype)
    if not isinstance(part, np.ndarray) or part.dtype != dtype.numpy:
        raise InvalidArgumentError(f"the variant does not hold a tensor of {dtype}")
    return part


@op("DeserializeSparse", "DeserializeManySparse", shape=lambda _: ((None, None), (None,), (None,)))
def deserialize(serialized: Array, *, dtype: DType) -> Sparse:
    if serialized.shape[-1:] != (3,) or not serialized.size:
        raise InvalidArgumentError(f"the input must be [..., 3], not {list(serialized.shape)}")
    batch, parts = serialized.shape[:-1], []
    for place in np.ndindex(*batch):
        types = (dtypes.int64, dtype, dtypes.int64)
        indices, values, shape = map(_restored, serialized[place], types)
        check_sparse(indices, values, shape)
        prefix = np.tile(np.array(place, np.int64), (len(indices), 1))
        parts.append((np.hstack([prefix, indices]), values, shape))
    all_indices, all_values, shapes = zip(*parts, strict=True)
    whole = np.array([*batch, *np.max(shapes, 0)], np.int64)
    return np.concatenate(all_indices), np.concatenate(all_values), whole
