"""The update rules of the common optimizers, on resource variables."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.dtypes import Array
from tfhost.ops.core.context import Value
from tfhost.ops.core.operands import require_same_shape, require_scalar
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import no_outputs
from tfhost.ops.state.variables import Variable


def _check(variables: list[Value], gradient: Array, *settings: Array) -> None:
    """Before anything changes, so that a bad call leaves every variable as it was."""
    for variable in variables:
        if not isinstance(variable, Variable) or variable.dtype.numpy != gradient.dtype:
            raise InvalidArgumentError(f"its resources must be variables of type {gradient.dtype}")
        require_same_shape(variable.read(), gradient)
    for setting in settings:
        require_scalar(setting, "each hyperparameter")


def _add(variable: Variable, step: Array) -> None:
    variable.update(lambda value: np.add(value, step, out=value))


@op("ResourceApplyGradientDescent", shape=no_outputs)
def gradient_descent(var: Value, alpha: Array, delta: Array) -> None:
    _check([var], delta, alpha)
    _add(var, -(alpha * delta))


@op("ResourceApplyMomentum", shape=no_outputs)
def apply_momentum(
    var: Value, accum: Value, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool
) -> None:
    _check([var, accum], grad, lr, momentum)
    accum.update(lambda value: np.add(value * momentum, grad, out=value))
    direction = grad + momentum * accum.read() if use_nesterov else accum.read()
    _add(var, -lr * direction)


@op("ResourceApplyKerasMomentum", shape=no_outputs)
def apply_keras_momentum(
    var: Value, accum: Value, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool
) -> None:
    """The accumulator holds the step itself, with the learning rate applied."""
    _check([var, accum], grad, lr, momentum)
    accum.update(lambda value: np.subtract(value * momentum, lr * grad, out=value))
    step = momentum * accum.read() - lr * grad if use_nesterov else accum.read()
    _add(var, step)


@op("ResourceApplyAdam", shape=no_outputs)
def apply_adam(
    var: Value,
    m: Value,
    v: Value,
    beta1_power: Array,
    beta2_power: Array,
    lr: Array,
    beta1: Array,
    beta2: Array,
    epsilon: Array,
    grad: Array,
    *,
    use_nesterov: bool,
) -> None:
    _check([var, m, v], grad, beta1_power, beta2_power, lr, beta1, beta2, epsilon)
    one = np.ones((), grad.dtype)
    m.update(lambda value: np.add(value, (grad - value) * (one - beta1), out=value))
    v.update(lambda value: np.add(value, (grad * grad - value) * (one - beta2), out=value))
    direction = beta1 * m.read() + (one - beta1) * grad if use_nesterov else m.read()
    rate = lr * np.sqrt(one - beta2_power) / (one - beta1_power)
    _add(var, -rate * direction / (np.sqrt(v.read()) + epsilon))
