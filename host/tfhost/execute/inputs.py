"""A signature's inputs, and the conversion of what a caller gives for them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from tfhost.errors import InvalidArgumentError
from tfhost.execute.examples import StringFeed
from tfhost.execute.feeds import Feed
from tfhost.graph import Graph, dtypes
from tfhost.graph.attrs import ShapeAttr
from tfhost.graph.features import Features
from tfhost.graph.interface import find_tensor
from tfhost.graph.model import SignatureDef, TensorInfo
from tfhost.graph.tensors import format_shape
from tfhost.graph.traversal import suggestions
from tfhost.ops.core.context import Value


class SignatureInputs(dict[str, TensorInfo]):
    """Each input by its key. It needs no session."""

    def __init__(self, graph: Graph, signature: SignatureDef) -> None:
        super().__init__({key: _as_in_graph(graph, info) for key, info in signature.inputs.items()})
        self.defaults = signature.defaults
        self.feeds = {
            key: StringFeed(key, info, graph) if info.dtype is dtypes.string else Feed(key, info)
            for key, info in self.items()
        }

    @cached_property
    def features(self) -> dict[str, Features]:
        """What the graph parses from each input that takes tf.Examples."""
        return {
            key: feed.features
            for key, feed in self.feeds.items()
            if isinstance(feed, StringFeed) and feed.features
        }

    def are_features(self, names: Collection[str]) -> bool:
        """Whether these name no input, but features of the only one."""
        if len(self) != 1 or not self.keys().isdisjoint(names):
            return False
        return any(not names or not f.keys().isdisjoint(names) for f in self.features.values())

    def complete(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Adds the defaults. Raises for a name that is wrong or missing."""
        if values and self.are_features(values):
            return dict.fromkeys(self, values)
        for key in values:
            if key not in self:
                features = [name for each in self.features.values() for name in each]
                hint = suggestions(key, [*self, *features])
                raise InvalidArgumentError(f"the signature has no input {key!r}{hint}")
        complete = {**self.defaults, **values}
        missing = [
            f"{key!r} ({info.dtype} {format_shape(info.shape)})"
            for key, info in self.items()
            if key not in complete
        ]
        if missing:
            raise InvalidArgumentError(f"no value was given for the input {', '.join(missing)}")
        return complete

    def convert(self, values: Mapping[str, Any]) -> dict[str, Value]:
        """An array for each input, of its type."""
        values = self.complete(values)
        return {key: feed.convert(values[key]) for key, feed in self.feeds.items()}


def for_any_batch_size(graph: Graph, signatures: Iterable[SignatureInputs]) -> Graph:
    """Serving feeds several rows to a model that was exported for one, and clients rely on it."""
    nodes = dict(graph.nodes)
    for inputs in signatures:
        for info in inputs.values():
            if info.shape and info.shape[0] is not None:
                node = nodes[info.ref.node]
                shape = ShapeAttr((None, *info.shape[1:]))
                nodes[node.name] = replace(node, attrs={**node.attrs, "shape": shape})
    return replace(graph, nodes=nodes)


def _as_in_graph(graph: Graph, info: TensorInfo) -> TensorInfo:
    """TensorFlow holds a feed to the graph's type and shape; the signature's are only advice."""
    actual = find_tensor(graph, info.ref)
    return replace(actual, dtype=actual.dtype or info.dtype)
