"""Attribute values as plain Python, to and from `AttrValue`.

int, float and bool are themselves, a string is `str` (with surrogate escapes), a type is `DType`,
a tensor is a read-only array, and a list is a tuple.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import DType
from tfhost.graph.protos.graph_pb2 import AttrValue, NameAttrList, TensorProto, TensorShapeProto
from tfhost.graph.tensors import (
    ImpliedBytes,
    Shape,
    decode_shape,
    decode_tensor,
    encode_shape,
    encode_tensor,
    read_only,
)

Attrs = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class ShapeAttr:
    """Tells a shape from a list of integers."""

    dims: Shape


@dataclass(frozen=True, slots=True)
class FunctionAttr:
    name: str
    attrs: Attrs = field(default_factory=dict, hash=False)


@dataclass(frozen=True, slots=True)
class OpaqueAttr:
    """A serialized `AttrValue` that has no Python form here, kept so that it can be saved."""

    encoded: bytes


def to_bytes(text: str) -> bytes:
    """The exact bytes of a string attribute."""
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def functions_named(attrs: Attrs) -> Iterator[str]:
    for value in attrs.values():
        for item in value if isinstance(value, tuple) else (value,):
            if not isinstance(item, FunctionAttr):
                break
            yield item.name
            yield from functions_named(item.attrs)


def coerce_attr(value: Any, kind: str) -> Any:
    """A caller's value in the form used for an attribute of `kind`, such as "list(int)"."""
    if kind.startswith("list("):
        if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
            raise InvalidArgumentError(f"expected a {kind}, not {value!r}")
        return tuple([coerce_attr(item, kind[5:-1]) for item in value])
    match kind, value:
        case "type", _:
            return dtypes.as_dtype(value)
        case "string", str():
            return value
        case "string", bytes():
            return to_text(value)
        case "int", int() | np.integer():
            return int(value)
        case "float", int() | float() | np.integer() | np.floating():
            return float(np.float32(value))
        case "bool", bool() | np.bool_():
            return bool(value)
        case ("shape", ShapeAttr()) | ("func", FunctionAttr()) | ("tensor", OpaqueAttr()):
            return value
        case "shape", None:
            return ShapeAttr(None)
        case "shape", list() | tuple() | np.ndarray():
            return ShapeAttr(tuple(None if n is None or n < 0 else int(n) for n in value))
        case "func", str():
            return FunctionAttr(value)
        case "tensor", np.ndarray() | np.generic():
            return read_only(np.asarray(value))
    raise InvalidArgumentError(f"expected a value of kind {kind}, not {value!r}")


def decode_attr(proto: AttrValue, implied: ImpliedBytes | None = None) -> Any:
    kind = proto.WhichOneof("value")
    if kind == "type":
        return dtypes.from_number(proto.type)
    if kind == "list":
        for descriptor, items in proto.list.ListFields():
            if descriptor.name == "shape" and len(items) == 1:
                return _decode_one_shape(items[0].SerializeToString())
            if descriptor.name == "tensor" and not all(map(_has_array_form, items)):
                return OpaqueAttr(proto.SerializeToString())
            return tuple([_decode_item(descriptor.name, item, implied) for item in items])
        return ()
    if kind in (None, "placeholder") or (kind == "tensor" and not _has_array_form(proto.tensor)):
        return OpaqueAttr(proto.SerializeToString())
    return _decode_item(kind, getattr(proto, kind), implied)


@functools.lru_cache(maxsize=1024)
def _decode_one_shape(data: bytes) -> tuple[ShapeAttr]:
    """Nearly every node of a SavedModel records its output's shape, and few of those differ."""
    return (ShapeAttr(decode_shape(TensorShapeProto.FromString(data))),)


def _has_array_form(tensor: TensorProto) -> bool:
    dtype = dtypes.from_number(tensor.dtype)
    return dtype.kind != "?" and not dtype.is_handle


def _decode_item(kind: str, item: Any, implied: ImpliedBytes | None) -> Any:
    match kind:
        case "s":
            return to_text(item)
        case "type":
            return dtypes.from_number(item)
        case "shape":
            return ShapeAttr(decode_shape(item))
        case "tensor":
            return decode_tensor(item, implied)
        case "func":
            attrs = {name: decode_attr(value, implied) for name, value in item.attr.items()}
            return FunctionAttr(item.name, attrs)
    return item


def encode_attr(value: Any, into: AttrValue) -> None:
    match value:
        case DType():
            into.type = value.number  # type: ignore[assignment]
        case bool():
            into.b = value
        case int():
            into.i = value
        case float():
            into.f = value
        case str():
            into.s = to_bytes(value)
        case tuple():
            into.list.SetInParent()
            for item in value:
                _append_item(item, into.list)
        case ShapeAttr():
            encode_shape(value.dims, into.shape)
        case np.ndarray():
            encode_tensor(value, into.tensor)
        case FunctionAttr():
            _encode_function(value, into.func)
        case OpaqueAttr():
            into.MergeFromString(value.encoded)
        case _:
            raise InvalidArgumentError(f"{value!r} cannot be an attribute's value")


def _append_item(item: Any, into: AttrValue.ListValue) -> None:
    single = AttrValue()
    encode_attr(item, single)
    kind = str(single.WhichOneof("value"))
    getattr(into, kind).append(getattr(single, kind))


def _encode_function(function: FunctionAttr, into: NameAttrList) -> None:
    into.name = function.name
    for name, value in function.attrs.items():
        encode_attr(value, into.attr[name])
