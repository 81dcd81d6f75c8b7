"""Constants, placeholders, and the ops that hand their inputs on unchanged."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError, UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.codec import declared_shape
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import RuleContext, Value
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import Static, no_outputs


def passed_on(input: Static) -> Static:
    """Rule: the output is the input."""
    return input


def _constant_shape(*, value: object) -> Shape:
    return value.shape if isinstance(value, np.ndarray) else None


@op("Const", "HostConst", shape=_constant_shape)
def constant(*, value: object, dtype: DType) -> Array:
    if not isinstance(value, np.ndarray):
        raise UnimplementedError(f"constants of type {dtype} are not supported")
    if value.dtype != dtype.numpy:
        held = dtypes.from_numpy(value.dtype)
        raise InvalidArgumentError(f"it is declared {dtype} and holds {held}")
    return value


def _placeholder_shape(*_: Static, ctx: RuleContext) -> Shape:
    return declared_shape(ctx.node, ctx.producer)


@op("Placeholder", "PlaceholderV2", shape=_placeholder_shape)
def placeholder() -> Value:
    raise InvalidArgumentError("it is a placeholder, and needs a value")


@op("PlaceholderWithDefault", shape=_placeholder_shape)
def placeholder_with_default(input: Value) -> Value:
    return input


@op(
    "Identity",
    "RefIdentity",
    "Snapshot",
    "StopGradient",
    "PreventGradient",
    "DebugGradientIdentity",
    "DebugIdentity",
    "DebugIdentityV3",
    "GuaranteeConst",
    "DeepCopy",
    shape=passed_on,
)
def identity(input: Value) -> Value:
    return input


@op("IdentityN", shape=passed_on)
def identity_n(input: list[Value]) -> list[Value]:
    return input


@op("NoOp", "ControlTrigger", shape=no_outputs)
def no_op() -> None:
    pass
