"""A graph's inputs and outputs: checking the names that users give, or guessing them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.graph.codec import declared_shape
from tfhost.graph.dtypes import DType
from tfhost.graph.model import ModelDef, SignatureDef, TensorInfo
from tfhost.graph.structure import Graph, Node, Ref
from tfhost.graph.traversal import find_node, predecessors, topological_order

PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2"})
INPUT_OPS = PLACEHOLDER_OPS | {"PlaceholderWithDefault"}
VARIABLE_OPS = frozenset({"Variable", "VariableV2", "VarHandleOp"})
_NEVER_OUTPUTS = INPUT_OPS | VARIABLE_OPS | {"Const", "Switch", "Exit", "Merge", "NextIteration"}


def output_dtypes(graph: Graph, node: Node) -> list[DType] | None:
    """None for an unknown op."""
    signature = graph.signature_of(node)
    try:
        return signature.output_dtypes(node.attrs) if signature else None
    except InvalidArgumentError as error:
        raise error.within(str(node)) from None


def find_tensor(graph: Graph, name: str | Ref) -> TensorInfo:
    """The tensor with its type, and with its declared shape if it is a placeholder."""
    if not isinstance(name, str | Ref):
        raise InvalidArgumentError(f"tensors are named by strings, not by {name!r}")
    ref = Ref.parse(name) if isinstance(name, str) else name
    node = find_node(graph.nodes, ref.node)
    types = output_dtypes(graph, node)
    if types is not None and ref.port >= len(types):
        hint = "" if types else "; it can only be run as a target"
        raise NotFoundError(f"{node} has {len(types)} outputs, so no {ref.node}:{ref.port}{hint}")
    shape = declared_shape(node, graph.producer) if node.op in INPUT_OPS else None
    return TensorInfo(ref, types[ref.port] if types else None, shape)


def likely_outputs(graph: Graph) -> list[Ref]:
    """Tensors that nothing consumes; where there are inputs, those that depend on one."""
    order = topological_order(graph.nodes)
    consumed = {ref.node for node in order for ref in node.inputs}
    reached = {node.name for node in order if node.op in INPUT_OPS}
    has_inputs = bool(reached)
    for node in order:
        if any(name in reached for name in predecessors(node)):
            reached.add(node.name)
    return [
        node.output()
        for node in graph.nodes.values()
        if node.name not in consumed
        and (node.name in reached or not has_inputs)
        and _gives_a_result(graph, node)
    ]


def _gives_a_result(graph: Graph, node: Node) -> bool:
    if node.op in _NEVER_OUTPUTS or node.name.startswith("save/"):
        return False
    # tf.cond leaves an Identity on each side of its predicate's Switch.
    if node.op == "Identity" and any(graph.nodes[r.node].op == "Switch" for r in node.inputs):
        return False
    signature = graph.signature_of(node)
    if signature is None:
        return True
    types = output_dtypes(graph, node)
    return bool(types and not types[0].is_handle and not signature.outputs[0].is_ref)


def needed_inputs(graph: Graph, outputs: Iterable[Ref]) -> list[Ref]:
    """The placeholders that these tensors depend on."""
    needed = {node.name for node in topological_order(graph.nodes, {r.node for r in outputs})}
    return [
        node.output()
        for node in graph.nodes.values()
        if node.op in PLACEHOLDER_OPS and node.name in needed
    ]


def signature_for(graph: Graph, outputs: Iterable[Ref]) -> SignatureDef:
    """A signature whose keys are the tensors' own names."""
    outputs = list(outputs)
    return SignatureDef(
        {str(ref): find_tensor(graph, ref) for ref in needed_inputs(graph, outputs)},
        {str(ref): find_tensor(graph, ref) for ref in outputs},
    )


def choose_signature(
    model: ModelDef,
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    inputs: Iterable[str] = (),
) -> SignatureDef:
    """What a user who names outputs, a signature or neither wants to run.

    Without a signature, the keys are the tensors' names as the user wrote them.
    """
    graph = model.graph
    if outputs and signature:
        raise InvalidArgumentError("give output names or a signature, not both")
    if signature or (model.signatures and not outputs):
        return model.signature(signature)
    names = outputs or list(map(str, likely_outputs(graph)))
    if not names:
        raise InvalidArgumentError("the graph has no obvious outputs; name them")
    return SignatureDef(
        {name: find_input(graph, name) for name in inputs},
        {name: find_tensor(graph, name) for name in names},
    )


def find_input(graph: Graph, name: str | Ref) -> TensorInfo:
    """`find_tensor`, whose error for a wrong name also lists the placeholders."""
    try:
        return find_tensor(graph, name)
    except NotFoundError as error:
        names = [repr(node.name) for node in graph.nodes.values() if node.op in PLACEHOLDER_OPS]
        listed = f" (its inputs are: {', '.join(names[:12])})" if names else ""
        raise NotFoundError(f"{error}{listed}") from None
