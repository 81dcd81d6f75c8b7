"""The spec strings that declare an op, such as "x: N * T" and "T: {float, int32} = DT_FLOAT".

Plugins, ops registered in Python and the table of stock ops all use this one grammar.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from tfhost.errors import InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.attrs import ShapeAttr, coerce_attr, decode_attr
from tfhost.graph.protos.graph_pb2 import AttrValue
from tfhost.graph.signature import Arg, Attr, OpSignature

_FIELDS = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}
_REAL = "float double int32 uint8 int16 int8 int64 bfloat16 uint16 half uint32 uint64"
_QUANTIZED = "qint8 quint8 qint32 qint16 quint16"
_TYPE_FAMILIES = {
    "realnumbertype": _REAL,
    "realnumerictype": _REAL,
    "quantizedtype": _QUANTIZED,
    "numbertype": f"{_REAL} complex64 complex128 {_QUANTIZED}",
    "numerictype": f"{_REAL} complex64 complex128 {_QUANTIZED}",
}

_QUOTED = r"""'[^']*'|"[^"]*\""""
_BASE = rf"\w+|\{{(?:{_QUOTED}|[^}}'\"])*\}}"
_ATTR = re.compile(
    rf"\s*(?P<name>[A-Za-z_]\w*)\s*:\s*(?:list\s*\(\s*(?P<item>{_BASE})\s*\)|(?P<base>{_BASE}))"
    r"\s*(?:>=\s*(?P<minimum>-?\d+))?\s*(?:=\s*(?P<default>.*?))?\s*",
    re.DOTALL,
)
_ARG = re.compile(
    r"\s*(?P<name>[A-Za-z]\w*)\s*:\s*(?P<ref>Ref\s*\()?\s*(?:(?P<count>\w+)\s*\*)?\s*(?P<type>\w+)"
    r"\s*(?(ref)\))\s*"
)


def parse_signature(
    name: str,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    attrs: Iterable[str] = (),
    **flags: bool,
) -> OpSignature:
    """`flags` are `OpSignature`'s own, such as `is_stateful`."""
    try:
        parsed = {attr.name: attr for attr in map(_parse_attr, attrs)}
        input_args = tuple(_parse_arg(spec, parsed) for spec in inputs)
        output_args = tuple(_parse_arg(spec, parsed) for spec in outputs)
    except InvalidArgumentError as error:
        raise error.within(f"op {name}") from None
    for arg in input_args + output_args:
        length = arg.number_attr or arg.type_list_attr
        if length and parsed[length].minimum is None:
            parsed[length] = dataclasses.replace(parsed[length], minimum=1)
        if arg.dtype is dtypes.resource:
            flags["is_stateful"] = True
    return OpSignature(name, input_args, output_args, parsed, **flags)


def _parse_arg(spec: str, attrs: dict[str, Attr]) -> Arg:
    match = _ARG.fullmatch(spec)
    if not match:
        raise InvalidArgumentError(f"{spec!r} is not 'name: type' or 'name: count * type'")
    name, count, word = match["name"], match["count"] or "", match["type"]
    is_ref = bool(match["ref"])
    if count and (count not in attrs or attrs[count].kind != "int"):
        raise InvalidArgumentError(f"in {spec!r}, {count!r} is not an int attribute")
    if dtype := dtypes.find(word):
        return Arg(name, dtype, number_attr=count, is_ref=is_ref)
    kind = attrs[word].kind if word in attrs else None
    if kind == "type":
        return Arg(name, type_attr=word, number_attr=count, is_ref=is_ref)
    if kind == "list(type)" and not count:
        return Arg(name, type_list_attr=word, is_ref=is_ref)
    raise InvalidArgumentError(f"in {spec!r}, {word!r} is neither a type nor a type attribute")


@cache
def _parse_attr(spec: str) -> Attr:
    match = _ATTR.fullmatch(spec)
    if not match:
        raise InvalidArgumentError(f"{spec!r} is not 'name: kind [>= minimum] [= default]'")
    try:
        item, allowed = _parse_kind(match["item"] or match["base"])
        kind = f"list({item})" if match["item"] else item
        default = _parse_default(match["default"], kind) if match["default"] else None
    except InvalidArgumentError as error:
        raise error.within(f"in {spec!r}") from None
    minimum = int(match["minimum"]) if match["minimum"] else None
    return Attr(match["name"], kind, default, allowed, minimum)


def _parse_kind(text: str) -> tuple[str, tuple[Any, ...]]:
    if text in _FIELDS:
        return text, ()
    if strings := re.findall(_QUOTED, text):
        return "string", tuple(quoted[1:-1] for quoted in strings)
    words = re.findall(r"\w+", text)
    names = [name for word in words for name in _TYPE_FAMILIES.get(word, word).split()]
    if not all(map(dtypes.find, names)) or not (text[0] == "{" or text in _TYPE_FAMILIES):
        raise InvalidArgumentError(f"{text!r} is not a kind of attribute")
    return "type", tuple(dict.fromkeys(map(dtypes.as_dtype, names)))


def _parse_default(text: str, kind: str) -> Any:
    """Defaults are in protobuf's text format, whose parser is slow to import."""
    plain = _parse_plain_default(text, kind)
    if plain is not None:
        return plain
    from google.protobuf import text_format

    if kind.startswith("list("):
        source = f"list {{ {_FIELDS[kind[5:-1]]}: {text} }}"
    else:
        source = f"{_FIELDS[kind]}: {text}"
    try:
        return decode_attr(text_format.Parse(source, AttrValue()))
    except text_format.ParseError:
        raise InvalidArgumentError(f"{text!r} is not a value of kind {kind}") from None


def _parse_plain_default(text: str, kind: str) -> Any:
    if kind.startswith("list(") and re.fullmatch(r"\[[-\w\s.,]*\]", text):
        items = [_parse_plain_default(word, kind[5:-1]) for word in re.findall(r"[-\w.]+", text)]
        return None if None in items else tuple(items)
    if kind == "string" and re.fullmatch(r"""'[^'\\]*'|"[^"\\]*\"""", text):
        return text[1:-1]
    if kind == "int" and re.fullmatch(r"-?(0|[1-9]\d*)", text):
        return int(text)
    if kind == "float" and re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d+)?", text):
        return coerce_attr(float(text), kind)
    if kind == "bool":
        return {"true": True, "false": False}.get(text)
    if kind == "type" and text.startswith("DT_"):
        return dtypes.find(text[3:].lower())
    if kind == "shape" and text == "{ unknown_rank: true }":
        return ShapeAttr(None)
    return None
