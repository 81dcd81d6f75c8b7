"""Reads arithmetic the same way however it was spelled."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfhost.graph import Node, Ref, dtypes, traits
from tfhost.rewrite import Site

# No formula here nests deeper, and a limit keeps a long chain from taking quadratic time.
_MAX_DEPTH = 4


def is_float(node: Node) -> bool:
    return node.attrs.get("T") is dtypes.float32


def inputs_of(site: Site, ref: Ref, *ops: str) -> tuple[Ref, ...]:
    """Empty unless one of these ops computes the tensor."""
    node = site.producer(ref)
    return node.inputs if node and node.op in ops and ref.port == 0 else ()


def scalar(site: Site, ref: Ref) -> float | None:
    """The value of a constant that is one real number, and not a string or a complex one."""
    value = site.value(ref)
    return None if value is None or value.ndim or value.dtype.kind in "Oc" else float(value)


def is_near(number: float | None, wanted: float) -> bool:
    """Allows for constants that were written out to five or six digits."""
    return number is not None and math.isclose(number, wanted, rel_tol=1e-5)


def plus_scalar(site: Site, ref: Ref) -> tuple[Ref, float]:
    """The tensor as another plus a number, which is 0 unless it is such a sum."""
    operands = inputs_of(site, ref, *traits.ADD)
    for term, other in zip(operands, reversed(operands), strict=True):
        if (number := scalar(site, other)) is not None:
            return term, number
    return ref, 0.0


class Product(NamedTuple):
    coefficient: float
    factors: tuple[Ref, ...]

    def is_(self, coefficient: float, *factors: Ref) -> bool:
        return is_near(self.coefficient, coefficient) and self.factors == factors


def product(site: Site, ref: Ref, depth: int = _MAX_DEPTH) -> Product:
    """Flattens multiplications. A tensor that something else uses too remains one factor."""
    if (number := scalar(site, ref)) is not None:
        return Product(number, ())
    node = site.producer(ref)
    if node and depth and site.is_sole_use(ref):
        return product_of(site, node, depth - 1) or Product(1.0, (ref,))
    return Product(1.0, (ref,))


def product_of(site: Site, node: Node, depth: int = _MAX_DEPTH) -> Product | None:
    if node.op not in ("Mul", "Neg", "Pow", "RealDiv", "Square"):
        return None
    first, last = product(site, node.inputs[0], depth), node.inputs[-1]
    if node.op == "Mul":
        second = product(site, last, depth)
        return Product(first.coefficient * second.coefficient, first.factors + second.factors)
    if node.op == "Neg":
        return Product(-first.coefficient, first.factors)
    number = 2 if node.op == "Square" else scalar(site, last)
    if node.op == "RealDiv":
        return Product(first.coefficient / number, first.factors) if number else None
    if number in (2, 3) and first.coefficient == 1:
        return Product(1.0, first.factors * int(number))
    return None
