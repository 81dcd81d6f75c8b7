"""An op's signature: its inputs, outputs and attributes (TensorFlow's `OpDef`)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.attrs import (
    Attrs,
    FunctionAttr,
    OpaqueAttr,
    ShapeAttr,
    decode_attr,
    encode_attr,
)
from tfhost.graph.dtypes import DType
from tfhost.graph.protos.graph_pb2 import OpDef

MAX_LIST_LENGTH = 1 << 20

_PYTHON_TYPES: dict[str, Any] = {
    "type": DType,
    "string": str,
    "int": int,
    "float": float,
    "bool": bool,
    "shape": ShapeAttr,
    "func": FunctionAttr,
    "tensor": (np.ndarray, OpaqueAttr),
}


@dataclass(frozen=True, slots=True)
class Arg:
    """An input or output. It is a list of tensors if it has a number or type list attribute."""

    name: str
    dtype: DType | None = None
    type_attr: str = ""
    number_attr: str = ""
    type_list_attr: str = ""
    is_ref: bool = False

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def dtypes(self, attrs: Attrs) -> Sequence[DType]:
        """The type of each of its tensors, on a node with these attributes."""
        if self.type_list_attr:
            types: Sequence[DType] = _required(attrs, self.type_list_attr, tuple)
            return types
        dtype = self.dtype or _required(attrs, self.type_attr, DType)
        if not self.number_attr:
            return (dtype,)
        count: int = _required(attrs, self.number_attr, int)
        if not 0 <= count <= MAX_LIST_LENGTH:
            raise InvalidArgumentError(f"attribute {self.number_attr!r} cannot be {count}")
        return (dtype,) * count


def _required(attrs: Attrs, name: str, expected: type) -> Any:
    value = attrs.get(name)
    if not isinstance(value, expected):
        problem = "is missing" if value is None else f"cannot be {value!r}"
        raise InvalidArgumentError(f"attribute {name!r} {problem}")
    return value


@dataclass(frozen=True, slots=True)
class Attr:
    name: str
    kind: str
    default: Any = None
    allowed: tuple[Any, ...] = ()
    minimum: int | None = None

    def check(self, value: Any) -> None:
        if value is None:
            raise InvalidArgumentError(f"attribute {self.name!r} is missing")
        is_list = self.kind.startswith("list(")
        expected = _PYTHON_TYPES[self.kind[5:-1] if is_list else self.kind]
        items = value if isinstance(value, tuple) else (value,)
        for item in items:
            if not isinstance(item, expected):
                raise InvalidArgumentError(f"attribute {self.name!r} is not of kind {self.kind}")
            if self.allowed and item not in self.allowed:
                choices = ", ".join(map(repr, self.allowed))
                raise InvalidArgumentError(
                    f"attribute {self.name!r} is {item!r}, and must be one of: {choices}"
                )
        if is_list != isinstance(value, tuple):
            raise InvalidArgumentError(f"attribute {self.name!r} is not of kind {self.kind}")
        if self.minimum is not None and (len(value) if is_list else value) < self.minimum:
            unit = " items" if is_list else ""
            raise InvalidArgumentError(
                f"attribute {self.name!r} is {value!r}, and needs at least {self.minimum}{unit}"
            )


@dataclass(frozen=True)
class OpSignature:
    name: str
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    attrs: dict[str, Attr]
    is_stateful: bool = False
    is_commutative: bool = False
    is_aggregate: bool = False
    allows_uninitialized_input: bool = False

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: a.default for name, a in self.attrs.items() if a.default is not None}

    def input_dtypes(self, attrs: Attrs) -> list[DType]:
        return [dtype for arg in self.inputs for dtype in arg.dtypes(attrs)]

    def output_dtypes(self, attrs: Attrs) -> list[DType]:
        return [dtype for arg in self.outputs for dtype in arg.dtypes(attrs)]

    def check_attrs(self, attrs: Attrs) -> None:
        for name, attr in self.attrs.items():
            attr.check(attrs.get(name))

    def infer_attrs(self, inputs: Sequence[DType | Sequence[DType]]) -> dict[str, Any]:
        """The attributes that follow from the inputs' types, given one entry per input `Arg`."""
        inferred: dict[str, Any] = {}

        def settle(arg: Arg, name: str, value: Any) -> None:
            if inferred.setdefault(name, value) != value:
                raise InvalidArgumentError(
                    f"input {arg.name!r} of {self.name} makes {name} {value}, "
                    f"and an earlier input made it {inferred[name]}"
                )

        for arg, given in zip(self.inputs, inputs, strict=True):
            types = (given,) if isinstance(given, DType) else tuple(given)
            if arg.type_list_attr:
                settle(arg, arg.type_list_attr, types)
                continue
            if arg.number_attr:
                settle(arg, arg.number_attr, len(types))
            for dtype in types:
                if arg.type_attr:
                    settle(arg, arg.type_attr, dtype)
                elif dtype is not arg.dtype:
                    raise InvalidArgumentError(
                        f"input {arg.name!r} of {self.name} must be {arg.dtype}, not {dtype}"
                    )
        return inferred

    @classmethod
    def from_op_def(cls, proto: OpDef) -> OpSignature:
        attrs = [
            Attr(
                attr.name,
                attr.type,
                decode_attr(attr.default_value) if attr.HasField("default_value") else None,
                decode_attr(attr.allowed_values) if attr.HasField("allowed_values") else (),
                attr.minimum if attr.has_minimum else None,
            )
            for attr in proto.attr
        ]
        return cls(
            proto.name,
            tuple(map(_decode_arg, proto.input_arg)),
            tuple(map(_decode_arg, proto.output_arg)),
            {attr.name: attr for attr in attrs},
            **{flag: getattr(proto, flag) for flag in FLAGS},
        )

    def to_op_def(self) -> OpDef:
        proto = OpDef(
            name=self.name,
            input_arg=map(_encode_arg, self.inputs),
            output_arg=map(_encode_arg, self.outputs),
            **{flag: getattr(self, flag) for flag in FLAGS},
        )
        for attr in self.attrs.values():
            has_minimum = attr.minimum is not None
            added = proto.attr.add(
                name=attr.name, type=attr.kind, has_minimum=has_minimum, minimum=attr.minimum
            )
            if attr.default is not None:
                encode_attr(attr.default, added.default_value)
            if attr.allowed:
                encode_attr(tuple(dict.fromkeys(attr.allowed)), added.allowed_values)
        return proto


FLAGS = ("is_stateful", "is_commutative", "is_aggregate", "allows_uninitialized_input")


def _decode_arg(arg: OpDef.ArgDef) -> Arg:
    dtype = dtypes.without_reference(arg.type) if arg.type else None
    return Arg(arg.name, dtype, arg.type_attr, arg.number_attr, arg.type_list_attr, arg.is_ref)


def _encode_arg(arg: Arg) -> OpDef.ArgDef:
    return OpDef.ArgDef(
        name=arg.name,
        type=arg.dtype.number if arg.dtype else 0,  # type: ignore[arg-type]
        type_attr=arg.type_attr,
        number_attr=arg.number_attr,
        type_list_attr=arg.type_list_attr,
        is_ref=arg.is_ref,
    )
