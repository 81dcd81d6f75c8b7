"""Performs the file operations that the bridge passes on, in whichever thread TensorFlow calls."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable
from contextlib import suppress

from tfhost import lifecycle
from tfhost.abi.native import CData, ffi, to_c, to_text
from tfhost.errors import Code, Error, FailedPreconditionError, TfhostWarning, UnimplementedError
from tfhost.fs import transfer
from tfhost.fs import uri as uris
from tfhost.fs.backend import Reader, Writer
from tfhost.fs.failures import ABSENT, not_found
from tfhost.fs.glob import tensorflow_glob
from tfhost.fs.layers.base import Store
from tfhost.fs.layers.versions import FollowingReader
from tfhost.fs.router import Router


class Server:
    """Each operation is a method that takes a TFHostBridgeCall, and puts its results there."""

    def __init__(self) -> None:
        self.routers: dict[str, Router] = {}
        self._numbers = itertools.count()
        self._readers: dict[int, Reader] = {}
        self._writers: dict[int, tuple[str, Writer]] = {}
        self._inherited: list[object] = []
        lifecycle.after_fork(self._disown_writers)

    def serve(self, call: CData) -> None:
        try:
            getattr(self, to_text(call.operation))(call)
            call.code = Code.OK
        except Error as error:
            _fail(call, error.code, str(error))
        except KeyboardInterrupt:
            call.interrupted = True
            _fail(call, Code.CANCELLED, "interrupted")
        except Exception as error:
            _fail(call, Code.INTERNAL, f"{type(error).__name__}: {error}")

    def paths_being_written(self) -> list[str]:
        return [uri for uri, _ in list(self._writers.values())]

    def close_all(self) -> None:
        for number in [*self._writers, *self._readers]:
            self._release(number)

    def _disown_writers(self) -> None:
        """They are the parent's to complete, so they are kept even from being collected."""
        self._inherited.append(self._writers)
        self._writers = {}

    def _router(self, call: CData) -> Router:
        return self.routers[uris.parse(to_text(call.path))[0]]

    def _at(self, call: CData) -> tuple[Store, str]:
        uri = to_text(call.path)
        return self._router(call).backend(uri), uri

    def _writer(self, call: CData) -> Writer:
        if call.file not in self._writers:
            raise FailedPreconditionError("the file is closed, or was opened before a fork")
        return self._writers[call.file][1]

    def _release(self, number: int) -> None:
        try:
            if number in self._readers:
                self._readers.pop(number).close()
            elif number in self._writers:
                self._writers.pop(number)[1].close()
        except Error as error:
            warnings.warn(f"a file left open was not saved: {error}", TfhostWarning, stacklevel=1)

    def open_reader(self, call: CData) -> None:
        store, uri = self._at(call)
        call.file = next(self._numbers)
        follows = self._router(call).mount(uri).is_pinned
        self._readers[call.file] = (
            FollowingReader(store, uri) if follows else store.open_reader(uri)
        )

    def open_writer(self, call: CData) -> None:
        store, uri = self._at(call)
        call.file = next(self._numbers)
        self._writers[call.file] = uri, store.open_writer(uri)

    def open_appender(self, call: CData) -> None:
        store, uri = self._at(call)
        with suppress(*ABSENT, UnimplementedError):
            call.count = store.get_file_size(uri)
        call.file = next(self._numbers)
        self._writers[call.file] = uri, store.open_appender(uri)

    def read(self, call: CData) -> None:
        buffer = memoryview(ffi.buffer(call.data, call.size))
        call.count = self._readers[call.file].read_into(call.offset, buffer) if call.size else 0

    def append(self, call: CData) -> None:
        # A copy, since a filesystem may keep what it is given.
        self._writer(call).append(ffi.buffer(call.data, call.size)[:])

    def flush(self, call: CData) -> None:
        self._writer(call).flush()

    def sync(self, call: CData) -> None:
        self._writer(call).sync()

    def close(self, call: CData) -> None:
        if call.file in self._writers:
            self._writers.pop(call.file)[1].close()

    def release(self, call: CData) -> None:
        self._release(call.file)

    def create_dir(self, call: CData) -> None:
        store, uri = self._at(call)
        store.create_dir(uri)

    def make_dirs(self, call: CData) -> None:
        self._router(call).make_dirs(to_text(call.path))

    def delete_file(self, call: CData) -> None:
        store, uri = self._at(call)
        store.delete_file(uri)

    def delete_dir(self, call: CData) -> None:
        store, uri = self._at(call)
        store.delete_dir(uri)

    def delete_recursively(self, call: CData) -> None:
        store, uri = self._at(call)
        store.delete_recursively(uri)

    def rename(self, call: CData) -> None:
        transfer.move(self._router(call), to_text(call.path), to_text(call.target))

    def copy(self, call: CData) -> None:
        transfer.copy_file(self._router(call), to_text(call.path), to_text(call.target))

    def exists(self, call: CData) -> None:
        store, uri = self._at(call)
        if not store.path_exists(uri):
            raise not_found(uri)

    def stat(self, call: CData) -> None:
        store, uri = self._at(call)
        call.statistics = tuple(store.stat(uri))

    def children(self, call: CData) -> None:
        _reply_names(call, self._router(call).children(to_text(call.path)))

    def glob(self, call: CData) -> None:
        _reply_names(call, tensorflow_glob(*self._at(call)))


def _reply_names(call: CData, names: Iterable[str]) -> None:
    text = to_c("".join(f"{name}\0" for name in names))
    call.reply(call, text, len(text))


def _fail(call: CData, code: Code, message: str) -> None:
    text = message.encode(errors="backslashreplace")
    call.code = code
    call.reply(call, text, len(text))
