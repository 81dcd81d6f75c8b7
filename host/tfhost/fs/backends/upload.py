"""Uploads to an object store, which show nothing until they are complete."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tfhost.errors import Error
from tfhost.fs.backends.objects import PART_SIZE, ObjectClient, Upload
from tfhost.fs.layers.retry import retried
from tfhost.fs.window import Window

Result = TypeVar("Result")

_MOST_PARTS = 10_000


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
        self.parts = 0
        self._pieces: list[bytes | memoryview] = []
        self._held = 0

    def add(self, data: bytes | memoryview) -> None:
        """`data` is kept until it is sent, and must not change."""
        start = 0
        while start < len(data):
            if not (room := part_size(self._total, self.parts) - self._held):
                self._send_part()
                continue
            self._pieces.append(piece := data[start : start + room])
            self._held += len(piece)
            start += room

    def _send_part(self) -> None:
        self._upload = self._upload or self._retried(partial(self._client.begin_upload, self._uri))
        if self._window.is_full:
            self._window.take()
        request = partial(self._upload.put_part, self.parts, b"".join(self._pieces))
        self._window.start(self._retried, request)
        self.parts, self._pieces, self._held = self.parts + 1, [], 0

    def complete(self, replaces: str | None = None) -> None:
        """Stores the object. Until it has `parts`, more may be added and it may be stored again."""
        if self._upload:
            self._send_part()
            while self._window.running:
                self._window.take()
            commit = partial(self._upload.complete, replaces)
        else:
            commit = partial(self._client.put, self._uri, b"".join(self._pieces), replaces)
        # If only the answer was lost, a condition would fail on a retry as if nothing was written.
        retried(commit, self._retries if replaces is None else 0)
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
