"""Recognises softmax(scores) times values, where the scores are a product, scaled and masked."""

from __future__ import annotations

from string import ascii_lowercase
from typing import Any, NamedTuple

from tfhost.graph import Node, Ref
from tfhost.graph.dtypes import Array
from tfhost.ops.fused.attention import ATTENTION
from tfhost.optimize.fusions.chains import Chain, is_link
from tfhost.optimize.fusions.contractions import PRODUCTS, subscripts
from tfhost.optimize.fusions.slices import joined_axis
from tfhost.optimize.fusions.terms import inputs_of, scalar
from tfhost.rewrite import Replacement, Site, constant, op, rule

_MAX_LINKS = 8
_MAX_RANK = 10


class _Operand(NamedTuple):
    ref: Ref
    layout: str


def _source(site: Site, operand: _Operand) -> _Operand:
    """The kernel reads any layout, so it can skip a Transpose or an Unpack."""
    node = site.producer(operand.ref)
    order = site.value(node.inputs[1]) if node and node.op == "Transpose" else None
    if node and order is not None and sorted(order.flat) == list(range(len(operand.layout))):
        layout = "".join(operand.layout[position] for position in order.argsort())
        return _source(site, _Operand(node.inputs[0], layout))
    if node and node.op == "Unpack" and node.attrs["axis"] == 0 and operand.ref.port < 10:
        return _Operand(node.inputs[0], f"{operand.ref.port}{operand.layout}")
    return operand


def _pieces(site: Site, operand: _Operand) -> list[_Operand]:
    """A cache and the new positions are read where they are, unless they are joined anyway."""
    node = site.producer(operand.ref)
    if (
        node
        and site.is_sole_use(operand.ref)
        and joined_axis(site, node) == operand.layout.index("S")
    ):
        return [_source(site, _Operand(ref, operand.layout)) for ref in node.inputs[:-1]]
    return [operand]


def _path_from_product(site: Site, ref: Ref, links: int) -> list[Node]:
    """A product and the elementwise nodes that lead from it to the tensor, and nowhere else."""
    node = site.producer(ref)
    if node is None or not site.is_sole_use(ref):
        return []
    if node.op in PRODUCTS:
        return [node]
    for source in node.inputs if links and is_link(site, node) else ():
        if path := _path_from_product(site, source, links - 1):
            return [*path, node]
    return []


class _Masking(NamedTuple):
    """`where(condition, scores, fill)`, or with the last two swapped."""

    scores: Ref
    conditions: tuple[Ref, ...] = ()
    fill: float = 0.0
    is_swapped: bool = False


def _masking(site: Site, ref: Ref) -> _Masking:
    if site.is_sole_use(ref) and (choice := inputs_of(site, ref, "SelectV2")):
        condition, if_true, if_false = choice
        if (fill := scalar(site, if_false)) is not None:
            return _Masking(if_true, (condition,), fill)
        if (fill := scalar(site, if_true)) is not None:
            return _Masking(if_false, (condition,), fill, is_swapped=True)
    return _Masking(ref)


def _labels(scores: str, others: str, extra: str) -> dict[int, Any]:
    """Translates a product's subscripts. Its one label that the scores lack becomes `extra`."""
    ours = ascii_lowercase[: len(scores) - 2] + "TS"
    return str.maketrans(dict.fromkeys(others, extra) | dict(zip(scores, ours, strict=True)))


_SOFTMAX = op("Softmax", "scores", name="softmax")


@rule(op(PRODUCTS, _SOFTMAX, "_"), op(PRODUCTS, "_", _SOFTMAX))
def attention(site: Site, scores: Ref, softmax: Node) -> Replacement:
    root = site.root
    scores, conditions, fill, is_swapped = _masking(site, scores)
    path = _path_from_product(site, scores, _MAX_LINKS)
    if not (path and (first := subscripts(site, path[0])) and (second := subscripts(site, root))):
        return None
    rank = len(first.result)
    at_values = 1 - root.inputs.index(softmax.output())
    if not 2 <= rank <= _MAX_RANK or len(second[1 - at_values]) != rank:
        return None
    of_first = _labels(first.result, first.left + first.right, "D")
    of_second = _labels(second[1 - at_values], second[at_values], "E")
    operands = [
        _Operand(x, term.translate(of_first))
        for x, term in zip(path[0].inputs, first, strict=False)
    ]
    queries, keys = operands if "T" in operands[0].layout else operands[::-1]
    values = _Operand(root.inputs[at_values], second[at_values].translate(of_second))
    layouts = [queries.layout, keys.layout, values.layout, second.result.translate(of_second)]
    for layout, matrix in zip(layouts, ("TD", "SD", "SE", "TE"), strict=True):
        if sorted(layout) != sorted(ascii_lowercase[: rank - 2] + matrix):
            return None
    if (source := _source(site, queries)).layout.endswith("D"):
        queries = source
    if not (queries.layout.endswith("D") and layouts[-1].endswith("E")):
        return None

    chain = Chain(site)
    computed: dict[Ref, int] = {}
    for node in path[1:]:
        computed[node.output()] = chain.add_node(node, computed)
    if not (steps := chain.numbered(first=[path[0].output()])):
        return None
    (_, *terms), chain_attrs = steps
    ranks = [site.static(mask).rank for mask in (*terms, *conditions)]
    if any(each is None or each > rank for each in ranks):
        return None

    whole = [_source(site, keys), _source(site, values)]
    key_pieces, value_pieces = (_pieces(site, operand) for operand in whole)
    if len(key_pieces) != len(value_pieces):
        key_pieces, value_pieces = whole[:1], whole[1:]
    read = [queries, *key_pieces, *value_pieces]
    keep = [site.emit("LogicalNot", conditions)] if is_swapped else conditions
    return site.emit(
        ATTENTION,
        [*(operand.ref for operand in read), *terms, *keep],
        layouts=[*(operand.layout for operand in read), layouts[-1]],
        broadcast="BatchMatMulV2" in (root.op, path[0].op),
        fill=fill,
        num_pieces=len(key_pieces),
        num_terms=len(terms),
        num_masks=len(keep),
        **chain_attrs,
    )


@rule(op("Transpose", op(ATTENTION, name="inner"), constant("order")))
def transposed_output(site: Site, inner: Node, order: Array) -> Replacement:
    *others, layout = inner.attrs["layouts"]
    if sorted(order.flat) != list(range(len(layout))) or order.flat[-1] != len(layout) - 1:
        return None
    return site.emit_like(
        inner, inner.inputs, layouts=(*others, "".join(layout[i] for i in order.flat))
    )


RULES = (attention, transposed_output)
