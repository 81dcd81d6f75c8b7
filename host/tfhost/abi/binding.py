"""Loads a plugin so that its imports reach tfhost's runtime, whether or not TensorFlow is here.

What is loaded is a copy in memory, with its imports renamed to names that only the runtime exports.
"""

from __future__ import annotations

import functools
import os

from tfhost.abi import installed
from tfhost.abi.calls import status_message
from tfhost.abi.elf import DT_SYMBOLIC, DT_SYMENT, DYNAMIC_ENTRY, VERSION, Import, SharedLibrary
from tfhost.abi.native import CData, ffi, lib, take_bytes
from tfhost.errors import PluginError

_ANY_VERSION = VERSION.pack(1)
# The runtime stands in for these, so that a copy finds TF_ functions by name and knows its file.
# The new names follow the rules of `private_name`.
_LINKER_FUNCTIONS = {name: f"eK{name[2:]}" for name in ("dlopen", "dlsym", "dladdr", "dladdr1")}
_TENSORFLOW_LIBRARIES = (
    "libtensorflow.so",
    "libtensorflow_cc.",
    "libtensorflow_framework.",
    "_pywrap_tensorflow",
)


def is_tensorflow_library(name: str) -> bool:
    return name.startswith(_TENSORFLOW_LIBRARIES)


def private_name(symbol: str) -> str | None:
    """The runtime's private name for a TensorFlow symbol; cmake/private_names.cmake agrees.

    It has the same length, so that it can be written in place. It has the same GNU hash as well:
    a linker may store one name as the tail of another, whose hash must stay right.
    """
    if symbol.startswith("TF_"):
        return f"Sg_{symbol[3:]}"
    if symbol.startswith("_Z") and "3tsl" in symbol:
        return symbol.replace("3tsl", "3ttK", 1)
    return None


def find_symbol(handle: CData, name: str) -> CData:
    return lib.tfhost_find_symbol(handle, os.fsencode(name))


def open_library(path: str, *, globally: bool = False, copy_of: str = "") -> CData:
    status = ffi.gc(lib.TF_NewStatus(), lib.TF_DeleteStatus)
    if copy_of:
        handle = lib.tfhost_open_copy(os.fsencode(path), os.fsencode(copy_of), status)
    else:
        handle = lib.tfhost_open_library(os.fsencode(path), globally, status)
    if not handle:
        raise PluginError(status_message(status).removeprefix(f"{path}: "))
    return handle


@functools.cache
def _runtime() -> CData:
    # Global, for plugins that name no library to take their imports from.
    return open_library(installed.RUNTIME_SONAME, globally=True)


def has_real_names() -> bool:
    """Whether TensorFlow's names lead to the runtime that Python uses, as they do in a worker."""
    ours = find_symbol(_runtime(), "Sg_NewStatus")
    return bool(find_symbol(ffi.NULL, "TF_NewStatus") == ours)


def _supplied_as(symbol: str) -> str | None:
    name = private_name(symbol)
    return name if name and find_symbol(_runtime(), name) else None


def open_copy(path: str) -> CData:
    _runtime()
    # The descriptor stays open: its path is the library's name, which must remain unique, and
    # through which debuggers and sanitizers read its symbols.
    copy: int = lib.tfhost_memory_file(os.fsencode(os.path.basename(path)[:60]))
    if copy < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno), path)
    try:
        with open(path, "rb", buffering=0) as original:
            while os.sendfile(copy, original.fileno(), None, 1 << 30):
                pass
        library = SharedLibrary(copy)
        _rename_imports(copy, library)
        name = f"/proc/{os.readlink('/proc/self')}/fd/{copy}"
        return open_plugin(name, library, [], copy_of=path)
    except BaseException:
        os.close(copy)
        raise


def _rename_imports(copy: int, library: SharedLibrary) -> None:
    for symbol in library.imports:
        if name := _supplied_as(symbol.text):
            os.pwrite(copy, name.encode(), symbol.offset)
        elif symbol.text in _LINKER_FUNCTIONS and not _ends_another_import(symbol, library):
            os.pwrite(copy, _LINKER_FUNCTIONS[symbol.text].encode(), symbol.offset)
            if symbol.version_offset:
                os.pwrite(copy, _ANY_VERSION, symbol.version_offset)
        # TensorFlow also exports parts of the C++ library, under its own version name.
        if is_tensorflow_library(symbol.source):
            os.pwrite(copy, _ANY_VERSION, symbol.version_offset)
    for needed in library.needed:
        if is_tensorflow_library(needed.text):
            os.pwrite(copy, f"{installed.RUNTIME_SONAME}\0".encode(), needed.offset)
    # DT_SYMBOLIC makes the plugin's own Abseil and the like win over TensorFlow's. It takes the
    # place of DT_SYMENT, which every library has and the linker ignores.
    if DT_SYMENT in library.tag_offsets:
        os.pwrite(copy, DYNAMIC_ENTRY.pack(DT_SYMBOLIC, 0), library.tag_offsets[DT_SYMENT])


def _ends_another_import(symbol: Import, library: SharedLibrary) -> bool:
    """Whether its name is stored as the suffix of another, as `dlopen` may be in `lt_dlopen`."""
    return any(
        other.offset < symbol.offset < other.offset + len(other.text) for other in library.imports
    )


def open_plugin(
    path: str, library: SharedLibrary, providers: list[CData], *, copy_of: str = ""
) -> CData:
    """Its errors say how to fix the plugin. `providers` stand in for TensorFlow's libraries."""
    try:
        return open_library(path, copy_of=copy_of)
    except PluginError as error:
        if "undefined symbol" in str(error) and (missing := _missing_imports(library, providers)):
            raise PluginError(
                f"it imports what the host lacks: {', '.join(missing)}; link it with the library "
                "that defines them, or use only the functions in tfhost's headers"
            ) from None
        if "cannot open shared object file" in str(error):
            raise PluginError(f"it needs {error}; install it or set LD_LIBRARY_PATH") from None
        raise PluginError(f"the dynamic linker refused it: {error}") from None


def _missing_imports(library: SharedLibrary, providers: list[CData]) -> list[str]:
    """Every symbol that cannot be resolved. The linker's own error names only the first."""
    scopes = [ffi.NULL, *providers]
    for needed in library.needed:
        if not is_tensorflow_library(needed.text):
            try:
                scopes.append(open_library(needed.text))
            except PluginError:
                return []  # Without this library there is no telling what it defines.
    return sorted(
        demangle(symbol.text)
        for symbol in library.imports
        if not symbol.weak
        and not _supplied_as(symbol.text)
        and not any(find_symbol(scope, symbol.text) for scope in scopes)
    )


def demangle(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    return os.fsdecode(take_bytes(lib.tfhost_demangle(os.fsencode(symbol))))
