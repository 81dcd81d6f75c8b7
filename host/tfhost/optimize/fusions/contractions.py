"""Reads a product the same way, whether it is an Einsum or a batch of matrices."""

from __future__ import annotations

from string import ascii_letters, ascii_lowercase
from typing import NamedTuple

from tfhost.graph import Node
from tfhost.optimize.fusions.terms import is_float
from tfhost.rewrite import Site

PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum")


class Subscripts(NamedTuple):
    """A letter for each axis. None occurs twice in a term, or in only one term."""

    left: str
    right: str
    result: str


def _without_ellipsis(equation: str, ranks: list[int | None]) -> str:
    """Spells out the left operand's ellipsis. One in both operands would broadcast, so it stays."""
    left, _, rest = equation.partition(",")
    if "..." not in left or "..." in rest.partition("->")[0] or ranks[0] is None:
        return equation
    unused = "".join(label for label in ascii_letters if label not in equation)
    return equation.replace("...", unused[: max(ranks[0] + 3 - len(left), 0)])


def subscripts(site: Site, node: Node) -> Subscripts | None:
    if node.op not in PRODUCTS or len(node.inputs) != 2 or not is_float(node):
        return None
    ranks, attrs = [site.static(ref).rank for ref in node.inputs], node.attrs
    if node.op == "Einsum":
        operands, _, result = _without_ellipsis(attrs["equation"], ranks).partition("->")
        left, _, right = operands.partition(",")
    else:
        batch = "" if node.op == "MatMul" else ascii_lowercase[: max((ranks[0] or 0) - 2, 0)]
        left = batch + ("KM" if attrs.get("adj_x") or attrs.get("transpose_a") else "MK")
        right = batch + ("NK" if attrs.get("adj_y") or attrs.get("transpose_b") else "KN")
        result = batch + "MN"
    terms, labels = Subscripts(left, right, result), left + right + result
    if ranks != [len(left), len(right)] or not labels.isalpha():
        return None
    is_plain = all(len(set(term)) == len(term) for term in terms)
    return terms if is_plain and min(map(labels.count, labels)) > 1 else None
