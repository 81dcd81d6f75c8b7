"""Fused LSTM and GRU cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext
from tfhost.ops.core.operands import require_shape, rounded, widened
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static
from tfhost.ops.nn.activations import sigmoid

_LSTM_OUTPUTS = 7


def _cell_sizes(x: Array, state: Array) -> tuple[int, int]:
    """The width of the input and state together, and of the state."""
    if x.ndim != 2 or state.ndim != 2 or len(x) != len(state):
        raise InvalidArgumentError(
            f"an input of shape {list(x.shape)} does not suit a state of {list(state.shape)}"
        )
    return x.shape[1] + state.shape[1], state.shape[1]


def _lstm_step(
    x: Array, state: Array, output: Array, weights: Sequence[Array], ctx: KernelContext
) -> tuple[Array, ...]:
    attrs = ctx.node.attrs
    kernel, input_peephole, forget_peephole, output_peephole, bias = weights
    width, cells = _cell_sizes(x, state)
    require_shape("h_prev", output.shape, state.shape)
    require_shape("w", kernel.shape, (width, 4 * cells))
    require_shape("b", bias.shape, (4 * cells,))
    gates = np.concatenate([x, output], 1) @ kernel + bias
    admit, candidate, forget, emit = np.split(gates, 4, 1)
    if ctx.node.op == "BlockLSTMV2":
        candidate, forget = forget, candidate
    forget += attrs.get("forget_bias", 0)
    if attrs["use_peephole"]:
        admit += state * input_peephole
        forget += state * forget_peephole
    admit, candidate, forget = sigmoid(admit), np.tanh(candidate), sigmoid(forget)
    state = candidate * admit + state * forget
    if attrs["cell_clip"] > 0:
        state = state.clip(-attrs["cell_clip"], attrs["cell_clip"])
    if attrs["use_peephole"]:
        emit += state * output_peephole
    emit, squashed = sigmoid(emit), np.tanh(state)
    return admit, state, forget, emit, candidate, squashed, squashed * emit


def _lstm_cell_shape(x: Static, state: Static, *_: Static) -> list[Shape]:
    return [(x.dims(2)[0], state.dims(2)[1])] * _LSTM_OUTPUTS


@op("LSTMBlockCell", shape=_lstm_cell_shape)
def lstm_cell(*inputs: Array, ctx: KernelContext) -> list[Array]:
    x, state, output, *weights = map(widened, inputs)
    return [rounded(result, inputs[0]) for result in _lstm_step(x, state, output, weights, ctx)]


def _lstm_shape(_steps: Static, x: Static, state: Static, *_: Static) -> list[Shape]:
    return [(*x.dims(3)[:2], state.dims(2)[1])] * _LSTM_OUTPUTS


@op("BlockLSTM", "BlockLSTMV2", shape=_lstm_shape)
def lstm(steps: Array, *inputs: Array, ctx: KernelContext) -> list[Array]:
    x, state, output, *weights = map(widened, inputs)
    require_shape("seq_len_max", steps.shape, ())
    if x.ndim != 3 or not 0 <= steps <= len(x):
        raise InvalidArgumentError(f"cannot take {steps} steps over an input of {list(x.shape)}")
    results = np.zeros((_LSTM_OUTPUTS, len(x), *state.shape), x.dtype)
    for step in range(int(steps)):
        results[:, step] = _lstm_step(x[step], state, output, weights, ctx)
        state, output = results[1, step], results[-1, step]
    return list(rounded(results, inputs[0]))


def _gru_shape(x: Static, state: Static, *_: Static) -> list[Shape]:
    return [(x.dims(2)[0], state.dims(2)[1])] * 4


@op("GRUBlockCell", shape=_gru_shape)
def gru_cell(
    x: Array, state: Array, gate_kernel: Array, kernel: Array, gate_bias: Array, bias: Array
) -> tuple[Array, ...]:
    width, cells = _cell_sizes(x, state)
    require_shape("w_ru", gate_kernel.shape, (width, 2 * cells))
    require_shape("w_c", kernel.shape, (width, cells))
    require_shape("b_ru", gate_bias.shape, (2 * cells,))
    require_shape("b_c", bias.shape, (cells,))
    reset, update = np.split(sigmoid(np.concatenate([x, state], 1) @ gate_kernel + gate_bias), 2, 1)
    candidate = np.tanh(np.concatenate([x, state * reset], 1) @ kernel + bias)
    return reset, update, candidate, update * (state - candidate) + candidate
