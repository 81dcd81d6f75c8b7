"""cuDNN's recurrent layers on the CPU, for models that were saved on a GPU.

The flat parameters hold the matrices of every layer and direction, and then their biases. Each has
one [units, inputs] matrix for every gate, then the recurrent ones, and two biases for every gate.
An LSTM's gates are input, forget, cell and output; a GRU's are reset, update and new.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph.attrs import Attrs
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.cancellation import raise_if_cancelled
from tfhost.ops.core.context import KernelContext, RuleContext
from tfhost.ops.core.limits import checked_shape
from tfhost.ops.core.operands import one_int, require_rank, require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.nn.activations import sigmoid

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


def _directions(attrs: Attrs) -> int:
    return 2 if attrs["direction"] == "bidirectional" else 1


class _Cell(NamedTuple):
    """The parameters of one direction of one layer, each with a first axis for the gates."""

    kernel: Array
    recurrent_kernel: Array
    bias: Array
    recurrent_bias: Array


def _part_shapes(layers: int, units: int, width: int, attrs: Attrs) -> list[tuple[int, ...]]:
    """In the order of the flat parameters."""
    mode = attrs["input_mode"]
    if attrs.get("num_proj") or mode == "skip_input" or (mode == "auto_select" and width == units):
        raise UnimplementedError("projections, and inputs that skip the kernel, are not supported")
    gates, directions = _GATES[attrs["rnn_mode"]], _directions(attrs)
    checked_shape((layers, directions, 4), np.dtype("V4096"))
    widths = [width] * directions + [units * directions] * directions * (layers - 1)
    matrices = [(gates, units, size) for inputs in widths for size in (inputs, units)]
    return [*matrices, *[(gates, units)] * len(matrices)]


def _parts(params: Array, shapes: list[tuple[int, ...]]) -> list[Array]:
    ends = np.cumsum(list(map(math.prod, shapes)))
    require_shape("params", params.shape, (int(ends[-1]),))
    return list(map(np.reshape, np.split(params, ends[:-1]), shapes))


def _sweep(
    x: Array, is_live: Array, h: Array, c: Array, cell: _Cell, mode: str
) -> tuple[Array, Array, Array]:
    """A step that is past its sequence's end gives zeros, and keeps the state."""
    inputs = np.tensordot(x, cell.kernel, (2, 2)) + cell.bias
    recurrent = cell.recurrent_kernel.reshape(-1, h.shape[1]).T
    outputs = np.empty((len(x), *h.shape), x.dtype)
    for step, (given, live) in enumerate(zip(inputs, is_live, strict=True)):
        raise_if_cancelled()
        carried = (h @ recurrent).reshape(given.shape) + cell.recurrent_bias
        gates = (given + carried).swapaxes(0, 1)
        if mode == "lstm":
            admit, forget, _, emit = sigmoid(gates)
            c = np.where(live, forget * c + admit * np.tanh(gates[2]), c)
            new = emit * np.tanh(c)
        elif mode == "gru":
            reset, update = sigmoid(gates[:2])
            new = update * h + (1 - update) * np.tanh(given[:, 2] + reset * carried[:, 2])
        else:
            new = np.tanh(gates[0]) if mode == "rnn_tanh" else np.maximum(gates[0], 0)
        h, outputs[step] = np.where(live, new, h), np.where(live, new, 0)
    return outputs, h, c


def _rnn_shapes(input: Static, h: Static, *_: Static, ctx: RuleContext) -> list[Shape]:
    units, attrs = h.dims(3)[2], ctx.node.attrs
    output = (*input.dims(3)[:2], units and units * _directions(attrs))
    shapes = [output, h.shape, h.shape if attrs["rnn_mode"] == "lstm" else (), (0,)]
    return shapes + [(0,)] * (ctx.node.op != "CudnnRNN")


@op("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", shape=_rnn_shapes)
def rnn(
    input: Array,
    input_h: Array,
    input_c: Array,
    params: Array,
    lengths: Array | None = None,
    *,
    rnn_mode: str,
    time_major: bool = True,
    ctx: KernelContext,
) -> list[Array]:
    attrs, is_lstm = ctx.node.attrs, rnn_mode == "lstm"
    require_rank(input, "input", 3)
    require_rank(input_h, "input_h", 3)
    x = widened(input if time_major else input.swapaxes(0, 1))
    steps, batch, width = x.shape
    count, units, directions = input_h.shape[not time_major], input_h.shape[2], _directions(attrs)
    if input_h.shape[time_major] != batch or not count or count % directions:
        raise InvalidArgumentError(f"a state of {list(input_h.shape)} does not suit the input")
    if is_lstm:
        require_shape("input_c", input_c.shape, input_h.shape)
    if attrs["dropout"] and attrs["is_training"] and count > directions:
        raise UnimplementedError("dropout between layers is not supported: export for inference")
    lengths = np.full(batch, steps) if lengths is None else lengths
    require_shape("sequence_lengths", lengths.shape, (batch,))
    is_live = (np.arange(steps)[:, None] < lengths)[..., None]

    parts = _parts(widened(params), _part_shapes(count // directions, units, width, attrs))
    # TensorFlow hands a batch-major state to cuDNN as it is, without transposing it.
    h, c = (
        widened(state).reshape(count, batch, units).copy()
        for state in (input_h, input_c if is_lstm else input_h)
    )
    for first in range(0, count, directions):
        outputs = []
        for n, order in zip(range(first, first + directions), (1, -1), strict=False):
            cell = _Cell(*parts[2 * n :][:2], *parts[2 * (count + n) :][:2])
            output, h[n], c[n] = _sweep(x[::order], is_live[::order], h[n], c[n], cell, rnn_mode)
            outputs.append(output[::order])
        x = np.concatenate(outputs, 2)
    last_c = c.reshape(input_h.shape) if is_lstm else np.zeros(())
    results = [x if time_major else x.swapaxes(0, 1), h.reshape(input_h.shape), last_c, np.zeros(0)]
    reserved = [np.zeros(0, np.int8)] * (ctx.node.op != "CudnnRNN")
    return [*(rounded(result, input) for result in results), *reserved]


def _given_shapes(sizes: Sequence[Array], ctx: KernelContext) -> list[tuple[int, ...]]:
    layers, units, width = (one_int(size, "a size") for size in sizes)
    return _part_shapes(layers, units, width, ctx.node.attrs)


@op("CudnnRNNParamsSize", shape=lambda *_: (1,))
def params_size(*sizes: Array, S: DType, ctx: KernelContext) -> Array:
    return np.array([sum(map(math.prod, _given_shapes(sizes, ctx)))], S.numpy)


@op("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2", shape=lambda *_: (None,))
def join_params(*inputs: Array, ctx: KernelContext) -> Array:
    *sizes, weights, biases = inputs
    params = np.concatenate([*weights, *biases], None)
    _parts(params, _given_shapes(sizes, ctx))
    return params


def _split_shapes(*_: Static, ctx: RuleContext) -> list[list[Shape]]:
    count = ctx.node.attrs.get("num_params") or ctx.node.attrs["num_params_weights"]
    return [[(None, None)] * count, [(None,)] * count]


@op("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2", shape=_split_shapes)
def split_params(*inputs: Array, ctx: KernelContext) -> list[list[Array]]:
    gates = [gate for part in _parts(inputs[-1], _given_shapes(inputs[:-1], ctx)) for gate in part]
    return [gates[: len(gates) // 2], gates[len(gates) // 2 :]]
