"""Serves what a plugin asks of the host: the files of env.h, and facts about its session.

Those functions take no context. A kernel's thread gets its session's filesystems, and any other
those of the host that last gave a plugin work. A worker has its parent do the work.
"""

from __future__ import annotations

import importlib
import itertools
import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from tfhost import lifecycle
from tfhost.abi.native import CData, ffi, lib, to_c, to_text
from tfhost.errors import Code, Error, FailedPreconditionError, OpError

if TYPE_CHECKING:
    from tfhost.fs.files import WriteFile
    from tfhost.fs.router import Router
    from tfhost.graph import Function


class HasFiles(Protocol):
    @property
    def router(self) -> Router: ...


class SessionFacts:
    def __init__(self, router: Router, functions: Mapping[str, Function], threads: int) -> None:
        self.router, self._functions, self._threads = router, functions, threads

    def function_library(self) -> bytes:
        from tfhost.graph.codec import encode_graph
        from tfhost.graph.structure import Graph

        return encode_graph(Graph({}, self._functions)).library.SerializeToString()

    def config(self) -> bytes:
        """A ConfigProto with only `intra_op_parallelism_threads`, which is its field 2."""
        from tfhost.graph.wire import varint

        return b"\x10" + varint(self._threads) if self._threads else b""


# Hosts, oldest first, and sessions by the number that their kernels know them by.
hosts: weakref.WeakKeyDictionary[HasFiles, None] = weakref.WeakKeyDictionary()
sessions: weakref.WeakValueDictionary[int, SessionFacts] = weakref.WeakValueDictionary()
_employer: Callable[[], HasFiles | None] = lambda: None  # noqa: E731

# In a worker: has the parent call a function, with what it lends the worker as first argument.
ask_parent: Callable[..., Any] | None = None

_open_files: dict[int, WriteFile] = {}
_file_numbers = itertools.count(1)


def prefer(owner: HasFiles) -> None:
    """Call this before a plugin gets work, since its own threads belong to no session."""
    global _employer
    _employer = weakref.ref(owner)


@cache
def install() -> CData:
    """The cache keeps the callback alive."""
    handler = ffi.callback("tfhost_RequestHandler", _handle)
    lib.tfhost_set_request_handler(handler)
    # Plugins' destructors run after Python has shut down.
    lifecycle.at_exit(lifecycle.Phase.REQUESTS, lambda: lib.tfhost_set_request_handler(ffi.NULL))
    return handler


def _handle(request: CData, status: CData) -> None:
    try:
        _serve(request, to_text(request.operation))
    except Error as error:
        lib.TF_SetStatus(status, error.code, to_c(str(error)))
    except KeyboardInterrupt:
        lib.TF_SetStatus(status, Code.CANCELLED, b"interrupted")
    except Exception as error:
        lib.TF_SetStatus(status, Code.INTERNAL, to_c(f"{type(error).__name__}: {error}"))


def _serve(request: CData, operation: str) -> None:
    uri = to_text(request.path)

    def call(function: Callable[..., Any], *args: object) -> Any:
        if ask_parent:
            return ask_parent(_with_files, function, *args)
        session = sessions.get(request.session)
        return _with_files(session.router if session else None, function, *args)

    match operation:
        case "functions":
            _reply(request, sessions[request.session].function_library())
        case "config":
            _reply(request, sessions[request.session].config())
        case "module_file":
            _reply(request, to_c(str(importlib.import_module(to_text(request.path)).__file__)))
        case "new_variable":
            request.handle = _new_variable(to_text(request.path), request.dtype)
        case "create_dir" | "delete_dir" | "delete_file":
            call(_on_path, operation, uri)
        case "delete_recursively":
            try:
                call(_on_path, operation, uri)
            except OpError:
                request.undeleted_files, request.undeleted_directories = call(_count_tree, uri)
                raise
        case "stat":
            request.statistics = tuple(call(_on_path, operation, uri))
        case "children":
            names = call(_on_path, "get_children", uri)
            _reply(request, to_c("".join(f"{name}\0" for name in names)))
        case "read":
            _reply(request, call(_read, uri, request.offset, request.size))
        case "open":
            request.file = call(_open, uri)
        case "append":
            call(_on_file, "write", request.file, ffi.buffer(request.data, request.size)[:])
        case "flush" | "sync" | "close":
            call(_on_file, operation, request.file)


def _reply(request: CData, data: bytes) -> None:
    request.reply = lib.TF_NewBufferFromString(data, len(data))


def _new_variable(name: str, type_number: int) -> CData:
    from tfhost.graph import dtypes
    from tfhost.ops.state.variables import Variable
    from tfhost.plugins.kernels.nodes import lend

    return lend(Variable(name, dtypes.from_number(type_number)), dtypes.resource)


def _with_files(router: Router | None, function: Callable[..., Any], *args: object) -> Any:
    if router is None:
        owner = _employer() or next(reversed(list(hosts)), None)
        router = owner.router if owner else _plain_router()
    return function(router, *args)


@cache
def _plain_router() -> Router:
    """For a process with no host, such as the child that tries a library. It loads no plugins."""
    from tfhost.fs.router import Router

    return Router(dict)


def _on_path(router: Router, operation: str, uri: str) -> Any:
    return getattr(router.backend(uri), operation)(uri)


def _count_tree(router: Router, uri: str) -> tuple[int, int]:
    """Its files and its directories. What cannot be listed counts as one directory."""
    from tfhost.fs import uri as uris

    try:
        entries = router.backend(uri).scan(uri)
    except OpError:
        return 0, 1
    files, directories = 0, 1
    for name, found in entries.items():
        below = _count_tree(router, uris.join(uri, name)) if found.is_directory else (1, 0)
        files, directories = files + below[0], directories + below[1]
    return files, directories


def _read(router: Router, uri: str, offset: int, size: int) -> bytes:
    with closing(router.open(uri)) as file:
        file.seek(offset)
        return file.read(size)


def _open(router: Router, uri: str) -> int:
    number = next(_file_numbers)
    _open_files[number] = router.open(uri, "wb")
    return number


def _on_file(_: Router, method: str, number: int, *args: object) -> None:
    file = _open_files.pop(number, None) if method == "close" else _open_files.get(number)
    if file is None or file.closed:
        raise FailedPreconditionError("the file is closed")
    getattr(file, method)(*args)
