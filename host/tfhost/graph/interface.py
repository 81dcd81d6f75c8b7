"""A graph's inputs and outputs: checking the names that users give, or guessing them."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from tfhost.errors import InvalidArgumentError, NotFoundError
from tfhost.graph import traits
from tfhost.graph.codec import declared_shape
from tfhost.graph.dtypes import DType
from tfhost.graph.model import ModelDef, SignatureDef, TensorInfo
from tfhost.graph.structure import Graph, Node, Ref
from tfhost.graph.training import BATCH_OP, PIPELINE_OP, SHAPE_OPS, Loss
from tfhost.graph.traversal import find_node, predecessors, topological_order

_NEVER_OUTPUTS = traits.INPUT | traits.VARIABLE | {"Const"} | traits.SWITCH | traits.NEXT_ITERATION
_NEVER_OUTPUTS |= {"VarIsInitializedOp", "IsVariableInitialized"}
_SAVING_NAME = re.compile(r"save(_\d+)?/|saver_filename$|report_uninitialized_\w+/")
_SAVING_OP = re.compile(r"Save(V2|Slices)?$|Restore(V2|Slice)?$|.*Summary(V2)?$")
_TRAINING_OP = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")
_GRADIENT_NAME = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_UPDATE_OP = re.compile(r"Assign|(Resource)?Scatter(Nd)?(Add|Sub|Update)$")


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
    shape = declared_shape(node, graph.producer) if node.op in traits.INPUT else None
    return TensorInfo(ref, types[ref.port] if types else None, shape)


def likely_outputs(graph: Graph) -> list[Ref]:
    """The ends of what the inputs lead to, apart from saving, summaries and training.

    In a training graph, the predictions that the loss is computed from come first.
    """
    order = topological_order(graph.nodes)
    chores = _chores(order)
    work = [node for node in graph.nodes.values() if node.name not in chores]
    inputs = {node.name for node in work if node.op in traits.INPUT or BATCH_OP.match(node.op)}
    computed = _computed_from(order, inputs or graph.nodes)
    incidental = _downstream(order, lambda node: node.op in traits.VARIABLE)
    incidental.update(name for node in order for name in node.controls)
    candidates = [
        node
        for node in work
        # A constant output, such as a list of labels, is named by an Identity.
        if node.name in computed or (node.op == "Identity" and node.name not in incidental)
    ]
    # If chores consume everything, as they do a loss, the ends are where the chores begin.
    ends = _ends(graph, candidates, order) or _ends(graph, candidates, work)
    outputs = [ref for node in ends for ref in _results(graph, node)]
    if not any(node.op in traits.VARIABLE for node in work) or not _has_loss(order):
        return outputs

    data = [ref for name in inputs for ref in _results(graph, graph.nodes[name])]
    loss = Loss([node for node in order if node.name not in chores], set(data))
    scores = [node.output() for node in _ends(graph, candidates, work) if node.name in loss.nodes]
    others = [ref for ref in outputs if ref.node not in loss.nodes]
    found = dict.fromkeys([*loss.predictions(), *others, *scores])
    # Losses and gradients leave shapes behind that they turn out not to need.
    return [ref for ref in found if graph.nodes[ref.node].op not in SHAPE_OPS]


def is_for_training(order: Sequence[Node]) -> bool:
    """Whether gradients update variables. Keras's optimizers do that with plain assignments."""
    gradients = _downstream(order, lambda node: _GRADIENT_NAME.search(node.name))
    return any(
        _TRAINING_OP.match(node.op) or (node.name in gradients and _UPDATE_OP.match(node.op))
        for node in order
    )


def _has_loss(order: Sequence[Node]) -> bool:
    return is_for_training(order) or any("CrossEntropy" in node.op for node in order)


def likely_inputs(graph: Graph) -> list[Ref]:
    """The placeholders, but for a saver's or a pipeline's, and the batches that pipelines give."""
    order = topological_order(graph.nodes)
    chores, batches = _chores(order), batches_used(graph, graph.nodes)
    used = {ref for node in order for ref in node.inputs}
    for_work: set[str] = set()
    for node in reversed(order):
        is_end = node.output() not in used and node.op not in traits.PLACEHOLDER
        is_work = (is_end or node.name in for_work) and not PIPELINE_OP.match(node.op)
        if is_work and not _SAVING_OP.match(node.op):
            for_work.update(ref.node for ref in node.inputs)
    placeholders = [
        node.output()
        for node in graph.nodes.values()
        if node.op in traits.PLACEHOLDER and node.name not in chores
        if node.name in for_work or node.output() not in used
    ]
    return [*batches, *placeholders]


def batches_used(graph: Graph, roots: Iterable[str]) -> list[Ref]:
    """The tensors from a tf.data iterator or a queue that these nodes need."""
    batches = {
        ref
        for node in graph.nodes.values()
        if BATCH_OP.match(node.op)
        for ref in _results(graph, node)
    }
    starts = [name for name in roots if not PIPELINE_OP.match(graph.nodes[name].op)]
    nodes = topological_order(graph.nodes, starts, batches) if batches else ()
    work = (node for node in nodes if not PIPELINE_OP.match(node.op))
    return sorted({ref for node in work for ref in node.inputs if ref in batches})


def guess_outputs(model: ModelDef) -> list[str]:
    """The names of the likely outputs. Raises if there are none."""
    if names := [str(ref) for ref in likely_outputs(model.graph)]:
        return names
    if model.tags and not model.signatures:
        raise InvalidArgumentError(
            "the model has no signatures and no obvious outputs; "
            "export it with tf.saved_model.save(..., signatures=...), or name output tensors"
        )
    raise InvalidArgumentError("the graph has no obvious outputs; name them")


def _downstream(order: Sequence[Node], is_source: Callable[[Node], object]) -> set[str]:
    reached: set[str] = set()
    for node in order:
        if is_source(node) or not reached.isdisjoint(predecessors(node)):
            reached.add(node.name)
    return reached


def _computed_from(order: Sequence[Node], names: Collection[str]) -> set[str]:
    """A loop's state may start from a constant, and meet an input only on its way round."""
    sources = set(names)
    while True:
        reached = _downstream(order, lambda node: node.name in sources)
        missed = (node for node in order if node.op == "Merge" and node.name not in reached)
        merges = {node.name for node in missed if any(ref.node in reached for ref in node.inputs)}
        if not merges:
            return reached
        sources.update(merges)


def _chores(order: Sequence[Node]) -> set[str]:
    ops = {node.op for node in order}
    chore_ops = {op for op in ops if _TRAINING_OP.match(op) or _SAVING_OP.match(op)}
    training = is_for_training(order)
    return _downstream(
        order,
        lambda node: (
            node.op in chore_ops
            or _SAVING_NAME.match(node.name)
            or (training and _GRADIENT_NAME.search(node.name))
        ),
    )


def _ends(graph: Graph, candidates: Iterable[Node], consumers: Collection[Node]) -> list[Node]:
    consumed = {ref.node for node in consumers for ref in node.inputs}
    awaited = {name for node in consumers for name in node.controls}
    used_loops = {_loop_of(graph, node) for node in consumers if node.name in consumed} - {None}
    return [
        node
        for node in candidates
        if node.name not in consumed
        and _gives_a_result(graph, node)
        # What is left of a guarded assertion, and of a loop's counter.
        and not (node.op == "Merge" and node.name in awaited)
        and _loop_of(graph, node) not in used_loops
    ]


def _loop_of(graph: Graph, node: Node) -> Ref | None:
    """For a node that TensorFlow puts on each result of a loop, a tensor that they all share."""
    if node.op not in ("Exit", "Identity") or not node.inputs:
        return None
    source = graph.nodes[node.inputs[0].node]
    if node.op == "Exit":
        return next(reversed(source.inputs), None)
    is_own = source.op.endswith("While") and node.name.startswith(f"{source.name}/")
    return source.output() if is_own else None


def _gives_a_result(graph: Graph, node: Node) -> bool:
    sources = {graph.nodes[ref.node].op for ref in node.inputs}
    # TensorFlow leaves a read beside each variable, and Identities behind each cond's Switch.
    is_leftover = node.op in ("Identity", "ReadVariableOp") and sources & {
        "Switch",
        *traits.VARIABLE,
    }
    is_plumbing = PIPELINE_OP.match(node.op) and not node.op.endswith(("Element", "ReduceDataset"))
    if node.op in _NEVER_OUTPUTS or is_leftover or is_plumbing:
        return False
    signature = graph.signature_of(node)
    if signature is None:
        return True
    types = output_dtypes(graph, node)
    return bool(types and not types[0].is_handle and not signature.outputs[0].is_ref)


def _results(graph: Graph, node: Node) -> list[Ref]:
    types = output_dtypes(graph, node)
    # The other outputs of these are bookkeeping.
    if types is None or node.op == "Merge" or "FusedBatchNorm" in node.op:
        return [node.output()]
    return [node.output(port) for port, dtype in enumerate(types) if not dtype.is_handle]


def needed_inputs(graph: Graph, outputs: Iterable[Ref]) -> list[Ref]:
    """The placeholders that these tensors depend on."""
    needed = {node.name for node in topological_order(graph.nodes, {r.node for r in outputs})}
    return [
        node.output()
        for node in graph.nodes.values()
        if node.op in traits.PLACEHOLDER and node.name in needed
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
    fed = {name: find_input(graph, name) for name in inputs}
    names: dict[Ref, str] = {}
    for name, info in fed.items():
        if names.setdefault(info.ref, name) != name:
            raise InvalidArgumentError(f"{names[info.ref]!r} and {name!r} are the same input")
    return SignatureDef(
        fed, {name: find_tensor(graph, name) for name in outputs or guess_outputs(model)}
    )


def find_input(graph: Graph, name: str | Ref) -> TensorInfo:
    """`find_tensor`, whose error for a wrong name also lists the placeholders."""
    try:
        return find_tensor(graph, name)
    except NotFoundError as error:
        names = [repr(node.name) for node in graph.nodes.values() if node.op in traits.PLACEHOLDER]
        listed = f" (its inputs are: {', '.join(names[:12])})" if names else ""
        raise NotFoundError(f"{error}{listed}") from None
