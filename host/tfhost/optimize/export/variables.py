"""Turns a graph's weights back into variables, which TensorFlow holds once and without a limit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from tfhost.graph import Node, Ref, make_node, traits
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.checkpoint.sorted_table import masked_crc32c
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.model import ModelDef
from tfhost.graph.restoring import ASSIGNMENTS
from tfhost.graph.structure import Nodes
from tfhost.graph.tensors import byte_chunks, have_same_bits, is_repeated_value, is_same_memory
from tfhost.graph.traversal import predecessors, topological_order
from tfhost.optimize.export.hoisting import hoist_constants
from tfhost.rewrite.names import Names

# A constant past this size is stored as a variable.
LARGE_BYTES = 16 << 10
_KEY_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


class Weights:
    """The tensors of a new checkpoint. One that the old checkpoint has keeps its key."""

    def __init__(self, old: Checkpoint | None, reusable: Iterable[str]) -> None:
        self._old = old
        self._names = Names(key.removesuffix(_KEY_SUFFIX) for key in old or ())
        self._by_checksum: dict[Hashable, list[str]] = {}
        for key in reusable:
            assert old is not None
            self._by_checksum.setdefault((*old.describe(key), old.entry(key).crc32c), []).append(
                key
            )
        self._keys: dict[int, tuple[Array, list[str]]] = {}
        self.reused: set[str] = set()
        self.new: dict[str, tuple[DType, Array]] = {}
        # The key that each variable node is restored from.
        self.restores: dict[str, str] = {}

    def includes(self, node: Node) -> bool:
        value = node.attrs.get("value")
        if node.op != "Const" or not isinstance(value, np.ndarray):
            return False
        kind = node.attrs["dtype"].kind
        if kind in "Oq?":
            return False
        is_large = value.nbytes > LARGE_BYTES and not is_repeated_value(value)
        return is_large or (kind == "f" and bool(self._keys_of(node)))

    def key_for(self, constant: Node) -> str:
        keys = self._keys_of(constant)
        if not keys:
            # TensorFlow's loader of objects insists on this ending.
            name = self._names.fresh(f"optimized/{constant.name.replace('.', '_')}")
            keys.append(name + _KEY_SUFFIX)
            self.new[keys[0]] = constant.attrs["dtype"], constant.attrs["value"]
        self.reused.update(key for key in keys if key not in self.new)
        return keys[0]

    def _keys_of(self, constant: Node) -> list[str]:
        value = constant.attrs["value"]
        if id(value) not in self._keys:
            self._keys[id(value)] = value, self._find_old(constant.attrs["dtype"], value)
        return self._keys[id(value)][1]

    def _find_old(self, dtype: DType, value: Array) -> list[str]:
        if self._old is None or not self._by_checksum or value.dtype == object:
            return []
        if value.nbytes > LARGE_BYTES and is_repeated_value(value):
            return []
        keys = self._by_checksum.get((dtype, value.shape, masked_crc32c(byte_chunks(value))), [])
        # A small constant may equal a variable by chance, and must not follow it when it changes.
        is_match = have_same_bits if value.nbytes > LARGE_BYTES else is_same_memory
        return [key for key in keys if is_match(value, self._old[key])]


def with_variables(model: ModelDef, weights: Weights) -> ModelDef:
    """Fills `weights`. The model that is returned does not restore them yet."""
    model = _without_constant_initialisers(model, weights)
    graph = hoist_constants(model.graph, weights.includes)
    nodes, names = dict(graph.nodes), Names(graph.nodes)
    frames = _frames(graph.nodes)
    handles: dict[str, Ref] = {}

    def add(op: str, name: str, inputs: Iterable[Ref] = (), **attrs: object) -> Ref:
        nodes[name] = make_node(op, name, inputs, **attrs)  # type: ignore[arg-type]
        return Ref(name)

    for node in filter(weights.includes, graph.nodes.values()):
        dtype, key = node.attrs["dtype"], weights.key_for(node)
        if key not in handles:
            name, shape = names.fresh(f"{node.name}/variable"), node.attrs["value"].shape
            handles[key] = add("VarHandleOp", name, dtype=dtype, shape=shape, shared_name=name)
            weights.restores[name] = key
        name = names.fresh(f"{node.name}/read") if node.controls else node.name
        value = add("ReadVariableOp", name, [handles[key]], dtype=dtype)
        for enter in frames.get(node.name, ()):
            attrs = {**enter.attrs, "T": dtype, "is_constant": True}
            attrs = {key: each for key, each in attrs.items() if not key.startswith("_")}
            value = add("Enter", names.fresh(f"{node.name}/enter"), [value], **attrs)
        if node.controls:
            add("Identity", node.name, [value], T=dtype, controls=node.controls)
    return replace(model, graph=replace(graph, nodes=nodes))


def _without_constant_initialisers(model: ModelDef, weights: Weights) -> ModelDef:
    """A variable that the model writes gets its first value from the checkpoint instead."""
    nodes = model.graph.nodes
    used, targets = {name for node in nodes.values() for name in predecessors(node)}, []
    for name in model.init_targets:
        node = nodes[name]
        sources = [nodes[ref.node] for ref in node.inputs]
        if (
            node.op in ASSIGNMENTS
            and name not in used
            and not node.controls
            and sources[0].op in traits.VARIABLE
            and sources[1].op == "Const"
            and isinstance(sources[1].attrs.get("value"), np.ndarray)
        ):
            weights.restores[sources[0].name] = weights.key_for(sources[1])
        else:
            targets.append(name)
    return replace(model, init_targets=tuple(targets))


def _frames(nodes: Nodes) -> dict[str, tuple[Node, ...]]:
    """For each node inside TF1 loops, an Enter of each of those loops, outermost first."""
    frames: dict[str, tuple[Node, ...]] = {}
    for node in topological_order(nodes):
        frame = next((frames[name] for name in predecessors(node) if name in frames), ())
        if node.op in traits.ENTER:
            frame = (*frame, node)
        elif node.op in traits.EXIT:
            frame = frame[:-1]
        if frame:
            frames[node.name] = frame
    return frames
