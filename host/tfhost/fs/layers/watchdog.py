"""A time limit on a stalled server, for backends that have none that tfhost can set."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

from tfhost.errors import Error
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend, Reader, Writer
from tfhost.fs.failures import StalledError
from tfhost.fs.layers.base import Arguments, CopyingReader, Layer, Result, stat_of, tag_of

# These take a few requests, whatever the size of the file or the directory.
_QUICK = {"stat", "path_exists", "is_directory", "get_file_size", "create_dir", "open_writer"}
_LOCAL = {"flush_caches", "get_options", "set_option"}


class Watchdog(Layer):
    """Calls run in threads of their own. One that stalls cannot be stopped, and is left behind."""

    def __init__(self, inner: Backend, timeout: float) -> None:
        super().__init__(inner)
        self._timeout = timeout

    def _call(
        self, operation: str, method: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        if operation in _LOCAL:
            return method(*arguments)
        uri = str(next(iter(arguments)))
        return self.watch(uri, partial(method, *arguments), is_quick=operation in _QUICK)

    def watch(self, uri: str, call: Callable[[], Result], *, is_quick: bool = False) -> Result:
        """A call that may take long goes on for as long as the server answers a quick one."""
        future = _start(call)
        while not wait([future], self._timeout).done:
            probes: list[Future[Any]] = [] if is_quick else [_start(partial(self._probe, uri))]
            if is_quick or not wait([future, *probes], self._timeout, "FIRST_COMPLETED").done:
                raise StalledError.at(uri, self._timeout)
        return future.result()

    def _probe(self, uri: str) -> None:
        with suppress(Error):
            self.inner.stat(uris.trim(uri))

    def open_reader(self, uri: str) -> Reader:
        return _Reader(self, uri, super().open_reader(uri))

    def open_writer(self, uri: str) -> Writer:
        return _Writer(self, uri, super().open_writer(uri))

    def open_appender(self, uri: str) -> Writer:
        return _Writer(self, uri, super().open_appender(uri))


def _start(call: Callable[[], Result]) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    # While Python exits, starting a thread fails or, on 3.11, waits for ever.
    if not sys.is_finalizing():
        with suppress(RuntimeError):
            threading.Thread(target=run, name="tfhost-request", daemon=True).start()
            return future
    run()
    return future


class _Handle:
    def __init__(self, layer: Watchdog, uri: str) -> None:
        self._layer = layer
        self._uri = uri
        self._stall: StalledError | None = None

    def _watch(self, call: Callable[[], Result]) -> Result:
        """After a stall every call fails, since it would wait for the one that was left behind."""
        if self._stall:
            raise self._stall
        try:
            return self._layer.watch(self._uri, call)
        except StalledError as error:
            self._stall = error
            raise


class _Reader(_Handle, CopyingReader):
    def __init__(self, layer: Watchdog, uri: str, inner: Reader) -> None:
        super().__init__(layer, uri)
        self._inner = inner
        self.stat = stat_of(inner)
        self.tag = tag_of(inner)

    def read(self, offset: int, size: int) -> bytes:
        return self._watch(partial(self._inner.read, offset, size))

    def close(self) -> None:
        if not self._stall:
            self._inner.close()


class _Writer(_Handle):
    def __init__(self, layer: Watchdog, uri: str, inner: Writer) -> None:
        super().__init__(layer, uri)
        self._inner = inner

    def append(self, data: bytes | memoryview) -> None:
        self._watch(partial(self._inner.append, bytes(data)))

    def tell(self) -> int:
        return self._watch(self._inner.tell)

    def flush(self) -> None:
        self._watch(self._inner.flush)

    def sync(self) -> None:
        self._watch(self._inner.sync)

    def close(self) -> None:
        self._watch(self._inner.close)
