"""The http:// and https:// plugin.

It shows neither a response's status nor its headers. So a request for one byte, made from Python,
learns a file's size and final address, and whether its server takes ranges.
"""

from __future__ import annotations

import base64
import email.utils
import functools
import http.client
import os
import re
import ssl
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, NamedTuple

from tfhost.errors import Code, InternalError, InvalidArgumentError, UnavailableError, from_code
from tfhost.fs.backend import FileStat, Reader
from tfhost.fs.layers.base import PartialBackend
from tfhost.fs.layers.fallbacks import COPY_CHUNK
from tfhost.plugins.filesystem.backend import PluginBackend
from tfhost.plugins.filesystem.tensorflow_io.reading import SizedReader

_TIMEOUT = 60
_CODE_FOR_STATUS = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    408: Code.DEADLINE_EXCEEDED,
    410: Code.NOT_FOUND,
    429: Code.UNAVAILABLE,
}


def code_for_http_status(status: int) -> Code:
    return _CODE_FOR_STATUS.get(status, Code.UNAVAILABLE if status >= 500 else Code.UNKNOWN)


class _Resource(NamedTuple):
    stat: FileStat
    ranged_url: str | None  # After redirects. None if the server sends only whole files.


class Web(PartialBackend):
    def __init__(self, plugin: PluginBackend) -> None:
        super().__init__()
        self._plugin = plugin

    def stat(self, uri: str) -> FileStat:
        return _look_up(uri).stat

    def open_reader(self, uri: str) -> Reader:
        with ExitStack() as stack:
            copy = stack.enter_context(tempfile.TemporaryFile())
            resource = _look_up(uri, copy)
            if resource.ranged_url is not None:
                return _RangedFile(self._plugin, uri, resource).reader()
            copy.flush()
            return SizedReader(
                uri,
                lambda: resource.stat,
                lambda offset, buffer: os.preadv(copy.fileno(), [buffer], offset),
                stack.pop_all().close,
            )


class _RangedFile:
    def __init__(self, plugin: PluginBackend, uri: str, resource: _Resource) -> None:
        self._plugin = plugin
        self._uri = uri
        self._url = resource.ranged_url or uri
        self._unused = [resource]

    def reader(self) -> Reader:
        return SizedReader(self._uri, self._measure, self._fetch, self._unused.clear)

    def _measure(self) -> FileStat:
        if self._unused:
            return self._unused.pop().stat
        resource = _look_up(self._uri)
        self._url = resource.ranged_url or self._url
        return resource.stat

    def _fetch(self, offset: int, buffer: memoryview) -> int:
        try:
            with closing(self._plugin.open_reader(self._url)) as reader:
                return reader.read_apart(offset, buffer)
        except InternalError as error:
            # Asking again raises the real cause, or renews an address that has expired.
            if offset >= self._measure().size:
                return 0
            raise UnavailableError(str(error)) from None


def _look_up(uri: str, copy: IO[bytes] | None = None) -> _Resource:
    """If the server sends the whole file, it goes to `copy`."""
    url = urllib.parse.quote(uri, safe="%/:=&?~#+!$,;'@()*[]", errors="surrogateescape")
    with _reported(uri):
        request = _request_for_one_byte(url)
        try:
            response = _opener().open(request, timeout=_TIMEOUT)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code != http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return _Resource(FileStat(0, 0, False), url)
        with response:
            mtime_ns = _time_of(response.headers.get("Last-Modified"))
            if response.status == http.HTTPStatus.PARTIAL_CONTENT:
                total = re.search(r"/(\d+)$", response.headers.get("Content-Range", ""))
                if total is None:
                    raise InvalidArgumentError(f"{uri}: the server does not say how long it is")
                final = url if response.url == request.full_url else response.url
                return _Resource(FileStat(int(total[1]), mtime_ns, False), final)
            size = response.length
            if copy or size is None:
                size = _drain(response, copy)
            return _Resource(FileStat(size, mtime_ns, False), None)


def _drain(response: http.client.HTTPResponse, copy: IO[bytes] | None) -> int:
    size = 0
    while chunk := response.read(COPY_CHUNK):
        if copy:
            copy.write(chunk)
        size += len(chunk)
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)
    return size


def _request_for_one_byte(url: str) -> urllib.request.Request:
    """Not HEAD, for which a signed URL is not valid."""
    parts = urllib.parse.urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    if not host:
        raise ValueError("the URL names no host")
    address = parts._replace(netloc=host).geturl()
    request = urllib.request.Request(
        address, headers={"Range": "bytes=0-0", "User-Agent": "tfhost"}
    )
    if credentials:
        token = base64.b64encode(urllib.parse.unquote_to_bytes(credentials)).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    return request


@functools.cache
def _opener() -> urllib.request.OpenerDirector:
    context = ssl.create_default_context(cafile=os.environ.get("CURL_CA_BUNDLE"))
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))


@contextmanager
def _reported(uri: str) -> Iterator[None]:
    try:
        yield
    except urllib.error.HTTPError as error:
        message = f"{uri}: HTTP {error.code} {error.reason}"
        raise from_code(code_for_http_status(error.code), message) from None
    except InvalidArgumentError:
        raise
    except (ValueError, http.client.InvalidURL) as error:
        raise InvalidArgumentError(f"{uri}: {error}") from None
    except (OSError, http.client.HTTPException) as error:
        raise UnavailableError(f"{uri}: {getattr(error, 'reason', error)}") from None


def _time_of(header: str | None) -> int:
    with suppress(ValueError):
        return int(email.utils.parsedate_to_datetime(header or "").timestamp()) * 10**9
    return 0


mend = Web
