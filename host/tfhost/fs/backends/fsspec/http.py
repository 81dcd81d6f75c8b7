"""http:// and https://, with the session and options of fsspec's `HTTPFileSystem`."""

from __future__ import annotations

import email.utils
import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import IO, Any, NamedTuple

from tfhost.errors import FailedPreconditionError
from tfhost.fs.backend import FileStat, Reader
from tfhost.fs.backends.fsspec.errors import translated
from tfhost.fs.backends.fsspec.remote import made_progress, read_body, request
from tfhost.fs.failures import ChangedError, NotDirectoryError, from_http_status
from tfhost.fs.layers.base import CopyingReader, Listing, PartialBackend

_PARTIAL = 206
_BEYOND_THE_END = 416


class _Resource(NamedTuple):
    stat: FileStat
    # The ETag or the time. It names a version only if `is_settled`.
    validator: str | None
    is_settled: bool
    takes_ranges: bool


class HttpBackend(PartialBackend):
    is_remote = True

    def __init__(self, connect: Callable[[str], Any], timeout: float) -> None:
        super().__init__()
        self._connect = connect
        self._timeout = timeout

    def stat(self, uri: str) -> FileStat:
        return self._look_up(uri, None).stat

    def open_reader(self, uri: str) -> Reader:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            resource = self._look_up(uri, copy)
        except BaseException:
            copy.close()
            raise
        if not resource.takes_ranges:
            copy.flush()
            return _Downloaded(copy, resource.stat)
        copy.close()
        return _RangeReader(self, uri, resource)

    def scan(self, uri: str) -> Listing:
        """The links on a page that lead below it."""
        links = self._run(uri, lambda filesystem: filesystem._ls_real(uri, detail=True))
        if not links:
            raise NotDirectoryError.at(uri)
        entries = Listing()
        for link in links:
            name = link["name"].rstrip("/").rpartition("/")[2]
            if name not in ("", ".", ".."):
                entries[name] = FileStat(0, 0, link["type"] == "directory")
        return entries

    def get_children(self, uri: str) -> list[str]:
        return list(self.scan(uri))

    def _run(self, uri: str, work: Callable[[Any], Any]) -> Any:
        with translated(uri):
            filesystem = self._connect(uri)
        return request(filesystem, uri, self._timeout, lambda: work(filesystem))

    def _look_up(self, uri: str, copy: IO[bytes] | None) -> _Resource:
        """Asks for one byte, since a signed URL is not valid for HEAD. If the server can only
        send the whole file, that goes to `copy`.
        """

        async def look_up(filesystem: Any) -> _Resource:
            async with await _get(filesystem, uri, "0-0") as response:
                if response.status == _BEYOND_THE_END:
                    return _resource(response, 0, takes_ranges=True)
                _check(response, uri)
                if response.status != _PARTIAL:
                    return await download(response)
                total = response.headers.get("Content-Range", "").rpartition("/")[2]
                if total.isdecimal() and not _is_encoded(response):
                    await response.read()
                    return _resource(response, int(total), takes_ranges=True)
            # A range of a compressed body counts compressed bytes, and cannot be unpacked.
            async with await _get(filesystem, uri, None) as response:
                _check(response, uri)
                return await download(response)

        async def download(response: Any) -> _Resource:
            size = None if _is_encoded(response) else response.content_length
            if copy or size is None:
                size = 0
                async for chunk in response.content.iter_any():
                    size += copy.write(chunk) if copy else len(chunk)
                    made_progress()
            return _resource(response, size, takes_ranges=False)

        resource: _Resource = self._run(uri, look_up)
        return resource

    def read_range(self, uri: str, resource: _Resource, offset: int, size: int) -> bytes:
        async def get(filesystem: Any) -> bytes:
            async with await _get(filesystem, uri, f"{offset}-{offset + size - 1}") as response:
                if response.status in (404, 410):
                    raise ChangedError.at(uri)
                _check(response, uri)
                total = response.headers.get("Content-Range", "*").rpartition("/")[2]
                is_resized = total not in ("*", str(resource.stat.size))
                if is_resized or _validator(response) not in (None, resource.validator):
                    raise ChangedError.at(uri)
                data = await read_body(response.content)
                return data if response.status == _PARTIAL else data[offset : offset + size]

        data: bytes = self._run(uri, get)
        if len(data) != size:
            raise ChangedError.short(uri, len(data), size, offset, resource.stat.size)
        return data


class _RangeReader(CopyingReader):
    def __init__(self, backend: HttpBackend, uri: str, resource: _Resource) -> None:
        self._backend = backend
        self._uri = uri
        self._resource = resource
        self._closed = False
        self.stat = resource.stat
        self.tag = resource.validator if resource.is_settled else None

    def read(self, offset: int, size: int) -> bytes:
        if self._closed:
            raise FailedPreconditionError(f"{self._uri}: the file is closed")
        size = min(size, self.stat.size - offset)
        return (
            self._backend.read_range(self._uri, self._resource, offset, size) if size > 0 else b""
        )

    def close(self) -> None:
        self._closed = True


class _Downloaded(CopyingReader):
    def __init__(self, copy: IO[bytes], stat: FileStat) -> None:
        self._copy = copy
        self.stat = stat
        # It cannot change, and the next download may differ from it in any way.
        self.tag = os.urandom(8).hex()

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._copy.fileno(), max(min(size, self.stat.size - offset), 0), offset)

    def close(self) -> None:
        self._copy.close()


async def _get(filesystem: Any, uri: str, span: str | None) -> AbstractAsyncContextManager[Any]:
    options = dict(filesystem.kwargs)
    headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
    if span:
        headers["Range"] = f"bytes={span}"
    session = await filesystem.set_session()
    response: AbstractAsyncContextManager[Any] = session.get(
        filesystem.encode_url(uri), headers=headers, **options
    )
    return response


def _check(response: Any, uri: str) -> None:
    if response.status >= 400:
        raise from_http_status(response.status, uri, response.reason or "")


def _is_encoded(response: Any) -> bool:
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


def _validator(response: Any) -> str | None:
    found: str | None = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return found


def _resource(response: Any, size: int, *, takes_ranges: bool) -> _Resource:
    modified, now = (_seconds(response.headers.get(name)) for name in ("Last-Modified", "Date"))
    # Many servers make the ETag of the size and the time, which counts whole seconds.
    is_settled = not modified or now - modified > 1
    stat = FileStat(size, modified * 10**9, False)
    return _Resource(stat, _validator(response), is_settled, takes_ranges)


def _seconds(date: str | None) -> int:
    with suppress(ValueError):
        return int(email.utils.parsedate_to_datetime(date or "").timestamp())
    return 0
