"""`tfhost.raw_ops`: each op as a function, as in `tf.raw_ops`."""

from __future__ import annotations

import inspect
from collections import namedtuple
from collections.abc import Hashable, Sequence
from typing import Any

from tfhost.eager.core import providers
from tfhost.eager.core.context import context
from tfhost.eager.core.conversion import convert, declared_type
from tfhost.eager.core.dispatch import apply
from tfhost.eager.core.operations import Primitive, cached
from tfhost.eager.core.tensor import Operand, Tensor
from tfhost.environment import clear_eager_caches
from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes, make_node
from tfhost.graph.arrays import python_type
from tfhost.graph.catalog import known_ops, on_redefinition
from tfhost.graph.dtypes import DType
from tfhost.graph.signature import Arg, Attr, OpSignature
from tfhost.graph.traversal import suggestions
from tfhost.host import default_environment

_REDUCTIONS = ("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
# Where tf.raw_ops has other names than the op's signature. Both are accepted.
_ALIASES: dict[str, dict[str, str]] = {
    **{op: {"axis": "reduction_indices"} for op in _REDUCTIONS},
    "ExpandDims": {"axis": "dim"},
    "Select": {"x": "t", "y": "e"},
    "Split": {"axis": "split_dim"},
    "SplitV": {"axis": "split_dim"},
    "Squeeze": {"axis": "squeeze_dims"},
    "Where": {"condition": "input"},
}


class _RawOp:
    """Takes the inputs by name or position, and the attributes that their types leave open."""

    def __init__(self, signature: OpSignature) -> None:
        self.__name__ = signature.name
        self._signature = signature
        self._aliases = _ALIASES.get(signature.name)
        self._input_names = [arg.name for arg in signature.inputs]
        self._takes_lists = any(arg.is_list for arg in signature.inputs)
        self._has_one_output = len(signature.outputs) == 1 and not signature.outputs[0].is_list
        names = [arg.name for arg in signature.outputs]
        self._result = namedtuple(signature.name, names, rename=True) if names[1:] else None

    def __call__(self, /, *given: Any, name: str | None = None, **attrs: Any) -> Any:
        if self._aliases:
            attrs = {self._aliases.get(key, key): value for key, value in attrs.items()}
        inputs = list(given)
        try:
            inputs += map(attrs.pop, self._input_names[len(given) :])
        except KeyError as missing:
            raise InvalidArgumentError(f"{self.__name__} needs the input {missing}") from None

        # Plain tensors of types that were seen before need neither conversion nor checks.
        types = [tensor.dtype for tensor in inputs if type(tensor) is Tensor]
        operation = None
        if len(types) == len(inputs) and not self._takes_lists:
            key = _key(self, types, attrs) if attrs else (self, *types)
            operation = default_environment().eager_cache.get(key)
        if operation is None:
            operation, inputs = self._resolve(inputs, attrs)

        if name and context.trace:
            context.trace.next_name = name
        outputs = apply(operation, inputs)
        return outputs[0] if self._has_one_output else self._grouped(operation, outputs)

    def _resolve(self, given: list[Any], attrs: dict[str, Any]) -> tuple[Primitive, list[Tensor]]:
        args = self._signature.inputs
        if len(given) > len(args):
            raise InvalidArgumentError(
                f"{self.__name__} takes {len(args)} inputs; give its attributes by name"
            )
        groups = [self._items(arg, value) for arg, value in zip(args, given, strict=True)]
        chosen = self._choose_types(groups, attrs)
        tensors = []
        for arg, group in zip(args, groups, strict=True):
            try:
                dtype = arg.dtype or chosen.get(arg.type_attr)
                tensors.append([convert(item, dtype) for item in group])
            except InvalidArgumentError as error:
                raise error.within(f"input {arg.name!r} of {self.__name__}") from None
        types = [tuple([tensor.dtype for tensor in group]) for group in tensors]
        key = _key(self, types if self._takes_lists else [only for (only,) in types], attrs)
        operation = cached(key, lambda: self._specialise(types, attrs))
        return operation, [tensor for group in tensors for tensor in group]

    def _items(self, arg: Arg, value: Any) -> Sequence[Any]:
        if arg.is_ref:
            raise InvalidArgumentError(f"{self.__name__} takes a TF1 reference: use a Variable")
        if not arg.is_list:
            return (value,)
        if not isinstance(value, list | tuple):
            raise InvalidArgumentError(f"input {arg.name!r} of {self.__name__} must be a list")
        return value

    def _choose_types(self, groups: list[Sequence[Any]], attrs: dict[str, Any]) -> dict[str, DType]:
        sharing: dict[str, list[Any]] = {}
        for arg, group in zip(self._signature.inputs, groups, strict=True):
            if arg.type_attr:
                sharing.setdefault(arg.type_attr, []).extend(group)
        return {
            name: dtypes.as_dtype(attrs[name])
            if attrs.get(name)
            else _shared_type(self._signature.attrs[name], values)
            for name, values in sharing.items()
            if values
        }

    def _specialise(self, types: list[tuple[DType, ...]], attrs: dict[str, Any]) -> Primitive:
        signature = self._signature
        for key in attrs.keys() - signature.attrs.keys():
            if key in self._input_names:
                raise InvalidArgumentError(f"{signature.name} was given the input {key!r} twice")
            hint = suggestions(key, [*self._input_names, *signature.attrs])
            raise InvalidArgumentError(f"{signature.name} has no input or attribute {key!r}{hint}")
        # None asks for the default, except that it is also how an unknown shape is written.
        given = {
            k: v for k, v in attrs.items() if v is not None or signature.attrs[k].kind == "shape"
        }
        node = make_node(signature.name, signature.name, **given | signature.infer_attrs(types))
        try:
            signature.check_attrs(node.attrs)
        except InvalidArgumentError as error:
            raise error.within(signature.name) from None
        return Primitive(node, signature)

    def _grouped(self, operation: Primitive, outputs: list[Tensor]) -> Any:
        remaining = iter(outputs)
        groups = [
            [next(remaining) for _ in arg.dtypes(operation.node.attrs)]
            if arg.is_list
            else next(remaining)
            for arg in self._signature.outputs
        ]
        return self._result(*groups) if self._result else next(iter(groups), None)

    @property
    def __signature__(self) -> inspect.Signature:
        """For `help`, and for completion in an editor."""
        parameter, signature = inspect.Parameter, self._signature
        inferred = {
            name
            for arg in signature.inputs
            for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)
        }
        names = self._input_names + [name for name in signature.attrs if name not in inferred]
        return inspect.Signature(
            [
                parameter(
                    n, parameter.KEYWORD_ONLY, default=signature.defaults.get(n, parameter.empty)
                )
                for n in names
            ]
        )

    def __repr__(self) -> str:
        return f"<tfhost.raw_ops.{self.__name__}{self.__signature__}>"


def _key(op: _RawOp, types: Sequence[Hashable], attrs: dict[str, Any]) -> Hashable:
    return (op, *types, *[(name, _frozen(value)) for name, value in attrs.items()])


def _frozen(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    # An unhashable attribute, such as an array, gets a key that never matches.
    return (type(value), value) if isinstance(value, Hashable) else object()


def _shared_type(attr: Attr, values: list[Any]) -> DType:
    """For the inputs of one type attribute: a tensor decides, then an array, then the numbers."""
    for value in values:
        if isinstance(value, Operand):
            return value.dtype
    if declared := declared_type(values):
        return declared
    if attr.default and all(isinstance(value, list | tuple) and not value for value in values):
        return dtypes.as_dtype(attr.default)
    found = max(map(python_type, values), key=lambda t: ("biufcO".index(t.kind), t.number))
    if attr.default and attr.default.kind == found.kind and found is not dtypes.int64:
        return dtypes.as_dtype(attr.default)
    if not attr.allowed or found in attr.allowed:
        return found
    usual = (dtypes.float32, dtypes.int32, dtypes.complex64)
    return next((dtype for dtype in usual if dtype in attr.allowed), found)


class _NoSuchOpError(InvalidArgumentError, AttributeError):
    pass


class _RawOps:
    """Every registered op, plugins' included: `raw_ops.AddV2(x=a, y=b)`."""

    def __getattr__(self, name: str) -> Any:
        signature = None if name.startswith("__") else providers.signature_of(name)
        if signature is None:
            raise _NoSuchOpError(f"there is no op {name!r}{suggestions(name, known_ops())}")
        return vars(self).setdefault(name, _RawOp(signature))

    def __dir__(self) -> list[str]:
        return known_ops()


raw_ops: Any = _RawOps()


def _forget(op: str) -> None:
    vars(raw_ops).pop(op, None)
    clear_eager_caches()


on_redefinition(_forget)
