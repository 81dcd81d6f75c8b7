"""Matrix and tensor products."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import require_min_rank, require_rank, require_same_shape, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Dim, Static, broadcast_shapes, unchanged


def _product(a: Array, b: Array) -> Array:
    if a.shape[-1] != b.shape[-2]:
        raise InvalidArgumentError(
            f"matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied"
        )
    if not a.shape[-1]:
        # Empty operands can still have a huge product, as [n, 0] times [0, n] does.
        checked_shape((*a.shape[:-1], *b.shape[:-2], b.shape[-1]), a.dtype)
    if a.itemsize < 4 and (wide := widened(a)) is not a:
        return _product(wide, widened(b)).astype(a.dtype)
    if a.ndim > 2 and b.ndim == 2:
        # One large product is much faster than a batch of small ones.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.reshape(rows @ b, (*a.shape[:-1], b.shape[-1]))
    result: Array = a @ b
    return result


def matmul_shape(a: Static, b: Static, *_: object, transpose_a: bool, transpose_b: bool) -> Shape:
    return a.dims(2)[transpose_a], b.dims(2)[not transpose_b]


@op("MatMul", shape=matmul_shape)
def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    if a.ndim != 2 or b.ndim != 2:
        require_rank(a, "a", 2)
        require_rank(b, "b", 2)
    return _product(a.T if transpose_a else a, b.T if transpose_b else b)


@op("SparseMatMul", shape=matmul_shape)
def mostly_zero_matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    """What `tf.matmul` becomes with `a_is_sparse`. The operands are dense all the same."""
    return matmul(widened(a), widened(b), transpose_a=transpose_a, transpose_b=transpose_b)


def adjoint_of(x: Array) -> Array:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def _batch_matmul_shape(x: Static, y: Static, *, adj_x: bool, adj_y: bool) -> Shape:
    if x.shape is None or y.shape is None:
        return None
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2]) or ()
    return (*batch, x.shape[-1 if adj_x else -2], y.shape[-2 if adj_y else -1])


@op("BatchMatMulV2", "BatchMatMulV3", shape=_batch_matmul_shape)
def batch_matmul(
    x: Array, y: Array, *, adj_x: bool, adj_y: bool, Tout: DType | None = None
) -> Array:
    require_min_rank(x, "x", 2)
    require_min_rank(y, "y", 2)
    if Tout is not None:
        x, y = x.astype(Tout.numpy, copy=False), y.astype(Tout.numpy, copy=False)
    return _product(adjoint_of(x) if adj_x else x, adjoint_of(y) if adj_y else y)


@op("BatchMatMul", shape=_batch_matmul_shape)
def batch_matmul_v1(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    if x.shape[:-2] != y.shape[:-2]:
        raise InvalidArgumentError(
            f"shapes {list(x.shape)} and {list(y.shape)} must have the same batch dimensions"
        )
    return batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y)


@op("Cross", shape=unchanged)
def cross(a: Array, b: Array) -> Any:
    require_same_shape(a, b)
    if a.shape[-1:] != (3,):
        raise InvalidArgumentError(f"the last dimension of {list(a.shape)} must be 3")
    following, preceding = [1, 2, 0], [2, 0, 1]
    return a[..., following] * b[..., preceding] - a[..., preceding] * b[..., following]


# An axis of an einsum: a letter, or its (negative) position among the axes under the ellipsis.
Label = str | int
Labels = tuple[Label, ...]


@lru_cache(maxsize=1024)
def einsum_labels(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The labels of each input's axes, and of the output's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    well_formed = all(re.fullmatch(r"[^.,>-]*(\.\.\.)?[^.,>-]*", term) for term in [*terms, right])
    if not arrow or not well_formed or len(terms) != len(ranks) or len(terms) > 2:
        raise InvalidArgumentError(f"{equation!r} is not an equation for {len(ranks)} input(s)")

    def expand(term: str, hidden: int) -> Labels:
        before, dots, after = term.partition("...")
        if hidden < 0 or (hidden and not dots):
            raise InvalidArgumentError(f"{equation!r} does not suit inputs of ranks {list(ranks)}")
        return (*before, *range(-hidden, 0), *after)

    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs, output = tuple(map(expand, terms, hidden)), expand(right, max(hidden))
    if not set(output) <= set().union(*inputs):
        raise InvalidArgumentError(f"the output of {equation!r} has a label that no input has")
    return inputs, output


def _label_sizes(labels: tuple[Labels, ...], shapes: list[tuple[Dim, ...]]) -> dict[Label, Dim]:
    sizes: dict[Label, Dim] = {}
    for term, shape in zip(labels, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            known = sizes.setdefault(label, size)
            if known == size:
                continue
            if isinstance(label, int):
                (sizes[label],) = broadcast_shapes((known,), (size,)) or ()
            elif known is None or size is None:
                sizes[label] = size if known is None else known
            else:
                raise InvalidArgumentError(f"the label {label!r} has sizes {known} and {size}")
    return sizes


def _einsum_shape(inputs: list[Static], *, equation: str) -> Shape:
    shapes = [tensor.shape for tensor in inputs if tensor.shape is not None]
    if len(shapes) < len(inputs):
        return None if "." in equation else (None,) * len(equation.partition("->")[2].strip())
    labels, output = einsum_labels(equation, tuple(map(len, shapes)))
    sizes = _label_sizes(labels, shapes)
    return tuple(sizes[label] for label in output)


def _relabelled(x: Array, labels: Labels, wanted: Labels) -> Array:
    """Transposes to the wanted labels. A repeated label is a diagonal; others are summed."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return np.asarray(np.einsum(x, [numbers[i] for i in labels], [numbers[i] for i in wanted]))


def _contracted(a: Array, b: Array, labels: tuple[Labels, ...], output: Labels) -> Array:
    """The einsum of two operands, computed as one batched matrix product."""
    left, right = labels
    batch = tuple(label for label in output if label in left and label in right)
    rows = tuple(label for label in output if label not in right)
    columns = tuple(label for label in output if label not in left)
    inner = tuple(i for i in dict.fromkeys(left) if i in right and i not in output)
    a = _relabelled(a, left, (*batch, *rows, *inner))
    b = _relabelled(b, right, (*batch, *inner, *columns))
    count = len(batch)
    row_shape, column_shape = a.shape[count : count + len(rows)], b.shape[count + len(inner) :]
    depth = math.prod(b.shape[count : count + len(inner)])
    product = _product(
        a.reshape((*a.shape[:count], math.prod(row_shape), depth)),
        b.reshape((*b.shape[:count], depth, math.prod(column_shape))),
    )
    unfolded = product.reshape((*product.shape[:count], *row_shape, *column_shape))
    return _relabelled(unfolded, (*batch, *rows, *columns), output)


@op("Einsum", shape=_einsum_shape)
def einsum(inputs: list[Array], *, equation: str) -> Array:
    dtype = inputs[0].dtype
    labels, output = einsum_labels(equation, tuple([x.ndim for x in inputs]))
    sizes = _label_sizes(labels, [x.shape for x in inputs])
    shape = checked_shape([sizes[label] for label in output], dtype)
    distinct = tuple(dict.fromkeys(output))
    if len(inputs) == 1:
        result = _relabelled(widened(inputs[0]), labels[0], distinct)
    else:
        result = _contracted(widened(inputs[0]), widened(inputs[1]), labels, distinct)
    if len(distinct) == len(output):
        return result.astype(dtype, copy=False)
    # A label repeated in the output puts the values on a diagonal.
    inflated = np.zeros(shape, result.dtype)
    _relabelled(inflated, output, distinct)[...] = result
    return inflated.astype(dtype, copy=False)
