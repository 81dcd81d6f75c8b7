"""How a kernel plugin must behave, as far as that can be told from its ops' signatures.

Each op is tried on float inputs of a few shapes. A kernel may refuse any through its status.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfhost.conformance.filesystem import Outcome
from tfhost.conformance.filesystem_sandbox import Mismatch
from tfhost.conformance.results import FLOAT, expect_close
from tfhost.errors import OpError, PluginError, UnimplementedError
from tfhost.graph import Graph, Node, make_node
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import Array
from tfhost.graph.signature import OpSignature
from tfhost.graph.tensors import Shape, format_shape, shapes_are_compatible
from tfhost.host import Host
from tfhost.ops.core.inference import infer
from tfhost.ops.core.registry import find_op
from tfhost.plugins import Library
from tfhost.plugins.placement import InProcess

_SHAPES = [(4, 4), (37,), (), (0, 3), (2, 3, 3, 3)]


class Sample(NamedTuple):
    """One op on inputs of one shape."""

    nodes: list[Node]  # Its placeholders, and then the op.
    shape: tuple[int, ...]
    promised: list[Shape]  # The outputs' shapes, by the op's shape function.

    def __str__(self) -> str:
        return f"{self.nodes[-1].op} on {format_shape(self.shape)}"

    def feeds(self) -> dict[str, Array]:
        random = np.random.default_rng(0)
        return {
            node.name: np.array(random.normal(size=self.shape), np.float32)
            for node in self.nodes[:-1]
        }

    def run(self, host: Host, *feeds: dict[str, Array], native: bool = True) -> list[list[Array]]:
        fetches = [self.nodes[-1].output(port) for port in range(len(self.promised))]
        with host.session(Graph.of(self.nodes), native=native) as session:
            return [session.run(fetches, each) for each in feeds]


class Rule(NamedTuple):
    summary: str
    run: Callable[[Sample, Host], None]


def _is_repeatable(sample: Sample, host: Host) -> None:
    feeds = sample.feeds()
    first, second = sample.run(host, feeds, feeds)
    for name, original in sample.feeds().items():
        expect_close(name, feeds[name], original)
    for port, (expected, actual) in enumerate(zip(first, second, strict=True)):
        expect_close(f"the second run's output {port}", actual, expected)


def _keeps_promised_shapes(sample: Sample, host: Host) -> None:
    (results,) = sample.run(host, sample.feeds())
    for port, (result, promised) in enumerate(zip(results, sample.promised, strict=True)):
        if not shapes_are_compatible(result.shape, promised):
            expected = f"output {port} to have the shape {format_shape(promised)}"
            raise Mismatch(expected, format_shape(result.shape))


def _matches_reference(sample: Sample, host: Host) -> None:
    if find_op(sample.nodes[-1].op) is None:
        raise UnimplementedError("there is no reference kernel")
    (reference,) = sample.run(host, sample.feeds(), native=False)
    (results,) = sample.run(host, sample.feeds())
    for port, (expected, actual) in enumerate(zip(reference, results, strict=True)):
        expect_close(f"output {port}", actual, expected)


RULES = {
    "kernel-repeatable": Rule("inputs stay unchanged, and give the same outputs", _is_repeatable),
    "kernel-shapes": Rule("outputs have the shapes that were inferred", _keeps_promised_shapes),
    "kernel-same-results": Rule("stock ops agree with the reference kernels", _matches_reference),
}


def check_rule(name: str, all_samples: list[Sample], host: Host) -> Outcome:
    """Runs one of `RULES` on each sample. `host` has the plugin."""
    rule = RULES[name]
    checked = False
    for sample in all_samples:
        try:
            rule.run(sample, host)
        except Mismatch as mismatch:
            return Outcome(name, "fail", f"{mismatch.expected} in {sample}", mismatch.actual)
        except PluginError as error:
            return Outcome(name, "fail", rule.summary, f"in {sample}: {error}")
        except OpError:
            continue
        checked = True
    if not checked:
        return Outcome(name, "unsupported", actual="it applies to none of the plugin's ops")
    return Outcome(name, "pass")


def samples(library: Library) -> list[Sample]:
    """Runs in the process that has the library, since only that one knows its ops."""
    InProcess().load(library)
    signatures = filter(None, map(find_signature, library.provides["kernel"]))
    return [sample for signature in signatures for sample in _samples_of(signature)]


def _samples_of(signature: OpSignature) -> Iterator[Sample]:
    """None, unless every input can be one float tensor and every other attribute has a default."""
    types: dict[str, Any] = {arg.type_attr: FLOAT for arg in signature.inputs if arg.type_attr}
    if (
        signature.is_stateful
        or signature.attrs.keys() - types.keys() - signature.defaults.keys()
        or any(arg.is_list or arg.dtype not in (None, FLOAT) for arg in signature.inputs)
    ):
        return
    for shape in _SHAPES:
        inputs = [
            make_node("Placeholder", f"input_{arg.name}", dtype=FLOAT, shape=shape)
            for arg in signature.inputs
        ]
        names = [each.name for each in inputs]
        node = make_node(signature.name, "tested", names, **types)
        inferred = infer(Graph.of([*inputs, node]))
        ports = range(len(signature.output_dtypes(node.attrs)))
        yield Sample([*inputs, node], shape, [inferred[node.output(port)].shape for port in ports])
