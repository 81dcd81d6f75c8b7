"""A trace: the graph that ops are added to while a function's Python code runs."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import convert
from tfhost.eager.core.operations import Primitive
from tfhost.eager.core.tensor import Symbolic, Tensor
from tfhost.errors import FailedPreconditionError
from tfhost.graph import Function, Graph, Node, Ref, nest
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array, DType
from tfhost.graph.structure import make_argument, make_constant, make_function, make_node
from tfhost.ops.core.inference import Inference
from tfhost.ops.core.static import Static


class Names:
    """Hands out names that are valid in a graph, each once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._uses: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        base = re.sub(r"[^A-Za-z0-9_./-]", "_", wanted).lstrip("_./-") or "x"
        name = base
        while name in self._taken:
            self._uses[base] += 1
            name = f"{base}_{self._uses[base]}"
        self._taken.add(name)
        return name

    def fresh_argument(self, wanted: str) -> str:
        """A function's arguments and results have stricter rules than nodes."""
        name = re.sub(r"[^a-z0-9_]", "_", wanted.lower())
        return self.fresh(name if name[:1].isalpha() else f"x{name}")


class Trace:
    """Captures each tensor that it uses from outside as an extra argument."""

    def __init__(self, name: str) -> None:
        self._parent = context.trace
        self.root: Trace = self._parent.root if self._parent else self
        self.functions: dict[str, Function] = self._parent.functions if self._parent else {}
        self._function_names = Names()
        self.name = self.root._function_names.fresh_argument(name)
        self.nodes: dict[str, Node] = {}
        self.arguments: list[Symbolic] = []
        # By the `id` of the tensor outside: that tensor, and what stands for it here.
        self.captures: dict[int, tuple[Tensor, Symbolic]] = {}
        self.results: list[Symbolic] = []
        # What the caller asked the next node to be called.
        self.next_name: str | None = None
        self.variables_made = 0
        self._names = Names()
        self._last_effect: str | None = None
        self._inference = Inference(Graph(functions=self.functions))

    def run(self, body: Callable[[], Any]) -> Any:
        """Traces the body. Gives its result with every leaf but None as a tensor of this trace."""
        with changed(trace=self, tapes=()):
            result = nest.map_leaves(
                lambda leaf: None if leaf is None else self._capture(convert(leaf)), body()
            )
        self.results = [leaf for leaf in nest.flatten(result) if leaf is not None]
        return result

    def argument(self, name: str, static: Static) -> Symbolic:
        self.arguments.append(self._input(name, static))
        return self.arguments[-1]

    def _input(self, name: str, static: Static) -> Symbolic:
        assert static.dtype
        return Symbolic(self, Ref(self._names.fresh_argument(name)), static.dtype, static)

    def constant(self, array: Array, dtype: DType, name: str | None = None) -> Symbolic:
        node = make_constant(self._names.fresh(name or "Const"), array, dtype)
        self.nodes[node.name] = node
        return Symbolic(self, node.output(), dtype, Static(dtype, array.shape, array))

    def add(self, operation: Primitive, inputs: Sequence[Tensor]) -> list[Tensor]:
        own = list(map(self._capture, inputs))
        name, self.next_name = self._names.fresh(self.next_name or operation.name), None
        signature = find_signature(operation.name)
        controls: tuple[str, ...] = ()
        if signature and signature.is_stateful:
            # Effects happen in the order in which the code asked for them.
            controls = (self._last_effect,) if self._last_effect else ()
            self._last_effect = name
        refs = tuple(tensor.source for tensor in own)
        node = self.nodes[name] = replace(operation.node, name=name, inputs=refs, controls=controls)
        statics = self._inference.of_node(node, [tensor.static for tensor in own])
        outputs = zip(itertools.count(), operation.output_dtypes, statics)
        return [Symbolic(self, Ref(name, port), dtype, static) for port, dtype, static in outputs]

    def _capture(self, tensor: Tensor) -> Symbolic:
        if isinstance(tensor, Symbolic):
            if tensor.trace is self:
                return tensor
            if not self._is_inside(tensor.trace):
                raise FailedPreconditionError(
                    f"{tensor!r} belongs to the trace of {tensor.trace.name!r}; to use it "
                    "elsewhere, return it from that function"
                )
        if id(tensor) not in self.captures:
            self.captures[id(tensor)] = tensor, self._input("captured", tensor._static())
        return self.captures[id(tensor)][1]

    def _is_inside(self, other: Trace) -> bool:
        return self._parent is not None and (
            self._parent is other or self._parent._is_inside(other)
        )

    @property
    def captured(self) -> list[Tensor]:
        return [outer for outer, _ in self.captures.values()]

    def finish(self, captured: Sequence[Tensor], passed_on: Sequence[Tensor] = ()) -> Function:
        """The function of the arguments and then `captured`, which covers this trace's captures."""
        inputs = [*self.arguments, *map(self._capture, captured)]
        nodes = [make_argument(x.source.node, index, x.dtype) for index, x in enumerate(inputs)]
        nodes += self.nodes.values()
        results = []
        for tensor in [*self.results, *map(self._capture, passed_on)]:
            ref = tensor.source
            if not tensor.dtype.is_handle:
                # TensorFlow wants a node for each result. A handle gets none, which would hide
                # which variable it is.
                nodes.append(
                    make_node("Identity", self._names.fresh("result"), [ref], T=tensor.dtype)
                )
                ref = nodes[-1].output()
            results.append((self._names.fresh_argument("output"), ref, tensor.dtype))
        effects = [self._last_effect] if self._last_effect else []
        return make_function(self.name, nodes, results, effects)


def captured_by(*traces: Trace) -> list[Tensor]:
    """What any of the traces captured, each once."""
    return list({id(tensor): tensor for trace in traces for tensor in trace.captured}.values())


Library = Mapping[str, Function]
