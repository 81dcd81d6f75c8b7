"""Builds and edits graphs for users. Unlike `make_node`, it infers types and checks everything."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from tfhost.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tfhost.graph import dtypes
from tfhost.graph.arrays import copy_as_constant
from tfhost.graph.attrs import ShapeAttr, coerce_attr, functions_named
from tfhost.graph.catalog import known_ops
from tfhost.graph.dtypes import DType
from tfhost.graph.interface import find_tensor
from tfhost.graph.model import ModelDef
from tfhost.graph.signature import OpSignature
from tfhost.graph.structure import Graph, Node, Ref, fill_defaults
from tfhost.graph.traversal import find_node, suggestions, topological_order

# A tensor: a name such as "split:1", `node.output(1)`, or a node for its first output.
Input = str | Ref | Node

# TensorFlow's rule. It refuses a graph that has any other name.
_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./>-]*")
_INT64_LIMIT = 1 << 63
_KIND_OF_TYPE = {bool: "bool", int: "int", float: "float", str: "string", bytes: "string"}


class GraphEditor:
    """A working copy of a graph's nodes. Made by `Graph.edit`.

    A call that raises changes nothing.
    """

    def __init__(self, graph: Graph) -> None:
        self._original = graph
        self._nodes = dict(graph.nodes)
        self._draft = replace(graph, nodes=self._nodes)

    def add(
        self,
        op: str,
        name: str,
        inputs: Sequence[Input] = (),
        /,
        *,
        controls: Sequence[str | Node] = (),
        **attrs: Any,
    ) -> Node:
        """Adds a node. Attributes that follow from the inputs, such as `T`, may be left out."""
        if not isinstance(name, str) or not _NODE_NAME.fullmatch(name):
            raise InvalidArgumentError(
                f"{name!r} cannot name a node: start with a letter, a digit or a dot, "
                "and go on with those or _ / - >"
            )
        if name in self._nodes:
            raise AlreadyExistsError(f"the graph already has a node {name!r}")
        blank = Node(name, op)
        if not isinstance(op, str) or self._draft.signature_of(blank) is None:
            raise NotFoundError(f"there is no op {op!r}{suggestions(str(op), known_ops())}")
        return self._put(blank, inputs, controls, attrs)

    def constant(self, name: str, value: Any, dtype: Any = None) -> Node:
        """Adds a `Const` that holds a copy of the value, typed as by `tfhost.constant`."""
        given = {} if dtype is None else {"dtype": dtype}
        return self.add("Const", name, value=value, **given)

    def update(
        self,
        node: str | Node,
        inputs: Sequence[Input] | None = None,
        /,
        *,
        controls: Sequence[str | Node] | None = None,
        **attrs: Any,
    ) -> Node:
        """Changes what is given, and infers again the attributes that follow from the inputs."""
        old = self._find(node)
        return self._put(
            old,
            old.inputs if inputs is None else inputs,
            old.controls if controls is None else controls,
            attrs,
        )

    def redirect(self, old: Input, new: Input) -> None:
        """Makes the nodes that read `old` read `new`, except those that `new` is computed from."""
        source, target = self._tensor(old), self._tensor(new)
        upstream = {node.name for node in topological_order(self._nodes, [target.node])}
        for node in self._nodes.values():
            if source in node.inputs and node.name not in upstream:
                inputs = tuple(target if ref == source else ref for ref in node.inputs)
                self._nodes[node.name] = replace(node, inputs=inputs)

    def remove(self, *nodes: str | Node) -> None:
        """Removes nodes. By `finish`, their names must be unused or belong to new nodes."""
        for name in {self._find(node).name for node in nodes}:
            del self._nodes[name]

    def finish(self) -> Graph:
        """Checks that the nodes fit together, and returns them as a new graph."""
        nodes, before = dict(self._nodes), self._original.nodes
        for name in _names_in_use(ModelDef.of(self._original)):
            if name in before and name not in nodes:
                raise InvalidArgumentError(
                    f"node {name!r} was removed, and the model's signatures or set-up need it"
                )
        changed = {name for name, node in nodes.items() if before.get(name) is not node}
        affected = set(changed)
        for node in topological_order(nodes):
            sources = {ref.node for ref in node.inputs}
            if node.name in changed or not changed.isdisjoint(sources):
                with _blaming(str(node)):
                    self._check_inputs(node)
            if node.name in changed or not affected.isdisjoint(sources):
                affected.add(node.name)
                nodes[node.name] = _without_recorded_shapes(node)
        return replace(self._original, nodes=nodes)

    def _find(self, node: str | Node) -> Node:
        if not isinstance(node, str | Node):
            raise InvalidArgumentError(f"expected a node or its name, not {node!r}")
        return find_node(self._nodes, node if isinstance(node, str) else node.name)

    def _tensor(self, given: Input) -> Ref:
        if not isinstance(given, Input):
            raise InvalidArgumentError(
                f"an input is a node or a tensor's name, not a {type(given).__name__}; "
                "add a value with `constant` first"
            )
        return find_tensor(self._draft, given.output() if isinstance(given, Node) else given).ref

    def _input_types(self, node: Node) -> list[DType | None]:
        return [find_tensor(self._draft, ref).dtype for ref in node.inputs]

    def _put(
        self,
        old: Node,
        inputs: Sequence[Input],
        controls: Sequence[str | Node],
        given: Mapping[str, Any],
    ) -> Node:
        signature = self._draft.signature_of(old)
        with _blaming(str(old)):
            node = replace(
                old,
                inputs=tuple(map(self._tensor, _as_list(inputs, "inputs"))),
                controls=tuple(self._find(each).name for each in _as_list(controls, "controls")),
            )
            changes = _convert_attrs(old, signature, given)
            for name in set(functions_named(changes)) - self._draft.functions.keys():
                hint = suggestions(name, self._draft.functions)
                raise NotFoundError(f"the graph has no function {name!r}{hint}")
            attrs = {key: value for key, value in old.attrs.items() if key not in old.defaulted}
            if signature:
                attrs |= _infer_attrs(signature, self._input_types(node), changes, attrs)
            attrs |= changes
            node = replace(node, attrs=attrs, defaulted=fill_defaults(signature, attrs))
            if signature:
                signature.check_attrs(attrs)
            self._check_inputs(node)
        self._nodes[node.name] = node
        return node

    def _check_inputs(self, node: Node) -> None:
        actual = self._input_types(node)
        signature = self._draft.signature_of(node)
        if signature is None:
            return
        expected = signature.input_dtypes(node.attrs)
        if len(actual) != len(expected):
            raise _wrong_count(signature, len(actual))
        for ref, found, needed in zip(node.inputs, actual, expected, strict=True):
            if found is not None and found is not needed:
                raise InvalidArgumentError(f"its input {str(ref)!r} must be {needed}, not {found}")


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (InvalidArgumentError, NotFoundError) as error:
        raise error.within(place) from None


def _as_list(items: Any, role: str) -> Sequence[Any]:
    if isinstance(items, Ref) or not isinstance(items, list | tuple):
        raise InvalidArgumentError(f"its {role} must be a list, not a {type(items).__name__}")
    return items


def _names_in_use(model: ModelDef) -> Iterable[str]:
    for signature in model.signatures.values():
        for info in (*signature.inputs.values(), *signature.outputs.values()):
            yield info.ref.node
    yield from model.init_targets
    yield from (ref.node for ref in model.assets)
    if model.restore:
        yield from (model.restore.target, model.restore.prefix_input.node)


def _without_recorded_shapes(node: Node) -> Node:
    """TensorFlow trusts `_output_shapes`, which an edit upstream may have made wrong."""
    if "_output_shapes" not in node.attrs:
        return node
    return replace(node, attrs={k: v for k, v in node.attrs.items() if k != "_output_shapes"})


def _wrong_count(signature: OpSignature, count: int) -> InvalidArgumentError:
    names = [f"{arg.name}..." if arg.is_list else arg.name for arg in signature.inputs]
    return InvalidArgumentError(f"its inputs are [{', '.join(names)}], and it was given {count}")


def _infer_attrs(
    signature: OpSignature,
    types: Sequence[DType | None],
    given: Mapping[str, Any],
    earlier: Mapping[str, Any],
) -> dict[str, Any]:
    """The attributes that follow from the inputs. An unknown op's output has the type None."""
    inferred: dict[str, Any] = {}
    lengths = _list_lengths(signature, len(types), given, earlier)
    start = 0
    for arg in signature.inputs:
        group = types[start : start + lengths.get(arg.number_attr or arg.type_list_attr, 1)]
        start += len(group)
        if arg.number_attr:
            inferred[arg.number_attr] = len(group)
        if arg.type_list_attr and all(group):
            inferred.setdefault(arg.type_list_attr, tuple(group))
        if arg.type_attr and any(group):
            inferred.setdefault(arg.type_attr, next(filter(None, group)))
    return inferred


def _list_lengths(
    signature: OpSignature, count: int, given: Mapping[str, Any], earlier: Mapping[str, Any]
) -> dict[str, int]:
    """The length of each list among the inputs, by the attribute that sets it."""
    uses = Counter(arg.number_attr or arg.type_list_attr for arg in signature.inputs)
    spare = count - uses.pop("", 0)
    if len(uses.keys() - given.keys()) > 1:
        # The number of inputs can settle only one length.
        given = {**signature.defaults, **earlier, **given}
    known = {name: given[name] for name in uses.keys() & given.keys()}
    lengths = {name: n if isinstance(n, int) else len(n) for name, n in known.items()}
    spare -= sum(uses[name] * length for name, length in lengths.items())
    unknown = [name for name in uses if name not in lengths]
    if len(unknown) > 1:
        raise InvalidArgumentError(f"it has several lists of inputs; give {' and '.join(unknown)}")
    if unknown and spare >= 0:
        lengths[unknown[0]], spare = divmod(spare, uses[unknown[0]])
    if spare:
        raise _wrong_count(signature, count)
    return lengths


def _convert_attrs(
    node: Node, signature: OpSignature | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    declared = signature.attrs if signature else {}
    converted: dict[str, Any] = {}
    for key, value in given.items():
        if signature and key not in declared and not key.startswith("_"):
            raise InvalidArgumentError(f"it has no attribute {key!r}{suggestions(key, declared)}")
        with _blaming(f"attribute {key!r}"):
            if node.op != "Const" or key != "value":
                kind = declared[key].kind if key in declared else _guess_kind(value)
                converted[key] = _convert(value, kind)
    if node.op == "Const" and given.keys() & {"value", "dtype"}:
        # A constant's value and type must agree, whichever of them is given.
        dtype = converted.get("dtype", node.attrs.get("dtype"))
        with _blaming("attribute 'value'"):
            array = copy_as_constant(given.get("value", node.attrs.get("value")), dtype)
        converted |= {"value": array, "dtype": dtype or dtypes.from_numpy(array.dtype)}
    return converted


def _guess_kind(value: Any) -> str:
    """For an attribute that no signature declares."""
    if isinstance(value, list | tuple):
        return f"list({_guess_kind(value[0]) if value else 'int'})"
    if isinstance(value, DType | np.ndarray):
        return "type" if isinstance(value, DType) else "tensor"
    if type(value) not in _KIND_OF_TYPE:
        raise InvalidArgumentError(f"{value!r} cannot be an attribute's value")
    return _KIND_OF_TYPE[type(value)]


def _convert(value: Any, kind: str) -> Any:
    """`coerce_attr`, which also takes plain values for a tensor, and refuses likely mistakes."""
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    is_sequence = is_array or isinstance(value, list | tuple | range)
    if kind.startswith("list("):
        if not is_sequence or "list" in kind[5:]:
            raise InvalidArgumentError(f"expected a {kind}, not {value!r}")
        return tuple(_convert(item, kind[5:-1]) for item in value)
    if kind == "tensor":
        return copy_as_constant(value)
    if kind == "type" and (value is None or isinstance(value, int) or is_sequence):
        raise InvalidArgumentError(f"{value!r} is not an element type")
    if kind == "int" and not _is_int64(value):
        raise InvalidArgumentError(f"expected a 64-bit integer, not {value!r}")
    if kind == "shape" and not (value is None or isinstance(value, ShapeAttr)):
        if not is_sequence or not all(n is None or (_is_int64(n) and n >= -1) for n in value):
            raise InvalidArgumentError(f"expected a shape such as [None, 3], not {value!r}")
        value = tuple(value)
    return coerce_attr(value, kind)


def _is_int64(value: Any) -> bool:
    is_integer = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_integer and -_INT64_LIMIT <= int(value) < _INT64_LIMIT
