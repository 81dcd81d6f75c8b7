"""Gives a pass each sample, and variations on those that it changes."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tfhost.conformance.graph.samples import Sample, built_in_samples, user_sample
from tfhost.conformance.graph.variations import touched, variations
from tfhost.conformance.outcome import Mismatch
from tfhost.conformance.subject import Subject
from tfhost.errors import Error
from tfhost.graph import Graph, serialize_graph
from tfhost.graph.protos.graph_pb2 import GraphDef
from tfhost.graph.tensors import decode_tensor
from tfhost.optimize.protocol import Pass
from tfhost.optimize.verify.validation import check_nodes
from tfhost.plugins import vendors
from tfhost.plugins.placement import InProcess

# Samples to vary, and to judge. Few passes change more, and one that does is slow to check.
_MOST_VARIED = 12
_MOST_CHANGED = 200


class Trial(NamedTuple):
    sample: Sample
    result: Graph


class PassTrials:
    """The rules share the results."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.plugin = _audited_pass(subject)
        self._given_other_encoding = _audited_pass(subject, _in_other_encoding)
        self._changed: list[Trial] | None = None

    def __iter__(self) -> Iterator[str | Trial]:
        """The name of each sample before it is tried, and then the trial if it was changed."""
        if self._changed is not None:
            for trial in self._changed:
                yield from (trial.sample.name, trial)
            return
        changed: list[Trial] = []
        for sample in filter(None, (user_sample(self._subject), *built_in_samples())):
            if len(changed) < _MOST_CHANGED:
                yield from self._try(sample, changed)
        # One for each set of ops that the pass touches, the smallest sets first.
        kinds: dict[tuple[bool, int, frozenset[str]], Trial] = {}
        # The later samples have no zeros and ones, which would hide a wrong operand.
        varied = (trial for trial in changed if trial.sample.is_varied)
        for trial in sorted(varied, key=lambda trial: -len(trial.sample.graph.nodes))[::-1]:
            nodes = touched(trial.sample.graph, trial.result)
            ops = frozenset(node.op for node in nodes)
            kinds.setdefault((not trial.sample.is_users, len(nodes), ops), trial)
        for key in sorted(kinds, key=lambda key: key[:2])[:_MOST_VARIED]:
            for sample in filter(_is_well_formed, variations(*kinds[key])):
                yield from self._try(sample, changed)
        self._changed = changed

    def _try(self, sample: Sample, changed: list[Trial]) -> Iterator[str | Trial]:
        yield sample.name
        plugin = self._given_other_encoding if sample.other_encoding else self.plugin
        result = plugin.run(sample.graph, sample.context)
        if result is not None and not _is_same(sample.graph, result):
            changed.append(Trial(sample, result))
            yield changed[-1]


def _is_well_formed(sample: Sample) -> bool:
    try:
        check_nodes(sample.graph)
        for node in sample.graph.nodes.values() if not sample.is_users else ():
            if signature := sample.graph.signature_of(node):
                signature.check_attrs(node.attrs)
    except Error:
        return False
    return True


def _is_same(before: Graph, after: Graph) -> bool:
    """A pass may write the same graph in other bytes."""
    return GraphDef.FromString(serialize_graph(before)) == GraphDef.FromString(
        serialize_graph(after)
    )


def _in_other_encoding(graph: bytes) -> bytes:
    """TensorFlow writes a constant as a list of numbers or as bytes, by where it came from."""
    proto = GraphDef.FromString(graph)
    for tensor in (node.attr["value"].tensor for node in proto.node if node.op == "Const"):
        if (value := decode_tensor(tensor)).dtype != "float32":
            continue
        if tensor.tensor_content:
            tensor.ClearField("tensor_content")
            tensor.float_val.extend(value.flat)
        else:
            tensor.ClearField("float_val")
            tensor.tensor_content = value.tobytes()
    return proto.SerializeToString()


def _audited_pass(subject: Subject, encode: Callable[[bytes], bytes] = bytes) -> Pass:
    library = subject.library
    _ = subject.environment  # The pass may ask about the ops of other plugins.
    if vendors.vendor_of(library.path):
        return InProcess().graph_pass(library)
    registration = copy.copy(InProcess().registration(library, "graph"))
    optimize = registration.optimize
    registration.optimize = lambda graph, *args: _audit(optimize, encode(graph), *args)
    found: Pass = registration.as_pass(library)
    return found


def _audit(optimize: Callable[..., bytes], graph: bytes, *args: Any) -> bytes:
    """Looks for the faults that tfhost overlooks and TensorFlow does not."""
    checksum = zlib.crc32(graph)
    try:
        result = optimize(graph, *args)
    finally:
        if zlib.crc32(graph) != checksum:
            raise Mismatch("the host's buffer to stay as it was", "optimize_func wrote to it")
    try:
        nodes = GraphDef.FromString(result).node if result != graph else ()
    except DecodeError:
        return result
    for node in nodes:
        are_controls = [name.startswith("^") for name in node.input]
        if are_controls != sorted(are_controls):
            raise Mismatch(f"the control inputs of {node.name} to come last", str(list(node.input)))
    return result
