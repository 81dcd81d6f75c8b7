"""How a graph plugin must behave: it returns a graph, with the same interface and results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tfhost.conformance.filesystem import Outcome
from tfhost.conformance.filesystem_sandbox import Mismatch
from tfhost.conformance.results import FLOAT, expect_close
from tfhost.errors import Error, UnimplementedError
from tfhost.graph import Graph, Node, Ref, make_constant, make_node
from tfhost.graph.dtypes import Array
from tfhost.graph.traversal import check_structure
from tfhost.host import Host
from tfhost.optimize.protocol import Pass, PassContext


class Sample(NamedTuple):
    name: str
    graph: Graph
    feeds: dict[str, Array]
    fetches: list[str]

    @property
    def context(self) -> PassContext:
        return PassContext(tuple(map(Ref.parse, self.fetches)), tuple(map(Ref.parse, self.feeds)))


class Rule(NamedTuple):
    summary: str
    run: Callable[[Sample, Graph, Host], None]


def _is_valid(_: Sample, result: Graph, __: Host) -> None:
    check_structure(result)


def _preserves_nodes(sample: Sample, result: Graph, _: Host) -> None:
    if lost := sorted(sample.context.preserved - result.nodes.keys()):
        raise Mismatch(f"{', '.join(lost)} still there", "gone")


def _gives_same_results(sample: Sample, result: Graph, host: Host) -> None:
    with host.session(sample.graph, native=False) as before, host.session(result) as after:
        expected, actual = (each.run(sample.fetches, sample.feeds) for each in (before, after))
    for name, wanted, got in zip(sample.fetches, expected, actual, strict=True):
        expect_close(name, got, wanted)


RULES = {
    "graph-valid": Rule("the result parses, and has no dangling input or cycle", _is_valid),
    "graph-preserves-nodes": Rule("fed and fetched nodes are still there", _preserves_nodes),
    "graph-same-results": Rule("the result computes what the original does", _gives_same_results),
}


def check_rule(name: str, plugin: Pass, host: Host) -> Outcome:
    """Runs one of `RULES` on each sample. `host` runs graphs, with the plugin's own kernels."""
    rule = RULES[name]
    for sample in _samples():
        try:
            result = plugin.run(sample.graph, sample.context)
            rule.run(sample, sample.graph if result is None else result, host)
        except Mismatch as mismatch:
            return Outcome(name, "fail", f"{mismatch.expected} in {sample.name}", mismatch.actual)
        except UnimplementedError as error:
            return Outcome(name, "unsupported", actual=str(error))
        except Error as error:
            return Outcome(name, "fail", rule.summary, f"in {sample.name}: {error}")
    return Outcome(name, "pass")


def _samples() -> Iterator[Sample]:
    """The patterns that passes look for, with inner nodes fetched so that they must survive."""
    random = np.random.default_rng(0)

    def values(*shape: int) -> Array:
        return random.normal(size=shape).astype(np.float32)

    def weights(name: str, *shape: int) -> Node:
        return make_constant(name, values(*shape))

    def placeholder(name: str, *shape: int) -> Node:
        return make_node("Placeholder", name, dtype=FLOAT, shape=shape)

    def node(op: str, name: str, *inputs: str, **attrs: object) -> Node:
        return make_node(op, name, inputs, controls=(), device="", T=FLOAT, **attrs)

    dense = [
        placeholder("input", 3, 8),
        weights("kernel", 8, 8),
        weights("bias", 8),
        node("MatMul", "product", "input", "kernel"),
        node("BiasAdd", "biased", "product", "bias"),
        node("Relu", "hidden", "biased"),
        node("CheckNumerics", "checked", "hidden", message="hidden"),
        node("StopGradient", "stopped", "checked"),
        node("MatMul", "logits", "stopped", "kernel", transpose_b=True),
        node("Softmax", "output", "logits"),
    ]
    feeds = {"input": values(3, 8)}
    yield Sample("a dense network", Graph.of(dense), feeds, ["output"])
    yield Sample(
        "a dense network's inner nodes", Graph.of(dense), feeds, ["output", "product", "checked"]
    )

    window = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    convolution = [
        placeholder("input", 2, 6, 6, 3),
        weights("filter", 3, 3, 3, 4),
        weights("bias", 4),
        node("Conv2D", "convolved", "input", "filter", **window),
        node("BiasAdd", "biased", "convolved", "bias"),
        node("Relu6", "hidden", "biased"),
        node("MaxPool", "pooled", "hidden", ksize=[1, 2, 2, 1], **window),
        node("Identity", "output", "pooled"),
    ]
    yield Sample("a convolution", Graph.of(convolution), {"input": values(2, 6, 6, 3)}, ["output"])

    arithmetic = [
        placeholder("left", 2, 3),
        placeholder("right", 3),
        make_constant("two", np.float32(2)),
        node("AddV2", "sum", "left", "right"),
        node("Sub", "difference", "left", "right"),
        node("Mul", "product", "sum", "difference"),
        node("RealDiv", "quotient", "product", "two"),
        node("Add", "total", "quotient", "left"),
        node("Maximum", "larger", "total", "right"),
        node("Tanh", "bounded", "larger"),
        node("Sigmoid", "gate", "sum"),
        make_node("Mul", "output", ["bounded", "gate"], controls=["difference"], T=FLOAT),
    ]
    feeds = {"left": values(2, 3), "right": values(3)}
    yield Sample("arithmetic", Graph.of(arithmetic), feeds, ["output", "total"])
