"""Puts a rule's replacement into the graph without changing what runs, when, or in which frame."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from tfhost.errors import Error
from tfhost.graph import Node, Ref, make_node, traits
from tfhost.graph.catalog import find_signature
from tfhost.graph.dtypes import DType
from tfhost.rewrite.body import CONTROL
from tfhost.rewrite.site import Site

# Without a limit, control edges pile up along a chain and rewriting takes quadratic time.
_MAX_GAINED_CONTROLS = 64
_MAX_ANCHOR_DISTANCE = 8


def splice(
    site: Site, replacement: Ref | Sequence[Ref] | Node, inner: Collection[str]
) -> list[str] | None:
    """The names of the nodes that are new, in order. None if the graph has to stay as it is."""
    if isinstance(replacement, Node):
        return _substitute(site, replacement, inner)
    outputs = [replacement] if isinstance(replacement, Ref) else list(replacement)
    body, root = site.body, site.root
    used = sum(body.port_uses(root.output(port)) for port in range(CONTROL, len(outputs)))
    if used + (root.name in body.named) < body.uses(root.name):
        return None
    if len(outputs) == 1 and outputs[0].port == 0 and outputs[0].node in site.staged:
        return _substitute(site, site.staged[outputs[0].node], inner)
    return _forward(site, outputs, inner)


def _substitute(site: Site, node: Node, inner: Collection[str]) -> list[str] | None:
    controls = _inherited_controls(site, node.inputs, inner)
    if controls is None:
        return None
    node = dataclasses.replace(node, name=site.root.name, controls=controls)
    added = _add_staged(site, node.inputs, controls)
    site.body.put(node)
    return [*added, node.name]


def _forward(site: Site, outputs: list[Ref], inner: Collection[str]) -> list[str] | None:
    body, root = site.body, site.root
    controls = _inherited_controls(site, outputs, inner)
    if controls is None:
        return None
    targets: dict[int, Ref | None] = dict(enumerate(outputs))
    targets[CONTROL] = None
    is_awaited = body.port_uses(root.output(CONTROL)) > 0 and not body.is_free(root.name)
    is_existing = len(outputs) == 1 and outputs[0].node in body.nodes
    if is_awaited and is_existing and body.can_await(outputs[0]):
        targets[CONTROL], is_awaited = Ref(outputs[0].node, CONTROL), False
    if not (controls or is_awaited or root.name in body.named):
        needed = [ref for port, ref in enumerate(outputs) if body.port_uses(root.output(port))]
        added = _add_staged(site, needed, ())
        body.move(root.name, {p: None if _is_unused(site, t) else t for p, t in targets.items()})
        return added

    # The root has to stay, so it becomes an identity.
    types = _output_types(root)[: len(outputs)]
    if len(types) < len(outputs) or (root.op.startswith("Identity") and root.inputs == (*outputs,)):
        return None
    op, dtype = ("Identity", types[0]) if len(outputs) == 1 else ("IdentityN", types)
    return _substitute(site, make_node(op, root.name, outputs, device=root.device, T=dtype), inner)


def _is_unused(site: Site, target: Ref | None) -> bool:
    return target is not None and target.node not in site.body.nodes


def _output_types(node: Node) -> list[DType]:
    signature = find_signature(node.op)
    try:
        return signature.output_dtypes(node.attrs) if signature else []
    except Error:
        return []


def _await(site: Site, ref: Ref) -> str:
    """A node to wait for in place of a tensor."""
    if site.body.can_await(ref):
        return ref.node
    return site.emit("Identity", [ref], T=site.static(ref).dtype).node


def _reachable_staged(site: Site, names: Collection[str]) -> list[Node]:
    needed = set(names)
    for node in reversed(site.staged.values()):
        if node.name in needed:
            needed.update(ref.node for ref in node.inputs)
    return [node for node in site.staged.values() if node.name in needed]


def _existing_inputs(site: Site, refs: Sequence[Ref]) -> list[Ref]:
    staged = _reachable_staged(site, [ref.node for ref in refs])
    every = [*refs, *(ref for node in staged for ref in node.inputs)]
    return [ref for ref in every if ref.node not in site.staged]


def _inherited_controls(
    site: Site, refs: Sequence[Ref], inner: Collection[str]
) -> tuple[str, ...] | None:
    """The control edges that a replacement reading `refs` needs, to wait as the root did."""
    body, root = site.body, site.root
    if body.is_free(root.name):
        return ()
    if tuple(refs) == root.inputs and root.op not in ("Identity", "IdentityN"):
        return site.controls
    kept = set(_existing_inputs(site, refs))
    lost_controls, lost_tensors = list(site.controls), []
    pending, seen = list(root.inputs), set()
    while pending:
        ref = pending.pop()
        if ref in kept or ref in seen or body.is_free(ref.node):
            continue
        seen.add(ref)
        node = body.producer(ref)
        if node and (node.name in inner or body.uses(node.name) == 1 or not node.inputs):
            lost_controls.extend(node.controls)
            pending.extend(node.inputs)
        else:
            lost_tensors.append(ref)
    if not (lost_controls or lost_tensors):
        return ()

    implied = set() if root.op in traits.MERGE else _implied_by(site, kept)
    lost_controls = [name for name in lost_controls if Ref(name, CONTROL) not in implied]
    lost_tensors = [ref for ref in lost_tensors if ref not in implied]
    limit = len(root.inputs) + len(root.controls) + _MAX_GAINED_CONTROLS
    if len({*lost_controls, *lost_tensors}) > limit:
        return None
    awaited = [*lost_controls, *(_await(site, ref) for ref in lost_tensors)]
    return tuple(dict.fromkeys(awaited))


def _implied_by(site: Site, kept: set[Ref]) -> set[Ref]:
    """Control edges that are redundant for a node that reads the `kept` tensors."""
    implied: set[Ref] = set()
    for ref in kept:
        node = site.body.nodes[ref.node]
        if not site.body.is_whole(node.name):
            continue
        implied.add(node.output(CONTROL))
        if (
            site.body.producer(ref)
            and len(node.inputs) + len(node.controls) <= _MAX_GAINED_CONTROLS
        ):
            implied.update(node.inputs)
            implied.update(Ref(name, CONTROL) for name in node.controls)
    return implied


def _add_staged(site: Site, refs: Sequence[Ref], controls: Sequence[str]) -> list[str]:
    body = site.body
    nodes = _reachable_staged(site, [*(ref.node for ref in refs), *controls])
    frame: tuple[str, ...] = ()
    if body.is_in_loop(site.root.name) and any(not node.inputs for node in nodes):
        frame = (_frame_anchor(site),)
        nodes = _reachable_staged(site, [*(node.name for node in nodes), *frame])
    # An anchor reads only what is in the graph already, so it can go first.
    nodes.sort(key=lambda node: node.name not in frame)
    for node in nodes:
        body.put(node if node.inputs else dataclasses.replace(node, controls=frame))
    return [node.name for node in nodes]


def _frame_anchor(site: Site) -> str:
    """A node with no inputs runs outside every loop, unless it waits for something inside."""
    body, node = site.body, site.root
    # Try the root's own inputs last: an edge from one would keep a node that was fused away.
    for _ in range(_MAX_ANCHOR_DISTANCE):
        for candidate in (node, *filter(None, map(body.producer, node.inputs))):
            if candidate.controls:
                return candidate.controls[0]
        source = node.inputs[0]
        above = body.producer(source)
        if above is None or not above.inputs:
            break
        node = above
    return _await(site, source)
