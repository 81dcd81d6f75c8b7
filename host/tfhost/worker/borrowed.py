"""What a session in a worker borrows from its parent: files, and ops written in Python.

Neither can be rebuilt in another process, since they may be no more than objects in memory.
"""

from __future__ import annotations

import io
from collections import UserDict
from contextlib import closing, suppress
from itertools import filterfalse
from typing import Any

from tfhost.errors import AlreadyExistsError
from tfhost.fs.backend import FileStat, SchemeProvider
from tfhost.fs.failures import ChangedError
from tfhost.fs.layers.base import CopyingReader, PartialBackend
from tfhost.fs.router import Router
from tfhost.graph import Graph, Node
from tfhost.graph.catalog import find_signature, is_stock_op, known_ops, redefine
from tfhost.graph.signature import OpSignature
from tfhost.graph.traversal import op_names
from tfhost.ops.core.context import KernelContext, Value
from tfhost.ops.core.evaluate import evaluate
from tfhost.ops.core.registry import find_op, flatten, register_op
from tfhost.worker.parent import ask


def borrowed_files() -> Router:
    router = Router(_EveryScheme)
    router.settings.choices.clear()  # The parent applies the environment's settings.
    router.settings.options.clear()
    return router


class _EveryScheme(UserDict[str, SchemeProvider]):
    def get(self, key: str, default: Any = None) -> SchemeProvider:
        return SchemeProvider(key, "the parent process", _ParentFiles)


class _ParentFiles(PartialBackend):
    is_remote = False  # The parent does the caching and retrying.

    def open_reader(self, uri: str) -> _Reader:
        return _Reader(uri)

    def open_writer(self, uri: str) -> _Writer:
        return _Writer(uri, append=False)

    def open_appender(self, uri: str) -> _Writer:
        return _Writer(uri, append=True)

    def path_exists(self, uri: str) -> bool:
        return bool(ask(Router.exists, uri))

    def stat(self, uri: str) -> FileStat:
        return FileStat(*ask(Router.stat, uri))


class _Reader(CopyingReader):
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._version = ask(_version, uri)

    def read(self, offset: int, size: int) -> bytes:
        return bytes(ask(_read, self._uri, self._version, offset, size))

    def close(self) -> None:
        pass


class _Writer:
    """Sends the whole content to the parent when it is closed."""

    def __init__(self, uri: str, *, append: bool) -> None:
        self._uri = uri
        self._append = append
        self._content = io.BytesIO()

    def append(self, data: bytes | memoryview) -> None:
        self._content.write(data)

    def tell(self) -> int:
        return self._content.tell()

    def flush(self) -> None:
        pass

    sync = flush

    def close(self) -> None:
        if not self._content.closed:
            with self._content:
                ask(_write, self._uri, self._content.getvalue(), self._append)


def _version(files: Router, uri: str) -> tuple[int, ...]:
    return tuple(files.stat(uri))


def _read(files: Router, uri: str, version: tuple[int, ...], offset: int, size: int) -> bytes:
    """The file is opened anew for each read, so it may have been replaced since the last."""
    with closing(files.backend(uri).open_reader(uri)) as reader:
        data = reader.read(offset, size)
    if _version(files, uri) != tuple(version):
        raise ChangedError.at(uri)
    return data


def _write(files: Router, uri: str, data: bytes, append: bool) -> None:
    with files.open(uri, "ab") if append else files.replacing_file(uri) as stream:
        stream.write(data)


def python_ops(graph: Graph | None = None) -> list[OpSignature]:
    """The graph's ops whose kernels the user registered in this process, or else all new ops."""
    names = filterfalse(is_stock_op, known_ops()) if graph is None else sorted(op_names(graph))
    return [
        signature
        for name in names
        if (found := find_op(name))
        and not getattr(found.kernel, "__module__", "").startswith("tfhost.")
        and (signature := find_signature(name)) is not None
    ]


def borrow_op(signature: OpSignature) -> None:
    """Registers a kernel that sends its inputs to the parent, where the real one runs."""

    def kernel(*inputs: Any, ctx: KernelContext) -> Any:
        given = inputs[0] if len(inputs) == 1 else inputs
        flat = iter(ask(_evaluate, ctx.node, flatten(signature.inputs, given)))
        results = [
            [next(flat) for _ in arg.dtypes(ctx.node.attrs)] if arg.is_list else next(flat)
            for arg in signature.outputs
        ]
        return results[0] if len(results) == 1 else results

    redefine(signature)  # The parent may have registered the op again.
    with suppress(AlreadyExistsError):
        register_op(signature.name)(kernel)


def _evaluate(_: Router, node: Node, inputs: list[Value]) -> list[Value]:
    return list(evaluate(node, inputs))
