"""What differs between two models: nodes, edges, attributes, weights, signatures and assets."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from tfhost.errors import UnimplementedError
from tfhost.graph import dtypes
from tfhost.graph.attrs import FunctionAttr, ShapeAttr
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.dtypes import Array
from tfhost.graph.model import ModelDef, SignatureDef
from tfhost.graph.objects import OBJECT_GRAPH_KEY
from tfhost.graph.renaming import with_functions_renamed
from tfhost.graph.restoring import as_in_file
from tfhost.graph.structure import Graph, Node, Nodes
from tfhost.graph.tensors import format_shape, have_same_bits, is_repeated_value
from tfhost.graph.traversal import bodies

Kind = Literal["added", "removed", "changed"]

_VALUES_SHOWN = 8
_ELEMENTS_AT_ONCE = 1 << 20
# What TensorFlow appends to a function's name, and then `optimize`.
_SUFFIXES = re.compile(r"(_\d+)?(_optimized(_\d+)?)*$")


class Change(NamedTuple):
    kind: Kind
    # "graph", "signature", "function", "node", "variable" or "asset".
    subject: str
    name: str
    # What an added or removed thing is, or each way in which a changed one differs.
    details: tuple[str, ...]


@dataclass(frozen=True)
class Side:
    """A model, a checkpoint, or both."""

    model: ModelDef | None
    checkpoint: Checkpoint | None
    # The SHA-256 of each asset file, by its name.
    assets: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def graph(self) -> Graph:
        """TensorFlow numbers functions anew in each export, so they are numbered in order here."""
        graph = as_in_file(self.model) if self.model else Graph()
        counts, names = Counter[str](), {}
        for name in sorted(graph.functions, key=lambda name: (len(name), name)):
            stem = _SUFFIXES.sub("", name, count=1)
            counts[stem] += 1
            names[name] = stem if counts[stem] == 1 else f"{stem}#{counts[stem]}"
        return with_functions_renamed(graph, names) if names else graph


def compare(first: Side, second: Side) -> list[Change]:
    signatures = [side.model.signatures if side.model else {} for side in (first, second)]
    return [
        *_compare_signatures(*signatures),
        *_compare_graphs(first.graph, second.graph),
        *_compare_checkpoints(first.checkpoint, second.checkpoint),
        *_compare_assets(first.assets, second.assets),
    ]


def _pairs(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    return ((name, old.get(name), new.get(name)) for name in dict.fromkeys([*old, *new]))


def _compare_signatures(
    old: Mapping[str, SignatureDef], new: Mapping[str, SignatureDef]
) -> Iterator[Change]:
    def describe(signature: SignatureDef) -> dict[str, str]:
        roles = {"input": signature.inputs, "output": signature.outputs}
        return {
            f"{role} {key}": f"{info.ref}, {info.dtype or '?'} {format_shape(info.shape)}"
            for role, infos in roles.items()
            for key, info in infos.items()
        } | {f"default {key}": _show(value) for key, value in signature.defaults.items()}

    for name, before, after in _pairs(old, new):
        if before is None or after is None:
            yield Change("removed" if before else "added", "signature", name, ())
        elif details := tuple(_differences(describe(before), describe(after))):
            yield Change("changed", "signature", name, details)


def _compare_graphs(old: Graph, new: Graph) -> Iterator[Change]:
    if old.nodes and new.nodes and old.producer != new.producer:
        yield Change(
            "changed", "graph", "versions", (f"producer: {old.producer} -> {new.producer}",)
        )
    for scope, before, after in _pairs(dict(bodies(old)), dict(bodies(new))):
        if before is None or after is None:
            size = f"{len(before or after or ()):,} nodes"
            yield Change("added" if before is None else "removed", "function", scope, (size,))
            continue
        if scope:
            results = [
                {
                    f"result {index}": str(ref)
                    for index, ref in enumerate(x.functions[scope].results)
                }
                for x in (old, new)
            ]
            if details := tuple(_differences(*results)):
                yield Change("changed", "function", scope, details)
        yield from _compare_nodes(scope, before, after)


def _compare_nodes(scope: str, old: Nodes, new: Nodes) -> Iterator[Change]:
    for name, before, after in _pairs(old, new):
        label = f"{name} in {scope}" if scope else name
        if before is None or after is None:
            node = before or after
            sources = ", ".join([*map(str, node.inputs), *(f"^{each}" for each in node.controls)])
            value = node.attrs.get("value") if node.op == "Const" else None
            summary = f"{node.op}({sources})" if value is None else f"Const {_show(value)}"
            yield Change("removed" if before else "added", "node", label, (summary,))
        elif details := tuple(node_differences(before, after)):
            yield Change("changed", "node", label, details)


def node_differences(old: Node, new: Node) -> Iterator[str]:
    for part in ("op", "device"):
        if getattr(old, part) != getattr(new, part):
            yield f"{part}: {getattr(old, part) or 'none'} -> {getattr(new, part) or 'none'}"
    for index, (before, after) in enumerate(itertools.zip_longest(old.inputs, new.inputs)):
        if before != after:
            yield f"input {index}: {before or 'none'} -> {after or 'none'}"
    for name in sorted(set(old.controls) ^ set(new.controls)):
        yield f"control input ^{name}: {'removed' if name in old.controls else 'added'}"
    yield from _differences(old.attrs, new.attrs)


def _compare_checkpoints(old: Checkpoint | None, new: Checkpoint | None) -> Iterator[Change]:
    for name in dict.fromkeys([*(old or ()), *(new or ())]):
        holders = [each for each in (old, new) if each is not None and name in each]
        if name == OBJECT_GRAPH_KEY:
            continue
        if len(holders) == 1:
            dtype, shape = holders[0].describe(name)
            kind: Kind = "removed" if holders[0] is old else "added"
            yield Change(kind, "variable", name, (f"{dtype} {format_shape(shape)}",))
            continue
        try:
            details = tuple(_differences(*({"value": each[name]} for each in holders)))
        except UnimplementedError:
            # Such as an iterator's state, which only its checksum can tell apart.
            checksums = {each.entry(name).crc32c for each in holders}
            details = ("value: its bytes differ",) * (len(checksums) > 1)
        if details:
            yield Change("changed", "variable", name, details)


def _compare_assets(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for name, before, after in _pairs(old, new):
        if before is None or after is None:
            yield Change("removed" if before else "added", "asset", name, ())
        elif before != after:
            yield Change("changed", "asset", name, ("its bytes differ",))


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key, before, after in sorted(_pairs(old, new), key=lambda pair: pair[0]):
        if _are_equal(before, after):
            continue
        arrays = [
            x for x in (before, after) if isinstance(x, np.ndarray) and x.size > _VALUES_SHOWN
        ]
        if len(arrays) == 2 and (before.dtype, before.shape) == (after.dtype, after.shape):
            yield f"{key}: {_show(before)}, {_measure(before, after)}"
        else:
            yield f"{key}: {_show(before)} -> {_show(after)}"


def _are_equal(first: object, second: object) -> bool:
    if first is second:
        return True
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if is_repeated_value(first) and is_repeated_value(second) and first.shape == second.shape:
            return have_same_bits(first.flat[:1], second.flat[:1])
        return have_same_bits(first, second)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if isinstance(first, FunctionAttr) and isinstance(second, FunctionAttr):
        return first.name == second.name and not any(_differences(first.attrs, second.attrs))
    return repr(first) == repr(second)


def _measure(old: Array, new: Array) -> str:
    count, largest = 0, 0.0
    for start in range(0, old.size, _ELEMENTS_AT_ONCE):
        before, after = (x.flat[start : start + _ELEMENTS_AT_ONCE] for x in (old, new))
        if old.dtype == object:
            count += int(np.count_nonzero(before != after))
            continue
        bits = [x.view(np.uint8).reshape(len(x), -1) for x in (before, after)]
        differs = (bits[0] != bits[1]).any(axis=1)
        count += int(np.count_nonzero(differs))
        with np.errstate(all="ignore"):
            errors = np.abs(before[differs].astype(complex) - after[differs].astype(complex))
        largest = float(np.max(errors, initial=largest))
    return f"{count:,} of {old.size:,} values differ" + f", by up to {largest:.3g}" * bool(largest)


def _show(value: object) -> str:
    if isinstance(value, np.ndarray):
        heading = f"{dtypes.from_numpy(value.dtype)} {format_shape(value.shape)}"
        if value.size > _VALUES_SHOWN:
            return heading
        items = (repr(x)[:60] if isinstance(x, bytes) else str(x) for x in value.flat)
        return f"{heading} {{{', '.join(items)}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value))}]"
    if isinstance(value, ShapeAttr):
        return format_shape(value.dims)
    if isinstance(value, FunctionAttr):
        return value.name
    return "none" if value is None else str(value)[:200]
