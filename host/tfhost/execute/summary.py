"""What `tfhost inspect` reports about a model, as plain data."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tfhost.graph import Graph, Node, Ref, traits
from tfhost.graph.attrs import ShapeAttr
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.dtypes import DType
from tfhost.graph.features import find_features
from tfhost.graph.interface import likely_inputs, likely_outputs, needed_inputs
from tfhost.graph.model import ModelDef, TensorInfo
from tfhost.graph.restoring import as_in_file
from tfhost.graph.specs import TensorSpec
from tfhost.graph.structured import describe
from tfhost.graph.traces import ModelObjects, Trace
from tfhost.graph.traversal import called_functions, topological_order
from tfhost.ops.core.inference import Inferred, infer


def summarize(model: ModelDef, can_run: Callable[[str], bool]) -> dict[str, Any]:
    graph = as_in_file(model)
    known = infer(graph)
    bodies = [node for function in graph.functions.values() for node in function.nodes.values()]
    nodes = [node for node in [*graph.nodes.values(), *bodies] if node.op != "_Arg"]
    inputs, outputs = _likely_interface(model)
    traces = ModelObjects(model).public_traces()
    return {
        "producer": graph.producer,
        "tags": list(model.tags),
        "checkpoint": model.restore.prefix if model.restore else None,
        "signatures": {
            name: {
                "inputs": _describe_inputs(graph, signature.inputs, known),
                "outputs": _describe(signature.outputs, known),
            }
            for name, signature in model.signatures.items()
        },
        "traced_functions": {
            name: {
                "inputs": _describe_arguments(graph, trace),
                "outputs": _describe_specs(trace.outputs),
                "fixed": {key: describe(value) for key, value in trace.fixed.items()},
            }
            for name, trace in traces.items()
        },
        "inputs": _describe_inputs(graph, {str(ref): TensorInfo(ref) for ref in inputs}, known),
        "outputs": _describe({str(ref): TensorInfo(ref) for ref in outputs}, known),
        "nodes": len(nodes),
        "functions": len(graph.functions),
        "ops": dict(Counter(node.op for node in nodes).most_common()),
        "parameter_bytes": sum(map(_parameter_bytes, nodes)),
        "unsupported_ops": sorted(
            op
            for op in _ops_in_use(model, traces.values())
            if op not in graph.functions and not can_run(op)
        ),
    }


def summarize_checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    described = {name: checkpoint.describe(name) for name in checkpoint}
    return {
        "checkpoint": checkpoint.prefix,
        "tensors": {
            name: {"dtype": dtype.name, "shape": list(shape)}
            for name, (dtype, shape) in described.items()
        },
        "parameter_bytes": sum(
            math.prod(shape) * dtype.numpy.itemsize
            for dtype, shape in described.values()
            if dtype.kind not in "O?" and not dtype.is_handle
        ),
    }


def _signature_outputs(model: ModelDef) -> list[Ref]:
    refs = [info.ref for each in model.signatures.values() for info in each.outputs.values()]
    return [ref for ref in dict.fromkeys(refs) if ref.node in model.graph.nodes]


def _likely_interface(model: ModelDef) -> tuple[list[Ref], list[Ref]]:
    graph = model.graph
    if outputs := _signature_outputs(model):
        return needed_inputs(graph, outputs), outputs
    saving = model.restore and model.restore.prefix_input
    return [ref for ref in likely_inputs(graph) if ref != saving], likely_outputs(graph)


def _ops_in_use(model: ModelDef, traces: Collection[Trace]) -> set[str]:
    """With signatures, only what loading and calling them needs: saving and training never run."""
    graph = model.graph
    nodes: Iterable[Node] = graph.nodes.values()
    if (outputs := _signature_outputs(model)) or traces:
        roots = [ref.node for ref in outputs] + list(model.init_targets)
        if model.restore:
            roots.append(model.restore.target)
        nodes = topological_order(graph.nodes, roots)
    calls = [] if outputs else [Node("", trace.name) for trace in traces]
    functions = called_functions([*nodes, *calls], graph.functions)
    bodies = (node for function in functions for node in function.nodes.values())
    return {node.op for node in (*nodes, *bodies)} - {"_Arg"}


def _describe(tensors: Mapping[str, TensorInfo], known: Inferred) -> dict[str, Any]:
    described = {}
    for key, info in tensors.items():
        dtype = info.dtype or known[info.ref].dtype
        shape = known[info.ref].shape if info.shape is None else info.shape
        described[key] = {
            "tensor": f"{info.ref.node}:{info.ref.port}",
            "dtype": dtype and dtype.name,
            "shape": None if shape is None else list(shape),
        }
    return described


def _describe_inputs(
    graph: Graph, inputs: Mapping[str, TensorInfo], known: Inferred
) -> dict[str, Any]:
    refs = {key: info.ref for key, info in inputs.items()}
    return _with_features(_describe(inputs, known), graph, refs)


def _describe_arguments(graph: Graph, trace: Trace) -> dict[str, Any]:
    described = _describe_specs(trace.inputs)
    if (function := graph.functions.get(trace.name)) is None:
        return described
    refs = dict(zip(trace.inputs, map(Ref, function.args), strict=False))
    return _with_features(described, Graph(function.nodes, graph.functions), refs)


def _with_features(
    described: dict[str, Any], graph: Graph, refs: Mapping[str, Ref]
) -> dict[str, Any]:
    for key, ref in refs.items():
        if described[key]["dtype"] == "string" and (features := find_features(graph, ref)):
            described[key]["features"] = {
                name: {
                    "dtype": feature.dtype.name,
                    "shape": None if feature.shape is None else list(feature.shape),
                    "required": feature.is_required,
                    "sequence": feature.is_sequence,
                }
                for name, feature in features.items()
            }
    return described


def _describe_specs(specs: Mapping[str, TensorSpec | None]) -> dict[str, Any]:
    return {
        key: {
            "dtype": spec and spec.dtype.name,
            "shape": None if spec is None or spec.shape is None else list(spec.shape),
        }
        for key, spec in specs.items()
    }


def _parameter_bytes(node: Node) -> int:
    value, shape, dtype = (node.attrs.get(name) for name in ("value", "shape", "dtype"))
    if node.op == "Const" and isinstance(value, np.ndarray):
        return 0 if value.dtype == object else value.nbytes
    if node.op in traits.VARIABLE and isinstance(shape, ShapeAttr) and isinstance(dtype, DType):
        item_size = 0 if dtype.kind in "O?" else dtype.numpy.itemsize
        return math.prod(size or 0 for size in shape.dims or ()) * item_size
    return 0
