"""Uploads to an object store, which show nothing until they are complete."""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tfhost.errors import Error, OpError
from tfhost.fs import uri as uris
from tfhost.fs.failures import as_os_error
from tfhost.fs.layers.buckets import refuse_version
from tfhost.fs.layers.retry import retried
from tfhost.fs.transfer.job import PART_SIZE, Window

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from tfhost.fs.backends.objects import ObjectClient, Upload
    from tfhost.fs.router import Router

Result = TypeVar("Result")

_MOST_PARTS = 10_000
_PARTS_OF_A_SAVE_AT_ONCE = 4


def part_size(total: int | None, index: int) -> int:
    """Parts grow where there would be too many, and steadily if the total is not known."""
    if total is None:
        return PART_SIZE << index // 1000
    return PART_SIZE * max(-(-total // (PART_SIZE * _MOST_PARTS)), 1)


class Uploader:
    """Sends one object: in one request if it is small, or else `window` parts at a time."""

    def __init__(
        self, client: ObjectClient, uri: str, retries: int, window: int, total: int | None = None
    ) -> None:
        self._client = client
        self._uri = uri
        self._retries = retries
        self._total = total
        self._window = Window[None](window if client.parallel_parts else 1)
        self._upload: Upload | None = None
        self._parts = 0
        self._pieces: list[bytes | memoryview] = []
        self._held = 0

    def add(self, data: bytes | memoryview) -> None:
        start = 0
        while start < len(data):
            if not (room := part_size(self._total, self._parts) - self._held):
                self._send_part()
                continue
            self._pieces.append(piece := data[start : start + room])
            self._held += len(piece)
            start += room

    def _send_part(self) -> None:
        self._upload = self._upload or self._retried(partial(self._client.begin_upload, self._uri))
        if self._window.is_full:
            self._window.take()
        request = partial(self._upload.put_part, self._parts, b"".join(self._pieces))
        self._window.start(self._retried, request)
        self._parts, self._pieces, self._held = self._parts + 1, [], 0

    def complete(self) -> None:
        if not self._upload:
            self._retried(partial(self._client.put, self._uri, b"".join(self._pieces)))
            return
        self._send_part()
        while self._window.running:
            self._window.take()
        self._retried(self._upload.complete)
        self._upload = None

    def close(self) -> None:
        """Unless the upload is complete, has the store drop its parts."""
        self._window.close()
        upload, self._upload, self._pieces = self._upload, None, []
        if upload:
            with suppress(Error):
                upload.abort()

    def _retried(self, request: Callable[[], Result]) -> Result:
        return retried(request, self._retries)


class _Sink(io.RawIOBase):
    def __init__(self, uploader: Uploader, uri: str) -> None:
        self.name = uri
        self.mode = "wb"
        self.failure: BaseException | None = None
        self._uploader = uploader
        self._position = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: ReadableBuffer) -> int:
        # No more than a part is copied at a time, and the buffer above offers the rest again.
        piece = bytes(memoryview(data)[:PART_SIZE])
        if not self.failure:
            try:
                self._uploader.add(piece)
            except BaseException as error:
                self.failure = as_os_error(error) if isinstance(error, OpError) else error
                raise self.failure from error.__cause__
        self._position += len(piece)
        return len(piece)


class UploadFile(io.BufferedWriter):
    """Becomes the object on `commit`. Neither a flush nor closing it stores anything."""

    def __init__(self, router: Router, uri: str) -> None:
        refuse_version(uri)
        client = router.mount(uri).client
        assert client
        self.path = uri
        self._cache = router.cache
        self._uploader = Uploader(client, uri, retries_of(router, uri), _PARTS_OF_A_SAVE_AT_ONCE)
        self._sink = _Sink(self._uploader, uri)
        super().__init__(self._sink, 256 << 10)

    def commit(self) -> None:
        try:
            self.close()
            if self._sink.failure:
                raise self._sink.failure
            with self._cache.changing(self.path):
                self._uploader.complete()
        except OpError as error:
            raise as_os_error(error) from error.__cause__
        finally:
            self._uploader.close()

    def discard(self) -> None:
        self._sink.close()
        self._uploader.close()


def retries_of(router: Router, uri: str) -> int:
    return router.settings.retries(uris.parse(uri)[0])
