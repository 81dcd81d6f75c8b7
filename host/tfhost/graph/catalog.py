"""The signatures that this process knows: TensorFlow's ops, tensorflow-text's, and any declared."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache

from tfhost.errors import AlreadyExistsError
from tfhost.graph.signature import OpSignature
from tfhost.graph.spec import parse_signature

_parsed: dict[str, OpSignature] = {}
_listeners: list[Callable[[str], object]] = []

# C++ op libraries that models use, by how their ops' names start.
_LIBRARY_PREFIXES = {
    "TFText>": "tensorflow-text",
    "IO>": "tensorflow-io",
    "Addons>": "tensorflow-addons",
    "TFRA>": "tensorflow-recommenders-addons",
    "Scann>": "scann",
    "SimpleML": "tensorflow-decision-forests",
    "Horovod": "horovod",
}


@cache
def _table(file: str) -> dict[str, str]:
    """Each op's unparsed row; a graph uses few of them."""
    with open(os.path.join(os.path.dirname(__file__), file), encoding="utf-8") as table:
        return dict(line.split("\t", 1) for line in table.read().splitlines() if line[0] != "#")


def _stock_table() -> dict[str, str]:
    return _table("stock_ops.tsv")


def _text_table() -> dict[str, str]:
    return _table("text_ops.tsv")


def library_of(name: str) -> str | None:
    """The package that adds the op to TensorFlow, if it is a well-known one."""
    if name in _text_table():
        return "tensorflow-text"
    return next((v for prefix, v in _LIBRARY_PREFIXES.items() if name.startswith(prefix)), None)


def is_stock_op(name: str) -> bool:
    """Whether every TensorFlow build knows the op. Names like `_FusedConv2D` are internal to it."""
    return name in _stock_table() and not name.startswith("_")


def find_signature(name: str) -> OpSignature | None:
    signature = _parsed.get(name)
    if signature is None and (row := _stock_table().get(name) or _text_table().get(name)):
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
        if signature.name not in _text_table():
            raise AlreadyExistsError(
                f"op {signature.name} is already declared with another signature"
            )
        # TensorFlow does not reserve these names, so a plugin or a user may take them.
        redefine(signature)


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
