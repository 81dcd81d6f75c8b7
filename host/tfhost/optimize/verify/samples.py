"""Seeded inputs for a model that comes with none."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tfhost.errors import UnimplementedError
from tfhost.graph import Graph, Node, Ref, dtypes, traits
from tfhost.graph.dtypes import Array
from tfhost.graph.model import TensorInfo
from tfhost.graph.tensors import Shape, shapes_are_compatible
from tfhost.ops.core.static import merge_shapes

# To try for an unknown batch size, for other unknown dimensions, and for an unknown rank.
_GUESSES = (
    (2, 32, (2, 3)),
    (2, 2, ()),
    (1, 64, (4,)),
    (1, 3, (1, 8, 8, 3)),
    (1, 1, (1, 1)),
    (1, 224, (3, 3)),
)
_MAX_ELEMENTS = 1 << 26
_FIRST_LARGE_SEED, _LARGE_SCALE = 4, 16
_WORDS = (b"0", b"1", b"2", b"3")
_KEEP_SHAPE = traits.PASSES_THROUGH | traits.ELEMENTWISE


def with_likely_shapes(graph: Graph, inputs: Mapping[str, TensorInfo]) -> dict[str, TensorInfo]:
    """Adds to each input's shape what the first layer that it reaches would take."""
    users: dict[Ref, list[Node]] = {}
    for node in graph.nodes.values():
        for ref in node.inputs:
            users.setdefault(ref, []).append(node)
    result = {}
    for key, info in inputs.items():
        ref, likely = info.ref, None
        while (nodes := users.get(ref)) and likely is None:
            likely = next(filter(None, (_shape_taken(graph, node, ref) for node in nodes)), None)
            ref = next((n.output() for n in nodes if n.op in _KEEP_SHAPE), Ref(""))
        fits = shapes_are_compatible(info.shape, likely)
        result[key] = replace(info, shape=merge_shapes(info.shape, likely)) if fits else info
    return result


def _shape_taken(graph: Graph, node: Node, ref: Ref) -> Shape:
    if len(node.inputs) != 2 or node.inputs[0] != ref:
        return None
    source = graph.nodes[node.inputs[1].node]
    while source.op in ("Identity", "ReadVariableOp"):
        source = graph.nodes[source.inputs[0].node]
    value = source.attrs.get("value")
    if node.op == "Reshape" and isinstance(value, np.ndarray):
        return tuple(None if size < 0 else int(size) for size in value.flat)
    declared = getattr(source.attrs.get("shape"), "dims", None)
    weights = list(getattr(value, "shape", declared) or ())
    if node.op == "MatMul" and len(weights) == 2 and not node.attrs["transpose_a"]:
        return None, weights[int(node.attrs["transpose_b"])]
    is_convolution = node.op in ("Conv2D", "DepthwiseConv2dNative") and len(weights) == 4
    if is_convolution and node.attrs["data_format"] == "NHWC":
        return None, None, None, weights[2]
    return None


def shape_guesses(inputs: Mapping[str, TensorInfo]) -> Iterator[dict[str, tuple[int, ...]]]:
    """Each distinct way to fill in what the inputs leave unknown."""
    tried = []
    for batch, other, unranked in _GUESSES:
        shapes = {
            key: unranked
            if info.shape is None
            else tuple(
                (other if i else batch) if n is None else n for i, n in enumerate(info.shape)
            )
            for key, info in inputs.items()
        }
        if shapes not in tried and sum(map(math.prod, shapes.values())) <= _MAX_ELEMENTS:
            tried.append(shapes)
            yield shapes


def sample(
    inputs: Mapping[str, TensorInfo], shapes: Mapping[str, tuple[int, ...]], seed: int
) -> dict[str, Array]:
    """Even seeds give numbers of both signs. Odd ones give small ones that no op minds.

    Later seeds give larger floats, for a model whose output small ones do not move.
    """
    random = np.random.default_rng(seed)
    values = {}
    for key, info in inputs.items():
        dtype, shape = info.dtype, shapes[key]
        if dtype is None or dtype.is_handle or dtype.kind == "?":
            raise UnimplementedError(f"no sample can be made for the input {key!r} ({dtype})")
        if dtype is dtypes.string:
            drawn = np.array(_WORDS, object)[random.integers(0, len(_WORDS), shape)]
        elif dtype.kind in "fc":
            drawn = random.uniform(0.1, 0.9, shape) if seed % 2 else random.standard_normal(shape)
            drawn = drawn * (_LARGE_SCALE if seed >= _FIRST_LARGE_SEED else 1)
        elif dtype is dtypes.uint8 and seed % 2 == 0:
            drawn = random.integers(0, 256, shape)
        else:
            drawn = random.integers(0, 2 if seed % 2 or dtype is dtypes.bool_ else 8, shape)
        values[key] = np.asarray(drawn, dtype.numpy)
    return values
