"""The Python values that a SavedModel records: nests of tensor specs and plain values."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Iterator, Mapping
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

from tfhost.errors import DataLossError
from tfhost.graph import dtypes
from tfhost.graph.dtypes import DType
from tfhost.graph.protos.model_pb2 import FunctionSpec, StructuredValue, TypeSpecProto
from tfhost.graph.specs import CompositeSpec, TensorShape, TensorSpec
from tfhost.graph.tensors import MAX_RANK, decode_shape, decode_tensor, format_shape

_MAX_PARTS = 1 << 16


def decode_value(proto: StructuredValue) -> Any:
    kind = proto.WhichOneof("kind")
    value: Any = getattr(proto, kind) if kind else None
    match kind:
        case "none_value":
            return None
        case "list_value":
            return list(map(decode_value, value.values))
        case "tuple_value":
            return tuple(map(decode_value, value.values))
        case "dict_value":
            return {key: decode_value(value.fields[key]) for key in sorted(value.fields)}
        case "named_tuple_value":
            make = _named_tuple(value.name, tuple(pair.key for pair in value.values))
            return make(*(decode_value(pair.value) for pair in value.values))
        case "tensor_shape_value":
            return TensorShape.of(decode_shape(value))
        case "tensor_dtype_value":
            return dtypes.without_reference(value)
        case "tensor_spec_value" | "bounded_tensor_spec_value":
            return TensorSpec(decode_shape(value.shape), value.dtype, value.name or None)
        case "type_spec_value":
            return _decode_type_spec(value)
        case "tensor_value" | "numpy_value":
            return decode_tensor(value)
    return value


@lru_cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    try:
        return namedtuple(name, fields, rename=True)
    except ValueError:
        raise DataLossError(f"{name!r} cannot be the name of a named tuple") from None


def _decode_type_spec(proto: TypeSpecProto) -> CompositeSpec:
    indices = TensorSpec([None], dtypes.int64)
    kind = proto.type_spec_class
    match decode_value(proto.type_state):
        case (TensorShape() | None as shape, DType() as dtype) if kind == proto.SPARSE_TENSOR_SPEC:
            rank = None if shape is None else len(shape)
            parts = TensorSpec([None, rank], dtypes.int64), TensorSpec([None], dtype), indices
            return CompositeSpec("sparse", shape, dtype, parts)
        case (TensorShape() | None as shape, DType() as dtype, int(rank), DType() as splits):
            if kind == proto.RAGGED_TENSOR_SPEC and 0 < rank <= MAX_RANK:
                values = TensorSpec(shape and (None, *shape[rank + 1 :]), dtype)
                levels = [TensorSpec([None], splits)] * rank
                return CompositeSpec("ragged", shape, dtype, (values, *levels))
    count = min(proto.num_flat_components or 1, _MAX_PARTS)
    return CompositeSpec(proto.type_spec_class_name, None, None, (None,) * count)


def decode_parameters(spec: FunctionSpec) -> Signature | None:
    """The Python function's parameters, without `self`. None if the model does not tell."""
    given = decode_value(spec.fullargspec)
    try:
        names, defaults = given.args, given.defaults or ()
        values = dict(zip(reversed(names), reversed(defaults), strict=False))
        values |= given.kwonlydefaults or {}
        kinds = [
            (names[spec.is_method or names[:1] == ["self"] :], Parameter.POSITIONAL_OR_KEYWORD),
            ([given.varargs] if given.varargs else [], Parameter.VAR_POSITIONAL),
            (given.kwonlyargs or [], Parameter.KEYWORD_ONLY),
            ([given.varkw] if given.varkw else [], Parameter.VAR_KEYWORD),
        ]
        return Signature(
            [
                Parameter(name, kind, default=values.get(name, Parameter.empty))
                for group, kind in kinds
                for name in group
            ]
        )
    except (AttributeError, TypeError, ValueError):
        return None


def leaves_by_path(structure: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """In the order of `nest.flatten`, each with the keys, fields and positions that lead to it."""
    if isinstance(structure, Mapping):
        items: Any = sorted(structure.items(), key=lambda item: str(item[0]))
    elif isinstance(structure, list | tuple):
        items = zip(getattr(structure, "_fields", range(len(structure))), structure, strict=True)
    else:
        yield path, structure
        return
    for key, item in items:
        yield from leaves_by_path(item, (*path, key))


def describe(value: Any) -> str:
    """A nest as Python would print it, with each tensor or spec as its type and shape."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {describe(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        shown = [*map(describe, value[:8]), *["..."] * (len(value) > 8)]
        return ("[{}]" if isinstance(value, list) else "({})").format(", ".join(shown))
    if isinstance(value, CompositeSpec):
        return str(value)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{value.dtype} {format_shape(value.shape)}"
    return f"{value!r:.80}"
