"""cffi's view of the runtime. Its declarations are those of the headers in plugin_abi/."""

from __future__ import annotations

from typing import Any, TypeAlias

from tfhost._native import ffi, lib

__all__ = ["CData", "address_of", "ffi", "lib", "take_bytes", "to_c", "to_text"]

CData: TypeAlias = Any  # A pointer, struct or function of cffi's, which has no static types.


def address_of(pointer: CData) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def to_c(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_text(pointer: CData) -> str:
    """A copy of a C string. Bytes that are not UTF-8 survive a round trip through `to_c`."""
    return str(ffi.string(pointer), "utf-8", "surrogateescape")


def take_bytes(buffer: CData) -> bytes:
    """Copies a `TF_Buffer` and deletes it."""
    try:
        return bytes(ffi.buffer(buffer.data, buffer.length)) if buffer.data else b""
    finally:
        lib.TF_DeleteBuffer(buffer)
