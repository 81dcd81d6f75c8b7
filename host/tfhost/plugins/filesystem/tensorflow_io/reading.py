"""A reader that knows its file's size, since none of these plugins can be trusted at the end."""

from __future__ import annotations

import time
from collections.abc import Callable

from tfhost.errors import InvalidArgumentError, UnavailableError
from tfhost.fs.backend import FileStat
from tfhost.plugins.filesystem.handles import ClosedFileError

# A first read that comes within this many seconds of the opening trusts the size found then.
_FRESH = 0.001


class SizedReader:
    """`measure` gives the file's statistics, and `fetch` fills a buffer from within the file.

    With `always_measure`, even a read that lies inside the last known size checks it first.
    """

    def __init__(
        self,
        uri: str,
        measure: Callable[[], FileStat],
        fetch: Callable[[int, memoryview], int],
        release: Callable[[], None],
        *,
        always_measure: bool = False,
    ) -> None:
        self._uri = uri
        self._measure = measure
        self._fetch = fetch
        self._release = release
        self._always_measure = always_measure
        self._closed = False
        self.stat = measure()
        self._trusted_until = time.monotonic() + _FRESH

    def read(self, offset: int, size: int) -> bytes:
        buffer = memoryview(bytearray(self._available(offset, size)))
        return bytes(buffer[: self._fill(offset, buffer)])

    def read_into(self, offset: int, buffer: memoryview) -> int:
        view = memoryview(buffer).cast("B")
        return self._fill(offset, view[: self._available(offset, len(view))])

    def close(self) -> None:
        self._closed = True
        self._release()

    def doubt_size(self) -> None:
        self._trusted_until = 0

    def _available(self, offset: int, size: int) -> int:
        if self._closed:
            raise ClosedFileError(f"{self._uri}: the file is closed")
        if offset < 0 or size < 0:
            raise InvalidArgumentError(f"{self._uri}: cannot read {size} bytes at offset {offset}")
        in_doubt = self._always_measure or offset + size > self.stat.size
        trusted_until, self._trusted_until = self._trusted_until, 0
        if size and in_doubt and time.monotonic() > trusted_until:
            self.stat = self._measure()
        return max(min(size, self.stat.size - offset), 0)

    def _fill(self, offset: int, buffer: memoryview) -> int:
        count = self._fetch(offset, buffer) if len(buffer) else 0
        if count < len(buffer):
            # A broken connection looks like the end of the file.
            self.stat = self._measure()
            if offset + count < self.stat.size:
                raise UnavailableError(
                    f"{self._uri}: a read broke off at byte {offset + count} of {self.stat.size}"
                )
        return count
