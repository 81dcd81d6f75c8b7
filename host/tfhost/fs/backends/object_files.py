"""Open files on an `ObjectClient`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from tfhost.errors import (
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from tfhost.fs.backends.objects import NOTHING, PART_SIZE, ObjectClient, ObjectInfo
from tfhost.fs.backends.upload import Uploader
from tfhost.fs.failures import ChangedError
from tfhost.fs.layers.base import CopyingReader, Result
from tfhost.fs.layers.retry import retried

_PARTS_AT_ONCE = 4
_APPEND_ATTEMPTS = 8


class ObjectReader(CopyingReader):
    """Reads the version that `info` describes, or raises `ChangedError`."""

    def __init__(self, client: ObjectClient, uri: str, info: ObjectInfo) -> None:
        self._client = client
        self._uri = uri
        self._info = info
        self._closed = False
        self.stat = info.stat
        self.tag = info.tag

    def read(self, offset: int, size: int) -> bytes:
        if self._closed:
            raise FailedPreconditionError(f"{self._uri}: the file is closed")
        if offset < 0 or size < 0:
            raise InvalidArgumentError(f"{self._uri}: cannot read {size} bytes at offset {offset}")
        size = min(size, self.stat.size - offset)
        return self._client.read(self._uri, self._info, offset, size) if size > 0 else b""

    def close(self) -> None:
        self._closed = True


class _Writer:
    """After a failure it stores nothing more, so that closing cannot publish half a file."""

    def __init__(self, client: ObjectClient, uri: str, retries: int) -> None:
        self._client = client
        self._uri = uri
        self._retries = retries
        self._process = os.getpid()
        self._position = 0
        self._is_stored = False
        self._closed = False
        self._failure: BaseException | None = None

    def append(self, data: bytes | memoryview) -> None:
        with self._in_use():
            if size := memoryview(data).nbytes:
                self._take(data)
                self._position += size
                self._is_stored = False

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        with self._in_use():
            if not self._is_stored:
                self._store()
                self._is_stored = True

    sync = flush

    def close(self) -> None:
        if not self._closed:
            try:
                self.flush()
            finally:
                self.abort()

    def abort(self) -> None:
        """Closes the file, and drops whatever was written since the last flush."""
        self._closed = True
        if self._process == os.getpid():
            self._release()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if self._closed:
            raise FailedPreconditionError(f"{self._uri}: the file is closed")
        if self._process != os.getpid():
            raise FailedPreconditionError(f"{self._uri}: was opened before a fork; open it again")
        if self._failure:
            raise DataLossError(f"{self._uri}: not saved, after this failure: {self._failure!r}")
        try:
            yield
        except BaseException as error:
            self._failure = error
            raise

    def _retried(self, request: Callable[[], Result]) -> Result:
        return retried(request, self._retries)

    def _take(self, data: bytes | memoryview) -> None:
        raise NotImplementedError

    def _store(self) -> None:
        raise NotImplementedError

    def _release(self) -> None:
        raise NotImplementedError


class ObjectWriter(_Writer):
    """Holds a few parts in memory. The old object stays until the first flush, or the close."""

    def __init__(
        self, client: ObjectClient, uri: str, retries: int, replaces: str | None = None
    ) -> None:
        super().__init__(client, uri, retries)
        self._replaces = replaces
        self._uploader = Uploader(client, uri, retries, _PARTS_AT_ONCE)
        # Takes over once a file too large to keep has been flushed.
        self._rest: ObjectAppender | None = None

    def _take(self, data: bytes | memoryview) -> None:
        if self._is_stored and self._uploader.parts and not self._rest:
            self._rest = ObjectAppender(self._client, self._uri, self._retries)
        if self._rest:
            self._rest.append(data)
            return
        view = memoryview(data).cast("B")
        # Copies, since the caller will reuse its buffer.
        for start in range(0, len(view), PART_SIZE):
            self._uploader.add(bytes(view[start : start + PART_SIZE]))

    def _store(self) -> None:
        if self._rest:
            self._rest.flush()
        else:
            self._uploader.complete(self._replaces)

    def _release(self) -> None:
        if self._rest:
            self._rest.abort()
        self._uploader.close()


class StagedWriter(ObjectWriter):
    """Stores nothing until `commit`."""

    def flush(self) -> None:
        pass

    sync = close = flush

    def commit(self) -> None:
        super().flush()


class ObjectAppender(_Writer):
    """Adds to whatever the object holds at each flush, so that two appenders lose nothing.

    Most objects cannot grow: they are written anew, on the condition that nobody else has.
    """

    def __init__(self, client: ObjectClient, uri: str, retries: int) -> None:
        super().__init__(client, uri, retries)
        info = self._head()
        self._position = info.stat.size if info else 0
        self._is_stored = info is not None
        self._pending = tempfile.SpooledTemporaryFile(PART_SIZE)  # noqa: SIM115

    def _head(self) -> ObjectInfo | None:
        try:
            return self._retried(partial(self._client.head, self._uri))
        except NotFoundError:
            return None

    def _take(self, data: bytes | memoryview) -> None:
        self._pending.write(data)

    def _store(self) -> None:
        for attempts_left in reversed(range(_APPEND_ATTEMPTS)):
            try:
                self._add_to(self._head())
                break
            except ChangedError:
                if not attempts_left:
                    raise
        self._pending.seek(0)
        self._pending.truncate()

    def _add_to(self, info: ObjectInfo | None) -> None:
        self._pending.seek(0)
        if info.is_appendable if info else self._client.can_append:
            self._client.append(self._uri, self._pending.read(PART_SIZE))
            while data := self._pending.read(PART_SIZE):
                self._client.append(self._uri, data)
            return
        writer = ObjectWriter(self._client, self._uri, self._retries, info.tag if info else NOTHING)
        try:
            if info:
                reader = ObjectReader(self._client, self._uri, info)
                for offset in range(0, info.stat.size, PART_SIZE):
                    writer.append(self._retried(partial(reader.read, offset, PART_SIZE)))
            while data := self._pending.read(PART_SIZE):
                writer.append(data)
            writer.close()
        finally:
            writer.abort()

    def _release(self) -> None:
        self._pending.close()
