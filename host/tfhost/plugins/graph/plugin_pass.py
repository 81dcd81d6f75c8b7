"""Adapts a library's TF_InitGraph to `tfhost.optimize.protocol.Pass`.

Discovery imports this module to register a plugin, so graphs and NumPy load only when a pass runs.
"""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tfhost.abi.calls import Gate
from tfhost.abi.native import CData, ffi, lib, take_bytes, to_c, to_text
from tfhost.errors import (
    AbortedError,
    Error,
    InvalidArgumentError,
    OpError,
    PluginError,
    TfhostWarning,
)
from tfhost.plugins.discovery.record import Library
from tfhost.plugins.graph import queries as graph_answers

if TYPE_CHECKING:
    from tfhost.graph import Graph, Node
    from tfhost.graph.structure import Nodes
    from tfhost.optimize.protocol import PassContext

# Plugins expect a graph that has been placed, and look for "CPU" in each node's device.
_PLACEMENT = "/job:localhost/replica:0/task:0/device:CPU:0"


class GraphRegistration:
    def __init__(self, gate: Gate, entry: CData) -> None:
        graph_answers.install()
        self.gate = gate
        self.optimizer = _new_sized("TP_Optimizer", "destroy_func")
        self.configs = _new_sized("TP_OptimizerConfigs", "scoped_allocator_optimization")
        params = _new_sized("TP_OptimizerRegistrationParams", "optimizer")
        params.major_version, params.minor_version = lib.GO_MAJOR, lib.GO_MINOR
        params.patch_version = lib.GO_PATCH
        params.optimizer, params.optimizer_configs = self.optimizer, self.configs

        init = ffi.cast("void (*)(TP_OptimizerRegistrationParams*, TF_Status*)", entry)
        gate.call("TF_InitGraph", "", lib.tfhost_graph_register, init, params)
        _validate(params, self.optimizer, self.configs)
        self.device_type = to_text(params.device_type)
        self.names = [self.device_type]
        self.warnings: list[str] = []

    def as_pass(self, library: Library) -> PluginPass:
        return PluginPass(self, library)

    def switched_off(self) -> tuple[str, ...]:
        """The fields of TP_OptimizerConfigs by which the plugin turns a pass off."""
        configs, off = self.configs, []
        for name, field in ffi.typeof(configs).item.fields:
            # This one field is named for what it prevents.
            value = lib.TF_TriState_On if name == "disable_model_pruning" else lib.TF_TriState_Off
            is_set = field.type.kind == "enum" and field.offset < configs.struct_size
            if is_set and getattr(configs, name) == value:
                off.append(name)
        return tuple(off)

    def optimize(
        self, graph: bytes, graph_id: int, fetches: Iterable[str], preserved: Iterable[str]
    ) -> bytes:
        """One round of create, optimize and destroy on a serialized GraphDef."""
        call, optimizer = self.gate.call, self.optimizer
        item = ffi.gc(lib.tfhost_new_item(graph_id), lib.tfhost_delete_item)
        for name in fetches:
            lib.tfhost_item_add_fetch(item, to_c(name))
        for name in preserved:
            lib.tfhost_item_add_preserved(item, to_c(name))
        data = ffi.from_buffer(graph)
        given = ffi.new("TF_Buffer*", {"data": data, "length": len(graph)})
        with contextlib.ExitStack() as cleanup:
            state = call("create_func", "", lib.tfhost_graph_create, optimizer)
            cleanup.callback(call, "destroy_func", "", lib.tfhost_graph_destroy, optimizer, state)
            result = lib.TF_NewBuffer()
            try:
                arguments = optimizer, state, given, item, result
                detail = f"{len(graph)} bytes"
                call("optimize_func", "", lib.tfhost_graph_optimize, *arguments, detail=detail)
            finally:
                optimized = take_bytes(result)
        return optimized


register = GraphRegistration


class PluginPass:
    def __init__(self, registration: GraphRegistration, library: Library) -> None:
        self._registration = registration
        self.library = library
        self.name = library.name
        self.device_type = registration.device_type
        self.switched_off = registration.switched_off()

    def run(self, graph: Graph, context: PassContext) -> Graph | None:
        """As in TensorFlow, the plugin gets the graph, and then each function that is called."""
        from tfhost.compile.arguments import describe_arguments
        from tfhost.graph.traversal import called_functions

        result = self._optimize(graph, context, graph) or graph
        described = describe_arguments(graph)
        for function in called_functions(result.nodes.values(), result.functions):
            result = self._optimize_function(result, function.name, described) or result
        return None if result is graph else result

    def _optimize_function(self, graph: Graph, name: str, described: Graph) -> Graph | None:
        from tfhost.plugins.graph.bodies import Body

        if not Body.can_be_made_of(graph.functions[name]):
            return None
        body = Body(graph.functions[name], graph)
        facts = body.with_arguments_of(described.functions.get(name))
        try:
            result = self._optimize(body.graph, body.context, facts)
            if result is None:
                return None
            function = body.as_function(result)
        except PluginError as error:
            raise PluginError(f"{error} (in the function {name!r})") from error
        except InvalidArgumentError as error:
            failure = f"optimize_func returned an invalid graph for the function {name!r}: {error}"
            raise PluginError(f"{self.library.path}: {failure}") from None
        # A FunctionDef refers to a node's outputs by the names in its op's definition.
        if unknown := [n.op for n in function.nodes.values() if not result.signature_of(n)]:
            message = (
                f"{self.library.path}: its changes to the function {name!r} are left out, "
                f"because no loaded library defines the op {unknown[0]}"
            )
            warnings.warn(message, TfhostWarning, stacklevel=2)
            return None
        added = {key: each for key, each in result.functions.items() if key not in graph.functions}
        return dataclasses.replace(graph, functions={**graph.functions, **added, name: function})

    def _optimize(self, graph: Graph, context: PassContext, facts: Graph) -> Graph | None:
        """One call of the plugin. `facts` is the graph with what is known of its arguments."""
        from tfhost.graph import parse_graph, serialize_graph
        from tfhost.optimize.properties import GraphProperties

        fetches = dict.fromkeys(ref.node for ref in context.fetches)
        preserved = sorted(context.preserved)
        placed = {name: _placed(node) for name, node in graph.nodes.items()}
        before = serialize_graph(dataclasses.replace(graph, nodes=placed), with_defaults=True)
        try:
            with graph_answers.answering_for(GraphProperties(facts, context.feeds)) as graph_id:
                after = self._registration.optimize(before, graph_id, fetches, preserved)
        except AbortedError:
            return None
        except OpError as error:
            failure = f"optimize_func failed with {error.code.name}: {error}"
            raise PluginError(f"{self.library.path}: {failure}") from error
        if after == before:
            return None
        try:
            return _as_it_was_given(parse_graph(after), graph)
        except Error as error:
            failure = f"optimize_func returned no valid GraphDef: {error}"
            raise PluginError(f"{self.library.path}: {failure}") from error


def _placed(node: Node) -> Node:
    is_placed = node.device and "cpu" not in node.device
    return node if is_placed else dataclasses.replace(node, device=_PLACEMENT)


def _as_it_was_given(result: Graph, given: Graph) -> Graph:
    """Takes out again the devices and default attributes that were put in for the plugin."""

    def restored(nodes: Nodes, originals: Nodes) -> Nodes:
        return {name: _restored(node, originals.get(name)) for name, node in nodes.items()}

    functions = {
        name: dataclasses.replace(function, nodes=restored(function.nodes, original.nodes))
        for name, function in result.functions.items()
        if (original := given.functions.get(name))
    }
    nodes = restored(result.nodes, given.nodes)
    return dataclasses.replace(result, nodes=nodes, functions={**result.functions, **functions})


def _restored(node: Node, original: Node | None) -> Node:
    device, defaulted = node.device, node.defaulted
    if device == _PLACEMENT:
        device = original.device if original and _placed(original).device == device else ""
    if original and original.op == node.op:
        defaulted |= original.defaulted
    return dataclasses.replace(node, device=device, defaulted=defaulted)


def _new_sized(struct: str, last_field: str) -> CData:
    """A zeroed struct whose `struct_size` is filled in, as TF_OFFSET_OF_END would."""
    field = dict(ffi.typeof(struct).fields)[last_field]
    return ffi.new(f"{struct}*", {"struct_size": field.offset + ffi.sizeof(field.type)})


def _validate(params: CData, optimizer: CData, configs: CData) -> None:
    for field, struct, macro in (
        ("struct_size", params, "TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE"),
        ("optimizer.struct_size", optimizer, "TP_OPTIMIZER_STRUCT_SIZE"),
        ("optimizer_configs.struct_size", configs, "TP_OPTIMIZER_CONFIGS_STRUCT_SIZE"),
    ):
        if not struct.struct_size:
            raise PluginError(f"{field} is 0; set it to {macro} in TF_InitGraph")
    if not params.device_type:
        raise PluginError('device_type is null; set it in TF_InitGraph, usually to "CPU"')
    if not optimizer.optimize_func:
        raise PluginError("optimizer.optimize_func is null; this slot is required, so implement it")
