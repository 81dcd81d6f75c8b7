"""Rebuilds a TF2 model's object graph around its optimized functions and new variables.

Objects keep their positions, which other files refer to. One that has to go is left empty.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from tfhost.graph import Function, Graph, Node, Ref, objects
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.model import ModelDef
from tfhost.graph.protos.graph_pb2 import GraphDef
from tfhost.graph.protos.model_pb2 import SavedObject, SavedObjectGraph, TrackableObjectGraph
from tfhost.graph.renaming import with_functions_renamed
from tfhost.graph.tensors import encode_shape
from tfhost.graph.traversal import called_functions
from tfhost.optimize.export.endpoints import Endpoints, as_function
from tfhost.optimize.export.variables import LARGE_BYTES, Weights
from tfhost.rewrite.names import Names

# Where the user wants less than the whole model, a variable past this size must earn its place.
_SMALL_BYTES = 1 << 10
# The share by which the checkpoint may grow so that every variable and function is kept.
_GROWTH_ALLOWED = 0.02
_NAMES_SHOWN = 4


def has_other_state(saved: SavedObjectGraph) -> bool:
    """Whether the checkpoint holds more than variables, such as a table's contents."""
    return any(node.saveable_objects or node.registered_saver for node in saved.nodes)


class ObjectGraph:
    def __init__(self, model: ModelDef, endpoints: Endpoints, old: Checkpoint) -> None:
        assert model.origin and model.origin.graph
        self._original, self._endpoints, self._old = model.origin.graph, endpoints, old
        self.saved = saved = objects.parse_objects(model.origin.objects)
        self._twins = objects.match_objects(saved, objects.stored_objects(old))
        self._paths = objects.object_paths(saved)
        self._keep_signatures(model.signatures)
        # The checkpoint key of each variable object.
        self.keys = objects.variable_keys(saved, old)
        self.losses: list[str] = []
        self.is_whole = True
        # The name that each optimized function now has.
        self.renames: dict[str, str] = {}
        self._functions: dict[str, Function] = {}
        self._dropped: set[int] = set()

    def _keep_signatures(self, names: Iterable[str]) -> None:
        kept = set(names)
        for node in self.saved.nodes:
            if node.user_object.identifier == "signature_map":
                _retain(node.children, [c for c in node.children if c.local_name in kept])

    def rebuild(self, graph: Graph, weights: Weights, *, keeps_all: bool) -> Graph:
        """Returns the graph with its functions renamed, so that the originals can join them."""
        names = Names([*self._original.functions, *graph.functions])
        graph = with_functions_renamed(
            graph, {name: names.fresh(f"{name}_optimized") for name in graph.functions}
        )
        if not keeps_all:
            self._drop_variables(graph, weights)
        self._add_endpoints(graph, weights, names)
        self._drop_functions()
        self._remove_dropped()
        return graph

    def _bound_by(self, traces: Iterable[str]) -> set[int]:
        known = self.saved.concrete_functions
        return {n for trace in traces if trace in known for n in known[trace].bound_inputs}

    def _bytes_of(self, key: str) -> int:
        dtype, shape = self._old.describe(key)
        return 0 if dtype.is_handle else math.prod(shape) * dtype.numpy.itemsize

    def _drop_variables(self, graph: Graph, weights: Weights) -> None:
        """Drops the large variables whose place the optimized weights take."""
        nodes, endpoints = self.saved.nodes, self._endpoints
        resources = [node for node in nodes if node.HasField("resource")]
        set_up = [nodes[child.node_id] for node in resources for child in node.children]
        needed = self._bound_by(
            [*endpoints.untouched, *(t for node in set_up for t in objects.traces_of(node))]
        )
        needed.update(n for n, ref in endpoints.captures.items() if _is_variable(graph, ref))
        # Where next to nothing is new, a variable that is no longer used has not been replaced.
        sizes = {number: self._bytes_of(key) for number, key in self.keys.items()}
        growth = sum(value.nbytes for _, value in weights.new.values())
        is_grown = growth > _GROWTH_ALLOWED * sum(sizes.values())
        replaced = self._bound_by(endpoints.by_trace) if is_grown else set()
        limit = _SMALL_BYTES if endpoints.is_narrowed else LARGE_BYTES
        for number, key in self.keys.items():
            is_spare = endpoints.is_narrowed or number in replaced
            if is_spare and not (
                sizes[number] <= limit or number in needed or key in weights.reused
            ):
                self._dropped.add(number)
        # Slots are for training, and TensorFlow can load them only with Keras 2 installed.
        for slot in (slot for node in nodes for slot in node.slot_variables):
            number = slot.slot_variable_node_id
            if number in needed or self.keys.get(number) in weights.reused:
                self._dropped.discard(slot.original_variable_node_id)
            else:
                self._dropped.add(number)
        names = [nodes[n].variable.name or self._paths.get(n, "") for n in sorted(self._dropped)]
        self._lose("variables that were folded, converted or are no longer used", names)

    def _add_endpoints(self, graph: Graph, weights: Weights, names: Names) -> None:
        endpoints, saved = self._endpoints, self.saved
        captured = {
            ref: number
            for number, ref in endpoints.captures.items()
            if ref in endpoints.resources or _is_variable(graph, ref)
        }
        numbers = {key: number for number, key in self.keys.items()}
        added = []
        for name, key in weights.restores.items():
            if Ref(name) not in captured:
                if key not in numbers:
                    numbers[key] = self._add_variable(graph.nodes[name], key)
                    added.append(numbers[key])
                captured[Ref(name)] = numbers[key]
        if added:
            holder = _make_empty(saved.nodes.add(), "trackable_list_wrapper")
            for position, number in enumerate(added):
                holder.children.add(node_id=number, local_name=str(position))
            taken = Names(child.local_name for child in saved.nodes[0].children)
            name = taken.fresh("optimized_weights")
            saved.nodes[0].children.add(node_id=len(saved.nodes) - 1, local_name=name)

        for trace, endpoint in endpoints.by_trace.items():
            name = self.renames[trace] = names.fresh(f"{trace}_optimized")
            original = self._original.functions[trace]
            self._functions[name], bound = as_function(graph, endpoint, original, name, captured)
            saved.concrete_functions[name].CopyFrom(saved.concrete_functions[trace])
            saved.concrete_functions[name].bound_inputs[:] = bound

    def _add_variable(self, handle: Node, key: str) -> int:
        variable = self.saved.nodes.add().variable
        variable.dtype, variable.name = handle.attrs["dtype"].number, handle.name
        encode_shape(handle.attrs["shape"].dims, variable.shape)
        self.keys[len(self.saved.nodes) - 1] = key
        return len(self.saved.nodes) - 1

    def _drop_functions(self) -> None:
        """Any other function stays as it was, if all that it captures is still there."""
        nodes, lost = self.saved.nodes, []
        self._dropped.update(n for n, node in enumerate(nodes) if node.HasField("captured_tensor"))
        reachable = objects.object_paths(self.saved)
        for number, node in enumerate(nodes):
            if not (before := objects.traces_of(node)):
                continue
            traces = [self.renames.get(trace, trace) for trace in before]
            if not self.renames.keys().isdisjoint(before):
                # The optimized function has the constants that it captured in it.
                others = [c for c in node.children if not nodes[c.node_id].HasField("constant")]
                _retain(node.children, others)
                node.ClearField("dependencies")
            traces = [
                trace for trace in traces if self._dropped.isdisjoint(self._bound_by([trace]))
            ]
            path = reachable.get(number)
            if len(traces) < len(before) and path and ".trace_" not in path:
                lost.append(f"{path} for some arguments" if traces else path)
            if not traces or (number in self._paths and number not in reachable):
                self._dropped.add(number)
            elif node.HasField("function"):
                node.function.concrete_functions[:] = traces
            else:
                node.bare_concrete_function.concrete_function_name = traces[0]
        self._lose("functions that need those variables", sorted(lost, key=_shallowest_first))
        if GraphDef.FromString(self._original.extra).library.registered_gradients:
            self.losses.append("the functions' custom gradients")

    def _remove_dropped(self) -> None:
        saved, dropped = self.saved, self._dropped
        for number in dropped:
            _make_empty(saved.nodes[number], "_generic_user_object")
            self.keys.pop(number, None)
        traces = {trace for node in saved.nodes for trace in objects.traces_of(node)}
        for trace in saved.concrete_functions.keys() - traces:
            del saved.concrete_functions[trace]
        for node in saved.nodes:
            count = len(node.children)
            for edges in (node.children, node.dependencies):
                _retain(edges, [edge for edge in edges if edge.node_id not in dropped])
            slots = [
                slot
                for slot in node.slot_variables
                if dropped.isdisjoint([slot.slot_variable_node_id, slot.original_variable_node_id])
            ]
            _retain(node.slot_variables, slots)
            is_list = node.user_object.identifier.endswith(("list_wrapper", "tuple_wrapper"))
            if is_list and len(node.children) < count:
                for position, child in enumerate(node.children):
                    child.local_name = str(position)
        used = objects.object_paths(saved).keys() | self._bound_by(traces)
        for number, node in enumerate(saved.nodes):
            if node.HasField("constant") and number not in used:
                _make_empty(node, "_generic_user_object")

    def _lose(self, what: str, names: Sequence[str]) -> None:
        if names:
            self.is_whole = False
            more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
            self.losses.append(f"{what} ({', '.join(names[:_NAMES_SHOWN])}{more})")

    def completed(self, served: Graph, optimized: Graph) -> Graph:
        """What the signatures need, with the functions and constants that the objects do."""
        nodes, names = dict(served.nodes), Names(served.nodes)
        for node in self.saved.nodes:
            if constant := self._original.nodes.get(node.constant.operation):
                twin = nodes.get(constant.name)
                if twin is None or twin.attrs.get("value") is not constant.attrs.get("value"):
                    name = node.constant.operation = names.fresh(constant.name)
                    nodes[name] = replace(constant, name=name, controls=())
        library = {**self._original.functions, **optimized.functions, **self._functions}
        calls = [
            *nodes.values(),
            *(Node("", name) for name in sorted(self.saved.concrete_functions)),
        ]
        functions = {function.name: function for function in called_functions(calls, library)}
        rest = GraphDef.FromString(served.extra)
        rest.ClearField("library")
        return Graph(nodes, functions, served.producer, rest.SerializeToString(deterministic=True))

    def for_checkpoint(self) -> bytes:
        stored = TrackableObjectGraph()
        for number, node in enumerate(self.saved.nodes):
            twin = stored.nodes.add()
            if number in self.keys:
                key, name = self.keys[number], node.variable.name
                twin.attributes.add(name=objects.VARIABLE_VALUE, full_name=name, checkpoint_key=key)
            elif number in self._twins and (node.saveable_objects or node.registered_saver):
                twin.CopyFrom(self._twins[number])
            _retain(twin.children, node.children)
            _retain(twin.slot_variables, node.slot_variables)
        return stored.SerializeToString()


def _shallowest_first(path: str) -> tuple[int, bool, str]:
    return path.count("."), not path.startswith("__call__"), path


def _is_variable(graph: Graph, ref: Ref) -> bool:
    return ref.node in graph.nodes and graph.nodes[ref.node].op == "VarHandleOp"


def _retain(field: Any, items: Iterable[Any]) -> None:
    """Sets a repeated field of messages, to some of its own items or to others."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)


def _make_empty(node: SavedObject, identifier: str) -> SavedObject:
    node.Clear()
    node.user_object.identifier = identifier
    node.user_object.version.producer = node.user_object.version.min_consumer = 1
    return node
