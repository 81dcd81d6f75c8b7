"""Converts a filesystem's configuration options between their C structs and Python values."""

from __future__ import annotations

from collections.abc import Sequence

from tfhost.abi.native import CData, ffi, lib, to_c, to_text
from tfhost.errors import InvalidArgumentError
from tfhost.fs.backend import OptionValue

_Scalar = int | float | str


def take_options(options: CData, count: int, free: CData) -> dict[str, OptionValue]:
    """Reads an array of options from a plugin, and frees all of it."""

    def release(*pointers: CData) -> None:
        for pointer in filter(None, pointers):
            free(pointer)

    result: dict[str, OptionValue] = {}
    for index in range(count if options else 0):
        option = options[index]
        value = option.value
        items = [value.values[i] for i in range(value.num_values)] if value and value.values else []
        if option.name:
            scalars = [_read_scalar(value.type_tag, item) for item in items]
            result[to_text(option.name)] = scalars[0] if len(scalars) == 1 else scalars
        if value:
            if value.type_tag == lib.TF_Filesystem_Option_Type_Buffer:
                release(*(item.buffer_val.buf for item in items))
            release(value.values, value)
        release(option.name, option.description)
    release(options)
    return result


def _read_scalar(type_tag: int, item: CData) -> CData:
    if type_tag == lib.TF_Filesystem_Option_Type_Int:
        return item.int_val
    if type_tag == lib.TF_Filesystem_Option_Type_Real:
        return item.real_val
    text = item.buffer_val
    if type_tag != lib.TF_Filesystem_Option_Type_Buffer or not text.buf or text.buf_length <= 0:
        return ""
    return (
        ffi.unpack(text.buf, text.buf_length).removesuffix(b"\0").decode(errors="surrogateescape")
    )


def coerce(name: str, value: OptionValue, current: OptionValue | None) -> list[_Scalar]:
    """The value as a list of the option's own type. From a command line it arrives as text."""
    if isinstance(value, str) and isinstance(current, list):
        value = value.split(",")
    given, example = _as_list(value), _as_list([] if current is None else current)
    kinds = {type(item) for item in example or given}
    kind = str if str in kinds else float if float in kinds else int
    try:
        if kind is int and any(isinstance(item, float) and item % 1 for item in given):
            raise ValueError
        return [kind(item) for item in given]
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"option {name} takes {kind.__name__}, not {value!r}") from None


def _as_list(value: OptionValue) -> list[_Scalar]:
    return list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]


class COption:
    """`pointer` is a `TF_Filesystem_Option*`, valid for as long as this object lives."""

    def __init__(self, name: str, values: list[_Scalar]) -> None:
        self._blocks: list[CData] = []
        items = self._new("TF_Filesystem_Option_Value_Union[]", len(values))
        type_tag = lib.TF_Filesystem_Option_Type_Int
        for item, value in zip(items, values, strict=True):
            if isinstance(value, str):
                type_tag = lib.TF_Filesystem_Option_Type_Buffer
                item.buffer_val = [self._new("char[]", to_c(value)), len(to_c(value))]
            elif isinstance(value, float):
                type_tag = lib.TF_Filesystem_Option_Type_Real
                item.real_val = value
            elif -(1 << 63) <= value < 1 << 63:
                item.int_val = value
            else:
                raise InvalidArgumentError(f"option {name}: {value} does not fit in 64 bits")
        self.pointer = self._new("TF_Filesystem_Option*", None)
        self.pointer.name = self._new("char[]", to_c(name))
        self.pointer.description = self._new("char[]", b"")
        self.pointer.value = self._new(
            "TF_Filesystem_Option_Value*", [type_tag, len(values), items]
        )

    def _new(self, c_type: str, initial: object) -> CData:
        self._blocks.append(ffi.new(c_type, initial))
        return self._blocks[-1]
