"""Compares the gradients that a tape gives with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfhost.eager.autodiff.tape import GradientTape
from tfhost.eager.core.conversion import constant, convert
from tfhost.eager.core.operators import real_type
from tfhost.eager.core.tensor import Tensor
from tfhost.errors import InvalidArgumentError, VerificationError
from tfhost.graph.dtypes import Array

# By the size of a real element: a step that balances rounding against truncation, and the
# relative error that then remains.
_STEPS = {2: 2.0**-4, 4: 2.0**-8, 8: 2.0**-17}
_TOLERANCES = {2: 1e-1, 4: 2e-3, 8: 1e-6}


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[list[Array], list[Array]]:
    """The Jacobians of `f(*x)` for each argument: by a tape, and by central differences.

    As in `tf.test.compute_gradient`, each has a row for each element of the result and a column
    for each of the argument. A complex element counts as two real ones.
    """
    if not isinstance(x, list | tuple):
        raise InvalidArgumentError("x must be a list of the function's arguments")
    args = [convert(value) for value in x]
    for arg in args:
        if arg.dtype.kind not in "fc":
            raise InvalidArgumentError(f"an argument of type {arg.dtype} has no gradient")
    with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(args)
        result = convert(f(*args))
    if result.dtype.kind not in "fc":
        raise InvalidArgumentError(f"the function returns {result.dtype}, which has no gradient")
    rows = len(_reals(result))
    theoretical = [np.zeros((rows, len(_reals(arg)))) for arg in args]
    for row in range(rows):
        seed = _like(result, np.eye(1, rows, row)[0])
        gradients = tape.gradient(result, args, seed, unconnected_gradients="zero")
        for jacobian, gradient in zip(theoretical, gradients, strict=True):
            jacobian[row] = _reals(gradient)
    step = delta or _STEPS[_precision([result, *args])]
    return theoretical, [_differences(f, args, index, rows, step) for index in range(len(args))]


def check_gradient(
    f: Callable[..., Any],
    x: Sequence[Any],
    delta: float | None = None,
    tolerance: float | None = None,
) -> None:
    """Raises `VerificationError` where the two Jacobians of `compute_gradient` differ.

    `tolerance` is relative to the largest entry, or to 1. It is tightest by default for float64.
    """
    jacobians = compute_gradient(f, x, delta)
    if tolerance is None:
        args = [convert(value) for value in x]
        tolerance = _TOLERANCES[_precision([convert(f(*args)), *args])]
    for index, (theoretical, numerical) in enumerate(zip(*jacobians, strict=True)):
        allowed = tolerance * np.abs(numerical).max(initial=1)
        wrong = np.argwhere(~(np.abs(theoretical - numerical) <= allowed))
        if len(wrong):
            row, column = wrong[0]
            raise VerificationError(
                f"the derivative of element {row} of the result by element {column} of argument "
                f"{index} is {theoretical[row, column]:.6g} by the tape, and "
                f"{numerical[row, column]:.6g} by finite differences"
            )


def _differences(
    f: Callable[..., Any], args: list[Tensor], index: int, rows: int, step: float
) -> Array:
    point = _reals(args[index])
    jacobian = np.zeros((rows, len(point)))
    for column in range(len(point)):
        offset = step * np.eye(1, len(point), column)[0]
        ends = [_like(args[index], point + offset), _like(args[index], point - offset)]
        high, low = (_reals(convert(f(*args[:index], end, *args[index + 1 :]))) for end in ends)
        # The step that was really taken, after rounding to the argument's type.
        jacobian[:, column] = (high - low) / (_reals(ends[0]) - _reals(ends[1]))[column]
    return jacobian


def _precision(tensors: Sequence[Tensor]) -> int:
    return min(max(real_type(tensor.dtype).numpy.itemsize, 2) for tensor in tensors)


def _reals(tensor: Tensor) -> Array:
    wide = np.complex128 if tensor.dtype.is_complex else np.float64
    return np.array(tensor, wide).ravel().view(np.float64)


def _like(tensor: Tensor, reals: Array) -> Tensor:
    values = reals.view(np.complex128) if tensor.dtype.is_complex else reals
    return constant(values.reshape(tensor.shape), tensor.dtype)
