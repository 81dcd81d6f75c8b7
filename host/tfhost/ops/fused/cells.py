"""The gates of LSTM and GRU cells, and an LSTM's gates with their recurrent product."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.catalog import declare
from tfhost.graph.dtypes import Array
from tfhost.graph.spec import parse_signature
from tfhost.graph.tensors import Shape
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, broadcast_shapes
from tfhost.ops.nn.activations import sigmoid
from tfhost.ops.nn.windows import Ints

LSTM_CELL = "_HostLSTMCell"
LSTM_STEP = "_HostLSTMStep"
GRU_CELL = "_HostGRUCell"

_STATES = ["new_h: float", "new_c: float"]
_GATES = ["order: list(int) = [0, 1, 2, 3]", "forget_bias: float = 0"]
_WEIGHTS = ["weights: tensor", "scale: tensor", "bias: tensor", "weights_id: int = 0"]

declare(parse_signature(LSTM_CELL, ["gates: float", "c: float"], _STATES, _GATES))
declare(
    parse_signature(
        LSTM_STEP, ["h: float", "of_input: float", "c: float"], _STATES, _GATES + _WEIGHTS
    )
)
declare(
    parse_signature(
        GRU_CELL, ["of_input: float", "of_state: float", "h: float"], ["new_h: float"], []
    )
)


def _state_shape(*operands: Static) -> Shape:
    *products, state = operands
    return broadcast_shapes(state.dims(2), *[(product.dims(2)[0], 1) for product in products])


def _split(gates: Array, count: int, state: Array) -> list[Array]:
    if state.ndim != 2 or gates.ndim != 2 or gates.shape[1] != count * state.shape[1]:
        raise InvalidArgumentError(
            f"gates of shape {list(gates.shape)} do not suit a state of shape {list(state.shape)}"
        )
    return np.split(gates, count, 1)


@op(LSTM_CELL, shape=lambda gates, c: (_state_shape(gates, c),) * 2)
def lstm_cell(gates: Array, c: Array, *, order: Ints, forget_bias: float) -> tuple[Array, Array]:
    if sorted(order) != [0, 1, 2, 3]:
        raise InvalidArgumentError("order must have each of 0, 1, 2 and 3 once")
    parts = _split(gates, 4, c)
    entry, forget, candidate, output = (parts[position] for position in order)
    new_c = sigmoid(forget + np.float32(forget_bias)) * c + sigmoid(entry) * np.tanh(candidate)
    return sigmoid(output) * np.tanh(new_c), new_c


@op(LSTM_STEP, shape=lambda h, of_input, c: (_state_shape(h, of_input, c),) * 2)
def lstm_step(
    h: Array,
    of_input: Array,
    c: Array,
    *,
    weights: Array,
    scale: Array,
    bias: Array,
    order: Ints,
    forget_bias: float,
) -> tuple[Array, Array]:
    if h.ndim != 2 or of_input.shape[1:] != weights.shape[1:]:
        raise InvalidArgumentError(
            f"shapes {list(h.shape)} and {list(of_input.shape)} do not suit the weights"
        )
    return lstm_cell(h @ weights * scale + bias + of_input, c, order=order, forget_bias=forget_bias)


@op(GRU_CELL, shape=_state_shape)
def gru_cell(of_input: Array, of_state: Array, h: Array) -> Array:
    x, state = _split(of_input, 3, h), _split(of_state, 3, h)
    update, reset = sigmoid(x[0] + state[0]), sigmoid(x[1] + state[1])
    return np.asarray(update * h + (1 - update) * np.tanh(x[2] + reset * state[2]))
