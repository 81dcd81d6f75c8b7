"""Patterns, and the rules that pair one with a function.

    @rule(op("Neg", op("Neg", "x", shared=True)))
    def double_negation(site: Site, x: Ref) -> Replacement:
        return x

A string matches any tensor, and binds its `Ref`. `constant` binds an array, and `op(name=...)` a
`Node`. The function receives the bindings as keywords, and returns None to decline.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfhost.graph import Node, Ref, traits
from tfhost.rewrite.body import Body

# The root's first output; all of its outputs; or a node to stand in its place, port for port.
Replacement = Ref | Sequence[Ref] | Node | None


@dataclass(frozen=True, slots=True)
class OpPattern:
    # None matches every op, and any inputs.
    ops: frozenset[str] | None
    inputs: tuple[Pattern, ...] | None
    name: str = ""
    shared: bool = False


@dataclass(frozen=True, slots=True)
class ConstantPattern:
    name: str


@dataclass(frozen=True, slots=True)
class Alternatives:
    choices: tuple[Pattern, ...]


Pattern = str | OpPattern | ConstantPattern | Alternatives

ANY_NODE = OpPattern(None, None)


def op(
    ops: str | Iterable[str], *inputs: Pattern, name: str = "", shared: bool = False
) -> OpPattern:
    """The first output of one of these ops. With no `inputs`, any will do.

    Below the root it matches only a stateless node that nothing else uses, unless `shared`.
    The operands of a commutative op are tried both ways.
    """
    names = frozenset([ops] if isinstance(ops, str) else ops)
    return OpPattern(names, inputs or None, name, shared)


def constant(name: str) -> ConstantPattern:
    """A Const node that is not fed."""
    return ConstantPattern(name)


def one_of(*choices: Pattern) -> Alternatives:
    """Give a default to each parameter that only some of the choices bind."""
    return Alternatives(choices)


@dataclass(frozen=True, slots=True)
class Rule:
    patterns: tuple[OpPattern, ...]
    function: Callable[..., Replacement]


def rule(*patterns: OpPattern) -> Callable[[Callable[..., Replacement]], Rule]:
    """Makes a rule of a function, which is tried on each match of each pattern until it accepts."""
    return lambda function: Rule(patterns, function)


class Match(NamedTuple):
    bindings: dict[str, Any]
    # The names of the nodes below the root that the pattern spelled out.
    inner: tuple[str, ...]


def matches(pattern: OpPattern, root: Node, body: Body) -> Iterable[Match]:
    if pattern.inputs is None and not pattern.name:
        return (Match({}, ()),)
    return _match_node(pattern, root, body, Match({}, ()))


def _match_node(pattern: OpPattern, node: Node, body: Body, found: Match) -> Iterator[Match]:
    for named in _bind(pattern.name, node, found):
        if pattern.inputs is None:
            yield named
        elif len(pattern.inputs) == len(node.inputs):
            yield from _match_inputs(pattern.inputs, node.inputs, body, named)
            if is_commutative(node):
                yield from _match_inputs(pattern.inputs, node.inputs[::-1], body, named)


def is_commutative(node: Node) -> bool:
    joins_strings = node.op == "Add" and getattr(node.attrs.get("T"), "kind", "O") == "O"
    return node.op in traits.COMMUTATIVE and not joins_strings


def _match_inputs(
    patterns: Sequence[Pattern], refs: Sequence[Ref], body: Body, found: Match
) -> Iterator[Match]:
    for first in _match_tensor(patterns[0], refs[0], body, found):
        if len(patterns) == 1:
            yield first
        else:
            yield from _match_inputs(patterns[1:], refs[1:], body, first)


def _match_tensor(pattern: Pattern, ref: Ref, body: Body, found: Match) -> Iterable[Match]:
    if isinstance(pattern, str):
        return _bind(pattern, ref, found)
    if isinstance(pattern, ConstantPattern):
        value = body.value(ref)
        return () if value is None else _bind(pattern.name, value, found)
    if isinstance(pattern, Alternatives):
        return (m for choice in pattern.choices for m in _match_tensor(choice, ref, body, found))
    node = body.producer(ref)
    if (
        node is None
        or ref.port != 0
        or (pattern.ops is not None and node.op not in pattern.ops)
        or not (pattern.shared or body.uses(node.name) == 1)
    ):
        return ()
    return _match_node(pattern, node, body, Match(found.bindings, (*found.inner, node.name)))


def _bind(name: str, value: object, found: Match) -> tuple[Match, ...]:
    """A name that appears twice must match the same thing. "_" binds nothing."""
    if name in ("", "_"):
        return (found,)
    if name not in found.bindings:
        return (Match({**found.bindings, name: value}, found.inner),)
    earlier = found.bindings[name]
    return (found,) if earlier is value or (isinstance(value, Ref) and earlier == value) else ()
