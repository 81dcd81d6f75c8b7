"""The signatures that this process knows: TensorFlow's stock ops, and ops declared since."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache

from tfhost.errors import AlreadyExistsError
from tfhost.graph.signature import OpSignature
from tfhost.graph.spec import parse_signature

_parsed: dict[str, OpSignature] = {}
_listeners: list[Callable[[str], object]] = []


@cache
def _stock_table() -> dict[str, str]:
    """Each op's unparsed row; a graph uses few of them."""
    with open(os.path.join(os.path.dirname(__file__), "stock_ops.tsv"), encoding="utf-8") as table:
        return dict(line.split("\t", 1) for line in table.read().splitlines() if line[0] != "#")


def is_stock_op(name: str) -> bool:
    """Whether every TensorFlow build knows the op. Names like `_FusedConv2D` are internal to it."""
    return name in _stock_table() and not name.startswith("_")


def find_signature(name: str) -> OpSignature | None:
    signature = _parsed.get(name)
    if signature is None and (row := _stock_table().get(name)):
        inputs, outputs, attrs, flags = (
            column.split("; ") if column != "-" else [] for column in row.split("\t")
        )
        signature = parse_signature(name, inputs, outputs, attrs, **dict.fromkeys(flags, True))
        _parsed[name] = signature
    return signature


def declare(signature: OpSignature) -> None:
    """Adds an op for the life of the process. Declaring the same signature again does nothing."""
    known = find_signature(signature.name)
    if known is None:
        _parsed[signature.name] = signature
    elif known.to_op_def() != signature.to_op_def():
        raise AlreadyExistsError(f"op {signature.name} is already declared with another signature")


def redefine(signature: OpSignature) -> None:
    """Replaces an op's signature, and drops what has been cached about the op."""
    _parsed[signature.name] = signature
    for forget in _listeners:
        forget(signature.name)


def on_redefinition(forget: Callable[[str], object]) -> None:
    """Whoever caches something by op name gives a function that drops one op's entry."""
    _listeners.append(forget)


def known_ops() -> list[str]:
    return sorted(_stock_table().keys() | _parsed.keys())
