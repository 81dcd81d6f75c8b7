"""The s3:// plugin."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from tfhost.errors import Code, Error, NotFoundError, UnavailableError
from tfhost.fs.backend import FileStat, Reader
from tfhost.plugins.filesystem.backend import PluginBackend
from tfhost.plugins.filesystem.tensorflow_io.buckets import Bucket
from tfhost.plugins.filesystem.tensorflow_io.reading import SizedReader

_DEFAULT_PART_SIZE = 50 << 20
_FLOAT_PRECISION = 22  # Bits, with a margin.


class S3Bucket(Bucket):
    # A read that starts past the end crashes the process, and the file may have shrunk.
    measures_before_each_read = True

    def __init__(self, plugin: PluginBackend) -> None:
        super().__init__(plugin)
        text = os.environ.get("S3_MULTI_PART_UPLOAD_CHUNK_SIZE", "")
        self._part_size = int(text) if text.isdecimal() and int(text) else _DEFAULT_PART_SIZE
        self._turns: weakref.WeakValueDictionary[str, _Turns] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def open_reader(self, uri: str) -> Reader:
        turns = self._turns_at(uri)
        with turns.reading():
            return _TurnTakingReader(self.open_sized(uri), turns)

    @contextmanager
    def replacing(self, uri: str) -> Iterator[None]:
        with self._turns_at(uri).writing():
            yield

    def _turns_at(self, uri: str) -> _Turns:
        with self._lock:
            return self._turns.setdefault(uri, _Turns())

    def translate(self, error: Error) -> Error:
        from_server = error.code is Code.INTERNAL and "temporary file" not in str(error)
        if from_server or "curlCode" in str(error):
            return UnavailableError(str(error))
        return error

    def misread_part(self, names: list[str]) -> str | None:
        return next((f"'/{name}/'" for name in names if name in ("", ".", "..")), None)

    def stat_key(self, path: str, *, confirm: bool = True) -> FileStat:
        try:
            return self.plugin.stat(path)
        except NotFoundError:
            if confirm:
                self.plugin.get_children(path)  # Unlike stat, it reports why it failed.
            raise

    def copies_on_the_server(self, size: int) -> bool:
        """It refuses an empty file, and loses a tiny last part by counting in single precision."""
        return size > 0 and not 0 < size % self._part_size <= size >> _FLOAT_PRECISION


class _Turns:
    """Keeps this process from replacing an object between a reader's measuring and its reading."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._readers = 0
        self._writers = 0
        self.version = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(lambda: not self._writers)
            self._readers += 1
        try:
            yield
        finally:
            with self._condition:
                self._readers -= 1
                self._condition.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._condition:
            self._writers += 1
        try:
            with self._condition:
                self._condition.wait_for(lambda: not self._readers)
            yield
        finally:
            with self._condition:
                self._writers -= 1
                self.version += 1
                self._condition.notify_all()


class _TurnTakingReader:
    def __init__(self, inner: SizedReader, turns: _Turns) -> None:
        self._inner = inner
        self._turns = turns
        self._version = turns.version
        self.stat = inner.stat

    def read(self, offset: int, size: int) -> bytes:
        with self._turn():
            return self._inner.read(offset, size)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        with self._turn():
            return self._inner.read_into(offset, buffer)

    def close(self) -> None:
        self._inner.close()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._turns.reading():
            if self._turns.version != self._version:
                self._inner.doubt_size()
            yield


mend = S3Bucket
