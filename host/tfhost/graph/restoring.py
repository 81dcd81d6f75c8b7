"""Connects a graph's variables to a checkpoint, where no saver of its own does."""

from __future__ import annotations

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfhost.errors import InvalidArgumentError, TfhostWarning
from tfhost.graph import dtypes, objects, traits
from tfhost.graph.attrs import to_bytes, to_text
from tfhost.graph.checkpoint import Checkpoint, is_checkpoint
from tfhost.graph.checkpoint.bundle import Bundle
from tfhost.graph.dtypes import Array
from tfhost.graph.model import ModelDef, Restore
from tfhost.graph.structure import Graph, Node, Nodes, Ref, make_constant, make_node
from tfhost.graph.tensors import Shape, format_shape, shapes_are_compatible
from tfhost.graph.traversal import called_functions, topological_order

if TYPE_CHECKING:
    from tfhost.fs.router import Router

ASSIGNMENTS = ("Assign", "AssignVariableOp")
_RESTORE_OPS = ("RestoreV2", "RestoreSlice", "Restore")
_PARTITION = re.compile(r"(.+)/part_(\d+)")


class Stored(NamedTuple):
    """Where a checkpoint has a variable's value."""

    key: str
    # For one part of a partitioned variable: the whole's shape and the slice, as in "4 6 0,2:-".
    slice: str = ""


def state_key(node: Node) -> tuple[str, str]:
    """Nodes with the same key name the same variable or table."""
    return node.attrs.get("container", ""), node.attrs.get("shared_name") or node.name


def variables_of(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.op in traits.VARIABLE]


def variables_without_value(model: ModelDef) -> list[Node]:
    """Those that loading the model neither restores nor initialises."""
    graph, targets = model.graph, [*model.init_targets]
    if model.restore:
        targets.append(model.restore.target)
    loading = topological_order(graph.nodes, [name for name in targets if name in graph.nodes])
    given = set(map(state_key, variables_of(loading)))
    return [node for node in variables_of(graph.nodes.values()) if state_key(node) not in given]


def initialiser_of(nodes: Nodes, variable: Node) -> Node | None:
    """The assignment of its initial value, which TensorFlow names after the variable."""
    node = nodes.get(f"{variable.name}/Assign")
    return (
        node if node and node.op in ASSIGNMENTS and variable.output() in node.inputs[:1] else None
    )


def restores_tables(graph: Graph) -> bool:
    bodies = [graph.nodes, *(function.nodes for function in graph.functions.values())]
    return any(
        node.op.startswith("LookupTableImport") and nodes[ref.node].op == "RestoreV2"
        for nodes in bodies
        for node in nodes.values()
        for ref in node.inputs
        if ref.node in nodes
    )


def connect_checkpoint(files: Router, model: ModelDef, prefix: str, *, is_named: bool) -> ModelDef:
    """The model with each variable restored that the checkpoint holds.

    A checkpoint that the user has named must fit. One that was found beside the model need not.
    """
    is_saver_enough = model.restore and not is_named and not variables_without_value(model)
    if (is_saver_enough and files.exists(f"{prefix}.index")) or not is_checkpoint(files, prefix):
        return model
    checkpoint, graph = Checkpoint(files, prefix), model.graph
    # A V1 checkpoint is always restored by RestoreV2, so that it can be saved again as V2.
    savers = [model.restore] if model.restore else _savers_in(graph, prefix)
    is_v2 = isinstance(checkpoint.storage, Bundle)
    saver = next((each for each in savers if is_v2 and _fits(graph, each, checkpoint)), None)
    connected = replace(model, restore=saver)
    try:
        found = _find_stored(connected, checkpoint)
    except InvalidArgumentError as error:
        if is_named:
            raise
        warnings.warn(f"the checkpoint is not used: {error}", TfhostWarning, stacklevel=2)
        return model
    if found:
        return with_restores(connected, found, prefix)
    if is_named and not saver:
        names = [repr(node.name) for node in variables_of(graph.nodes.values())]
        raise InvalidArgumentError(
            f"the checkpoint {prefix} holds none of its variables, such as {names[0]}; "
            f"it holds: {', '.join(itertools.islice(checkpoint, 5))}"
            if names
            else f"it has no variables to restore from {prefix}"
        )
    return connected if saver else model


def _savers_in(graph: Graph, prefix: str) -> Iterator[Restore]:
    """A GraphDef has no SaverDef, but a saver's nodes have fixed names."""
    for name, node in graph.nodes.items():
        scope, _, last = name.rpartition("/")
        if last == "restore_all" and node.op == "NoOp" and f"{scope}/Const" in graph.nodes:
            yield Restore(name, Ref(f"{scope}/Const"), prefix)


def _fits(graph: Graph, saver: Restore, checkpoint: Checkpoint) -> bool:
    if saver.target not in graph.nodes:
        return False
    nodes = topological_order(graph.nodes, [saver.target])
    functions = called_functions(nodes, graph.functions)
    return all(
        node.op == "RestoreV2" and all(each.key in checkpoint for each in _read_by(body, node))
        for body, used in ((graph.nodes, nodes), *((f.nodes, f.nodes.values()) for f in functions))
        for node in used
        if node.op in _RESTORE_OPS
    )


def _read_by(nodes: Nodes, restore: Node) -> list[Stored]:
    """For each of a restore op's outputs. Empty unless its names are constant."""
    values = [nodes[ref.node].attrs.get("value") for ref in restore.inputs[1:]]
    lists = [x.flat for x in values if isinstance(x, np.ndarray) and x.dtype == object]
    if len(lists) != len(values) or len(values) > len(Stored._fields):
        return []
    return [Stored(*map(to_text, each)) for each in zip(*lists, strict=False)]


def _find_stored(model: ModelDef, checkpoint: Checkpoint) -> dict[str, Stored]:
    """By node, for the variables that still need a value."""
    variables = variables_without_value(replace(model, init_targets=()))
    if not variables:
        return {}
    if model.restore and model.origin and model.origin.objects:
        # A TF2 model's names need not be unique, so they are only a last resort.
        candidates = [_by_object_graph(model.graph, model.origin.objects, checkpoint)]
    else:
        candidates = [*_by_savers(model.graph.nodes), _by_name(variables, checkpoint)]
        if model.origin and model.origin.objects:
            candidates.insert(0, _by_object_graph(model.graph, model.origin.objects, checkpoint))
    found = {}
    for node in variables:
        choices = (each[node.name] for each in candidates if node.name in each)
        if stored := next((each for each in choices if each.key in checkpoint), None):
            _check_fit(node, stored, checkpoint)
            found[node.name] = stored
    return found


def _by_object_graph(graph: Graph, data: bytes, checkpoint: Checkpoint) -> dict[str, Stored]:
    parsed = objects.parse_objects(data)
    tensors = objects.captured_tensors(graph, parsed)
    keys = objects.variable_keys(parsed, checkpoint)
    return {tensors[number].node: Stored(keys[number]) for number in keys.keys() & tensors.keys()}


def _by_savers(nodes: Nodes) -> Iterable[dict[str, Stored]]:
    """What each of the graph's savers would restore, which need not be the variables' names."""
    savers: dict[Ref, dict[str, Stored]] = {}
    for prefix, variable, stored in _restored_in(nodes, ASSIGNMENTS):
        savers.setdefault(prefix, {})[variable.node] = stored
    return savers.values()


def _restored_in(nodes: Nodes, ops: Collection[str]) -> Iterator[tuple[Ref, Ref, Stored]]:
    """For each of these ops that is given a stored value: the prefix, its target, and the key."""
    reads = {name: _read_by(nodes, node) for name, node in nodes.items() if node.op in _RESTORE_OPS}
    for node in nodes.values():
        if node.op not in ops or len(node.inputs) < 2:
            continue
        target, value = node.inputs[:2]
        while nodes[value.node].op == "Identity" and nodes[value.node].inputs:
            value = nodes[value.node].inputs[0]
        if value.port < len(reads.get(value.node, ())):
            yield nodes[value.node].inputs[0], target, reads[value.node][value.port]


def restored_tensors(model: ModelDef) -> dict[str, Ref]:
    """By checkpoint key, the tensor of each variable or table that loading the model restores."""
    graph, ops = model.graph, (*ASSIGNMENTS, "LookupTableImportV2")
    keys = {target: stored.key for _, target, stored in _restored_in(graph.nodes, ops)}
    loading = topological_order(graph.nodes, [model.restore.target] if model.restore else [])
    for call in (node for node in loading if node.op in traits.CALL):
        if function := graph.functions.get(call.attrs["f"].name):
            passed = dict(zip(map(Ref, function.args), call.inputs, strict=False))
            found = _restored_in(function.nodes, ops)
            keys |= {passed[target]: stored.key for _, target, stored in found if target in passed}
    return {key: ref for ref, key in keys.items()}


def _by_name(variables: list[Node], checkpoint: Checkpoint) -> dict[str, Stored]:
    # A TF2 checkpoint's keys are paths of attributes, and it records the variables' names apart.
    named = [each for node in objects.stored_objects(checkpoint).nodes for each in node.attributes]
    counts = Counter(each.full_name for each in named)
    keys = {each.full_name: each.checkpoint_key for each in named if counts[each.full_name] == 1}
    found, partitioned = {}, dict[str, dict[int, Node]]()
    for node in variables:
        names = [keys.get(name, name) for name in (node.name, state_key(node)[1])]
        if key := next((name for name in names if name in checkpoint), None):
            found[node.name] = Stored(key)
        elif (match := _PARTITION.fullmatch(node.name)) and match[1] in checkpoint:
            partitioned.setdefault(match[1], {})[int(match[2])] = node
    for key, parts in partitioned.items():
        found |= _partitions(key, checkpoint.describe(key)[1], [parts[n] for n in sorted(parts)])
    return found


def _partitions(key: str, whole: tuple[int, ...], parts: list[Node]) -> dict[str, Stored]:
    """Empty unless the parts, laid along one axis, make up the whole."""
    shapes = [variable_shape(node) or () for node in parts]
    for axis, size in enumerate(whole):
        lengths = [shape[axis] or 0 for shape in shapes if len(shape) == len(whole)]
        expected = [(*whole[:axis], length, *whole[axis + 1 :]) for length in lengths]
        if shapes != expected or sum(lengths) != size:
            continue
        found, extents = {}, ["-"] * len(whole)
        for node, length, end in zip(parts, lengths, itertools.accumulate(lengths), strict=True):
            extents[axis] = f"{end - length},{length}"
            found[node.name] = Stored(key, " ".join([*map(str, whole), ":".join(extents)]))
        return found
    return {}


def variable_shape(variable: Node) -> Shape:
    shape: Shape = getattr(variable.attrs.get("shape"), "dims", None)
    # The first version of the op could not tell a scalar from an unknown shape.
    return None if variable.op == "Variable" and shape == () else shape


def _check_fit(variable: Node, stored: Stored, checkpoint: Checkpoint) -> None:
    dtype, shape = checkpoint.describe(stored.key)
    wanted, declared = variable.attrs.get("dtype"), variable_shape(variable)
    if dtype is not wanted or not (stored.slice or shapes_are_compatible(shape, declared)):
        raise InvalidArgumentError(
            f"the variable {variable.name!r} is {wanted} {format_shape(declared)}, and "
            f"{checkpoint.prefix} holds {dtype} {format_shape(shape)} for it"
        )


def with_restores(model: ModelDef, variables: Mapping[str, Stored], prefix: str) -> ModelDef:
    """Adds nodes that restore these variables, beside any that the model's saver restores."""
    scope = _free_scope(model.graph.nodes)
    source = model.restore.prefix_input if model.restore else Ref(f"{scope}/prefix")
    targets = [model.graph.nodes[name] for name in variables]
    added = restore_nodes(scope, source, targets, variables.values())
    names = [node.name for node in added if node.op in ASSIGNMENTS]
    return _extend_restore(model, scope, prefix, added, names)


def restore_nodes(
    scope: str, source: Ref, targets: Sequence[Node], stored: Collection[Stored]
) -> list[Node]:
    """They read the checkpoint that `source` names, and end with an assignment to each target."""
    keys = make_constant(f"{scope}/keys", _strings(each.key for each in stored))
    slices = make_constant(f"{scope}/slices", _strings(each.slice for each in stored))
    inputs, types = [source, keys.output(), slices.output()], [x.attrs["dtype"] for x in targets]
    read = make_node("RestoreV2", f"{scope}/read", inputs, dtypes=types)
    assignments = [
        assignment(f"{scope}/assign_{port}", variable, read.output(port))
        for port, variable in enumerate(targets)
    ]
    return [keys, slices, read, *assignments]


def with_initial_values(model: ModelDef) -> ModelDef:
    """Lets each variable that nothing restores start from its initialiser."""
    nodes = model.graph.nodes
    found = (initialiser_of(nodes, variable) for variable in variables_without_value(model))
    if not (names := [node.name for node in found if node]):
        return model
    prefix = model.restore.prefix if model.restore else ""
    return _extend_restore(model, _free_scope(nodes), prefix, [], names)


def assignment(name: str, variable: Node, value: Ref) -> Node:
    dtype, inputs = variable.attrs["dtype"], [variable.output(), value]
    if variable.op == "VarHandleOp":
        return make_node("AssignVariableOp", name, inputs, dtype=dtype)
    return make_node("Assign", name, inputs, T=dtype, validate_shape=False)


def _extend_restore(
    model: ModelDef, scope: str, prefix: str, added: list[Node], targets: list[str]
) -> ModelDef:
    old = model.restore
    if old is None:
        added = [make_node("Placeholder", f"{scope}/prefix", dtype=dtypes.string, shape=()), *added]
    controls = [old.target, *targets] if old else targets
    added = [*added, make_node("NoOp", f"{scope}/restore", controls=controls)]
    nodes = {node.name: node for node in added}
    restore = Restore(
        added[-1].name,
        old.prefix_input if old else added[0].output(),
        prefix,
        frozenset(nodes).union(old.added if old else ()),
    )
    graph = replace(model.graph, nodes={**model.graph.nodes, **nodes})
    return replace(model, graph=graph, restore=restore)


def as_in_file(model: ModelDef) -> Graph:
    """The model's graph without the nodes that were added to restore it."""
    added = model.restore.added if model.restore else ()
    nodes = {name: node for name, node in model.graph.nodes.items() if name not in added}
    return replace(model.graph, nodes=nodes) if added else model.graph


def _free_scope(nodes: Nodes) -> str:
    """Named like a saver's, so that it is taken for one."""
    taken = {name.partition("/")[0] for name in nodes}
    return next(name for n in itertools.count(1) if (name := f"save_{n}") not in taken)


def _strings(texts: Iterable[str]) -> Array:
    return np.array(list(map(to_bytes, texts)), object)
