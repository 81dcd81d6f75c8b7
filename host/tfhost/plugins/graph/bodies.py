"""A function's body as the graph that TensorFlow would give a plugin, and back."""

from __future__ import annotations

import dataclasses

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Graph, Node, Ref, dtypes
from tfhost.graph.structure import Function
from tfhost.graph.traversal import called_functions
from tfhost.optimize.protocol import PassContext
from tfhost.optimize.verify.validation import check_result
from tfhost.rewrite.driver import is_template


class Body:
    """The function's arguments are `_Arg` nodes, and its results `_Retval` nodes."""

    def __init__(self, function: Function, owner: Graph) -> None:
        self._function = function
        self._returns: dict[str, Node] = {}
        outputs = zip(function.header.signature.output_arg, function.results, strict=True)
        for index, (output, ref) in enumerate(outputs):
            name = f"{output.name}_RetVal"
            while name in function.nodes or name in self._returns:
                name += "_"
            attrs = {"T": dtypes.without_reference(output.type), "index": index}
            self._returns[name] = Node(name, "_Retval", (ref,), attrs)
        called = called_functions(function.nodes.values(), owner.functions)
        self.graph = Graph(
            {**function.nodes, **self._returns},
            {each.name: each for each in called},
            owner.producer,
        )
        # Stateful nodes, which include the arguments, stay whether or not a result needs them.
        stateful = [
            node.name
            for node in function.nodes.values()
            if (signature := owner.signature_of(node)) and signature.is_stateful
        ]
        targets = (*function.control_results.values(), *stateful)
        self.context = PassContext(tuple(map(Ref, self._returns)), (), targets)

    @staticmethod
    def can_be_made_of(function: Function) -> bool:
        """Not of a template, nor of a body with an unknown op, whose outputs have no numbers."""
        return not (is_template(function) or any(n.output_names for n in function.nodes.values()))

    def with_arguments_of(self, described: Function | None) -> Graph:
        """The graph, with the shapes that `describe_arguments` has found for its arguments."""
        if described is None or described.header != self._function.header:
            return self.graph
        arguments = {name: described.nodes[name] for name in described.args}
        return dataclasses.replace(self.graph, nodes={**self.graph.nodes, **arguments})

    def as_function(self, result: Graph) -> Function:
        """Raises `InvalidArgumentError` unless `result` can stand for the function."""
        check_result(self.graph, result, PassContext((), (), tuple(self.context.preserved)))
        for name in (*self._function.args, *self._returns):
            if result.nodes[name].op != self.graph.nodes[name].op:
                raise InvalidArgumentError(f"{self.graph.nodes[name]} has another op now")
        returns = [result.nodes[name] for name in self._returns]
        nodes = {name: node for name, node in result.nodes.items() if name not in self._returns}
        nodes.update({name: self._function.nodes[name] for name in self._function.args})
        results = []
        for node in returns:
            # A FunctionDef's result cannot wait for other nodes, but an Identity can.
            if node.controls:
                attrs = {"T": node.attrs["T"]}
                nodes[node.name] = dataclasses.replace(node, op="Identity", attrs=attrs)
            results.append(node.output() if node.controls else node.inputs[0])
        return dataclasses.replace(self._function, nodes=nodes, results=tuple(results))
