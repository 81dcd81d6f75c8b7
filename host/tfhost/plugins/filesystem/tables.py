"""Calls TF_InitPlugin, and copies and validates the tables that it fills in."""

from __future__ import annotations

import re
from typing import NamedTuple

from tfhost.abi.calls import Gate
from tfhost.abi.native import CData, address_of, ffi, lib, to_text
from tfhost.errors import PluginError

_SLOT_SIZE = ffi.sizeof("void*")
_CONFIGURATION = ffi.offsetof("TF_FilesystemOps", "get_filesystem_configuration")
_SIZE_2_22 = ffi.sizeof("TF_FilesystemOps")
_TRANSACTIONS_SIZE = 6 * _SLOT_SIZE  # Up to 2.21 they lay in front of the configuration slots.
_MOST_SCHEMES = 4096
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)?", re.ASCII)


class _TableKind(NamedTuple):
    struct: str
    required_slots: tuple[str, ...]
    needed_by: tuple[str, ...] = ()


_TABLE_KINDS = {
    "filesystem_ops": _TableKind("TF_FilesystemOps", ("init", "cleanup")),
    "random_access_file_ops": _TableKind(
        "TF_RandomAccessFileOps", ("cleanup",), ("new_random_access_file",)
    ),
    "writable_file_ops": _TableKind(
        "TF_WritableFileOps", ("cleanup",), ("new_writable_file", "new_appendable_file")
    ),
    "read_only_memory_region_ops": _TableKind(
        "TF_ReadOnlyMemoryRegionOps",
        ("cleanup", "data", "length"),
        ("new_read_only_memory_region_from_file",),
    ),
}


class Tables(NamedTuple):
    """One scheme's tables, as the host's own copies in the layout of its headers."""

    scheme: str
    filesystem: CData
    reader: CData
    writer: CData
    region: CData
    free: CData
    declared_size: int

    @property
    def layout(self) -> str:
        """Which versions of TensorFlow read this filesystem table correctly."""
        if self.declared_size == _SIZE_2_22:
            return "TensorFlow 2.22"
        if self.declared_size > _SIZE_2_22:
            return "TensorFlow 2.21 and earlier"
        return "any TensorFlow, since it ends before the slots that moved in 2.22"


def read_tables(gate: Gate, entry: CData) -> tuple[dict[str, Tables], list[str]]:
    """The tables by scheme, and warnings about them."""
    info = ffi.new("TF_FilesystemPluginInfo*")
    init = ffi.cast("void (*)(TF_FilesystemPluginInfo*)", entry)
    gate.call("TF_InitPlugin", "", lib.tfhost_fs_register, init, info)
    _check_info(info)

    tables: dict[str, Tables] = {}
    warnings: list[str] = []
    for index in range(info.num_schemes):
        ops = info.ops[index]
        if not ops.scheme:
            raise PluginError(f'ops[{index}].scheme is null; set it to a name such as "demo"')
        scheme = to_text(ops.scheme)
        if not _SCHEME.fullmatch(scheme):
            raise PluginError(
                f"ops[{index}].scheme is {scheme!r}; use a letter followed by letters, digits, "
                '"+", "-" or ".", without "://"'
            )
        if scheme in tables:
            raise PluginError(f"ops[{index}].scheme repeats {scheme!r}; register each scheme once")
        try:
            copies = _copy_tables(ops, warnings)
        except PluginError as error:
            raise error.within(f"scheme {scheme!r}") from None
        filesystem, reader, writer, region = copies.values()
        free, size = info.plugin_memory_free, ops.filesystem_ops_size
        tables[scheme] = Tables(scheme, filesystem, reader, writer, region, free, size)
    _free_originals(info)
    return tables, list(dict.fromkeys(warnings))


def _check_info(info: CData) -> None:
    for field, usual in (("plugin_memory_allocate", "malloc"), ("plugin_memory_free", "free")):
        if not getattr(info, field):
            raise PluginError(f"{field} is null; set it in TF_InitPlugin, usually to {usual}")
    if not 0 < info.num_schemes <= _MOST_SCHEMES:
        raise PluginError(f"num_schemes is {info.num_schemes}; set it to the length of ops")
    if not info.ops:
        raise PluginError("ops is null; allocate a TF_FilesystemPluginOps for each scheme")


def _copy_tables(ops: CData, warnings: list[str]) -> dict[str, CData]:
    if not ops.filesystem_ops:
        raise PluginError("filesystem_ops is null; every scheme must have this table")
    copies = {field: ffi.new(f"{kind.struct}*") for field, kind in _TABLE_KINDS.items()}
    for field, kind in _TABLE_KINDS.items():
        if not getattr(ops, field):
            for slot in kind.needed_by:
                if getattr(copies["filesystem_ops"], slot):
                    raise PluginError(f"{field} is null but {slot} is set; provide the table")
            continue
        _check_version(ops, field, warnings)
        _copy_slots(ops, field, copies[field])
        for slot in kind.required_slots:
            if not getattr(copies[field], slot):
                raise PluginError(f"{field}.{slot} is null; this slot is required, so implement it")
    return copies


def _check_version(ops: CData, field: str, warnings: list[str]) -> None:
    abi, api, size = (getattr(ops, f"{field}_{suffix}") for suffix in ("abi", "api", "size"))
    our_abi, our_api = (getattr(lib, f"TF_{field.upper()}_{suffix}") for suffix in ("ABI", "API"))
    if abi != our_abi:
        raise PluginError(
            f"{field}_abi is {abi}, but the host's ABI number is {our_abi}; "
            "rebuild the plugin against tfhost's or TensorFlow 2's headers"
        )
    if size == 0 or size % _SLOT_SIZE:
        raise PluginError(f"{field}_size is {size}; call TF_SetFilesystemVersionMetadata to set it")
    if api != our_api:
        warnings.append(f"{field}_api is {api}, but the host's API number is {our_api}")


def _copy_slots(ops: CData, field: str, copy: CData) -> None:
    """Slots that the plugin's table is too short for stay null."""
    size = getattr(ops, f"{field}_size")
    room = ffi.sizeof(copy[0])
    slots = ffi.buffer(getattr(ops, field), min(size, room + _TRANSACTIONS_SIZE))
    if field == "filesystem_ops" and size != _SIZE_2_22:
        # Only the size tells the layouts apart.
        data = slots[:_CONFIGURATION] + slots[_CONFIGURATION + _TRANSACTIONS_SIZE :]
    else:
        data = slots[:room]
    ffi.memmove(copy, data, len(data))


def _free_originals(info: CData) -> None:
    blocks = {  # Schemes may share a table.
        address_of(getattr(info.ops[index], field))
        for index in range(info.num_schemes)
        for field in ("scheme", *_TABLE_KINDS)
    }
    for address in blocks - {0}:
        info.plugin_memory_free(ffi.cast("void*", address))
    info.plugin_memory_free(info.ops)
