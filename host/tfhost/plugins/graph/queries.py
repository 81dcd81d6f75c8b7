"""Answers what a graph plugin asks while it runs: shapes, functions and op signatures.

Discovery imports this module, so graphs and NumPy load only with the first question.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from tfhost.abi.native import CData, ffi, lib, to_c, to_text
from tfhost.errors import Code, Error, FailedPreconditionError, InvalidArgumentError, NotFoundError

if TYPE_CHECKING:
    from tfhost.graph.signature import OpSignature
    from tfhost.optimize.properties import GraphProperties

_graphs: dict[int, GraphProperties] = {}
_graph_ids = itertools.count(1)


@contextlib.contextmanager
def answering_for(properties: GraphProperties) -> Iterator[int]:
    """The number by which the runtime can ask about a graph, while the block lasts."""
    graph_id = next(_graph_ids)
    _graphs[graph_id] = properties
    try:
        yield graph_id
    finally:
        del _graphs[graph_id]


def _properties(query: CData) -> GraphProperties:
    if query.graph_id not in _graphs:
        raise FailedPreconditionError("these TF_GraphProperties have outlived their optimize_func")
    return _graphs[query.graph_id]


def _count_tensors(query: CData) -> int:
    return len(_properties(query).tensors(to_text(query.node), outputs=query.wants_outputs))


def _describe_tensor(query: CData, index: int) -> CData:
    properties = _properties(query)
    ref = properties.tensors(to_text(query.node), outputs=query.wants_outputs)[index]
    described = properties.describe(ref, value=query.wants_values, trust_feeds=query.trusts_feeds)
    return _buffer(described.SerializeToString())


def _read_functions(graph: CData, library: CData) -> None:
    from google.protobuf.message import DecodeError

    from tfhost.graph.protos.graph_pb2 import GraphDef

    try:
        parsed = GraphDef.FromString(ffi.buffer(graph.data, graph.length)[:] if graph.data else b"")
    except DecodeError:
        raise InvalidArgumentError("the buffer holds no valid GraphDef") from None
    for function in parsed.library.function:
        op_def = function.signature.SerializeToString()
        lib.tfhost_library_add(library, to_c(function.signature.name), op_def, len(op_def))


def _signature(name: CData) -> OpSignature:
    from tfhost.graph.catalog import find_signature

    signature = find_signature(to_text(name))
    if signature is None:
        raise NotFoundError(f"there is no op or function named {to_text(name)!r}")
    return signature


def _find_op(name: CData) -> CData:
    return _buffer(_signature(name).to_op_def().SerializeToString())


def _is_stateful(name: CData) -> int:
    return int(_signature(name).is_stateful)


def _buffer(data: bytes) -> CData:
    return lib.TF_NewBufferFromString(data, len(data))


def _reporting(answer: Callable[..., Any], on_failure: object) -> Callable[..., Any]:
    """An exception cannot pass through the plugin, so it goes into the last argument, a status."""

    def call(*args: CData) -> object:
        try:
            return answer(*args[:-1])
        except Exception as error:
            code = error.code if isinstance(error, Error) else Code.INTERNAL
            lib.TF_SetStatus(args[-1], code, to_c(str(error)))
            return on_failure

    return call


@cache
def install() -> list[CData]:
    """The cache keeps the callbacks alive."""
    table = ffi.new("tfhost_GraphAnswers*")
    callbacks = []
    for slot, answer, on_failure in (
        ("count_tensors", _count_tensors, 0),
        ("describe_tensor", _describe_tensor, ffi.NULL),
        ("read_functions", _read_functions, None),
        ("find_op", _find_op, ffi.NULL),
        ("is_stateful", _is_stateful, 0),
    ):
        callback = ffi.callback(ffi.typeof(getattr(table, slot)), _reporting(answer, on_failure))
        setattr(table, slot, callback)
        callbacks.append(callback)
    lib.tfhost_set_graph_answers(table)
    return callbacks
