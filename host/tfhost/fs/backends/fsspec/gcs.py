"""Google Cloud Storage's JSON API, with the session and credentials of gcsfs."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import yarl

from tfhost.errors import DataLossError, NotFoundError, UnavailableError
from tfhost.fs.backend import DIRECTORY, FileStat
from tfhost.fs.backends.fsspec.remote import FsspecClient, nanoseconds, read_body
from tfhost.fs.backends.objects import NOTHING, ObjectInfo
from tfhost.fs.failures import ChangedError, from_http_status

# Every piece of an upload but the last is a multiple of this.
_QUANTUM = 256 << 10
_INCOMPLETE = 308
_CANCELLED = 499
_BINARY = "application/octet-stream"


class _Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class GcsClient(FsspecClient):
    parallel_parts = False

    async def _send(
        self,
        uri: str,
        method: str,
        address: str,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        **query: object,
    ) -> _Answer:
        """gcsfs's own `_call` hides the status, and retries and logs on its own terms."""
        gcsfs = self.filesystem(uri)
        if address.startswith("/"):
            address = f"{gcsfs._location}{address}?{urlencode(gcsfs._get_params(query))}"
        session = await gcsfs._set_session()
        async with session.request(
            method,
            yarl.URL(address, encoded=True),
            headers=gcsfs._get_headers(dict(headers or {})),
            data=data,
            timeout=gcsfs.requests_timeout,
            # An object that was stored compressed is read as it was stored.
            auto_decompress="alt" not in query,
        ) as response:
            answer = _Answer(response.status, response.headers, await read_body(response.content))
        if answer.status >= 400 and answer.status != _CANCELLED:
            raise from_http_status(answer.status, uri, _reason(answer.body))
        return answer

    def call(
        self,
        uri: str,
        method: str,
        address: str,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        **query: object,
    ) -> _Answer:
        return self.run(
            uri,
            lambda _: self._send(uri, method, address, headers, data, **query),
            len(data or b""),
        )

    def _name(self, uri: str) -> str:
        bucket, key = self.split(uri)
        return f"/b/{quote(bucket, safe='')}/o/{quote(key, safe='')}"

    def head(self, uri: str, version: str | None = None) -> ObjectInfo:
        answer = self.call(uri, "GET", f"/storage/v1{self._name(uri)}", generation=version)
        info = _info(json.loads(answer.body))
        if version and info.tag != version:
            raise NotFoundError(f"{uri}: the store has no generation {version}")
        return info._replace(version=version)

    def list(
        self, uri: str, *, recursive: bool = False, limit: int | None = None
    ) -> Iterator[tuple[str, ObjectInfo]]:
        bucket, prefix = self.listing_prefix(uri)
        query: dict[str, Any] = {"prefix": prefix or None, "maxResults": limit or 1000}
        if not recursive:
            query |= {"delimiter": "/", "includeFoldersAsPrefixes": "true"}
        while True:
            answer = self.call(uri, "GET", f"/storage/v1/b/{quote(bucket, safe='')}/o", **query)
            page = json.loads(answer.body)
            for item in page.get("items", ()):
                yield item["name"][len(prefix) :], _info(item)
            for name in page.get("prefixes", ()):
                yield name[len(prefix) :], ObjectInfo(DIRECTORY)
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def read_range(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes:
        # Without "gzip", the server would unpack a compressed object and ignore the range.
        headers = {"Range": f"bytes={offset}-{offset + size - 1}", "Accept-Encoding": "gzip"}
        pin = {"generation": info.version} if info.version else {"ifGenerationMatch": info.tag}
        address = f"/download/storage/v1{self._name(uri)}"
        answer = self.call(uri, "GET", address, headers, None, alt="media", **pin)
        # Emulators neither honour the condition nor say what they sent.
        tag = answer.headers.get("x-goog-generation") or self.head(uri, info.version).tag
        if info.tag and tag != info.tag:
            raise ChangedError.at(uri)
        return answer.body[offset : offset + size] if answer.status == 200 else answer.body

    def put(self, uri: str, data: bytes, replaces: str | None = None) -> None:
        boundary = os.urandom(16).hex()
        head = (
            f"--{boundary}\r\nContent-Type: application/json\r\n\r\n"
            f"{json.dumps({'name': self.split(uri)[1]})}\r\n"
            f"--{boundary}\r\nContent-Type: {_BINARY}\r\n\r\n"
        )
        body = b"".join([head.encode(), data, f"\r\n--{boundary}--".encode()])
        headers = {"Content-Type": f'multipart/related; boundary="{boundary}"'}
        self.start_upload(uri, "multipart", headers, body, replaces)

    def start_upload(
        self, uri: str, kind: str, headers: dict[str, str], data: bytes, replaces: str | None
    ) -> _Answer:
        bucket, key = self.split(uri)
        return self.call(
            uri,
            "POST",
            f"/upload/storage/v1/b/{quote(bucket, safe='')}/o",
            headers,
            data,
            uploadType=kind,
            name=key,
            ifGenerationMatch=0 if replaces == NOTHING else replaces,
        )

    def begin_upload(self, uri: str) -> _Upload:
        return _Upload(self, uri)

    def copy(self, source: str, info: ObjectInfo, target: str) -> None:
        address = f"/storage/v1{self._name(source)}/rewriteTo{self._name(target)}"
        query = {"sourceGeneration": info.version, "ifSourceGenerationMatch": info.tag}
        headers = {"Content-Type": "application/json"}
        while True:
            answer = self.run(
                source,
                lambda _: self._send(source, "POST", address, headers, b"{}", **query),
                min(info.stat.size, 16 << 20),
            )
            state = json.loads(answer.body)
            if state["done"]:
                break
            query["rewriteToken"] = state["rewriteToken"]
        copied = _info(state["resource"])
        differs = info.md5 and copied.md5 and copied.md5 != info.md5
        if differs or copied.stat.size != info.stat.size:
            raise ChangedError.at(source)

    async def _delete(self, entry: tuple[str, str | None]) -> None:
        uri, tag = entry
        with suppress(NotFoundError):
            await self._send(uri, "DELETE", f"/storage/v1{self._name(uri)}", ifGenerationMatch=tag)

    def create_bucket(self, uri: str) -> None:
        self.run(uri, lambda gcsfs: gcsfs._mkdir(self.split(uri)[0]))

    def delete_bucket(self, uri: str) -> None:
        self.call(uri, "DELETE", f"/storage/v1/b/{quote(self.split(uri)[0], safe='')}")


class _Upload:
    """A resumable upload. Its last bytes complete it, so some are always held back."""

    def __init__(self, client: GcsClient, uri: str) -> None:
        self._client = client
        self._uri = uri
        self._sent = 0
        self._held = b""
        headers = {"Content-Type": "application/json", "X-Upload-Content-Type": _BINARY}
        self._session = client.start_upload(uri, "resumable", headers, b"{}", None).headers[
            "Location"
        ]

    def put_part(self, index: int, data: bytes) -> None:
        data = self._held + data
        count = max(len(data) - 1, 0) // _QUANTUM * _QUANTUM
        done = 0
        while done < count:
            answer = self._send(self._sent + done, data[done:count], "*")
            # The server may keep less than it was sent.
            kept = int(answer.headers.get("Range", "0-0").rpartition("-")[2]) + 1 - self._sent
            if answer.status != _INCOMPLETE or kept <= done:
                raise UnavailableError(f"{self._uri}: the server kept none of an upload's part")
            done = kept
        self._sent += count
        self._held = data[count:]

    def complete(self, replaces: str | None = None) -> None:
        # The API takes a condition only as an upload starts.
        if replaces is not None and self._current_tag() != replaces:
            raise ChangedError.at(self._uri)
        total = self._sent + len(self._held)
        if self._send(self._sent, self._held, str(total)).status == _INCOMPLETE:
            raise DataLossError(f"{self._uri}: not saved: the server lacks a part of it")

    def _current_tag(self) -> str | None:
        try:
            return self._client.head(self._uri).tag
        except NotFoundError:
            return NOTHING

    def _send(self, start: int, data: bytes, total: str) -> _Answer:
        span = f"{start}-{start + len(data) - 1}" if data else "*"
        headers = {"Content-Range": f"bytes {span}/{total}", "Content-Type": _BINARY}
        return self._client.call(self._uri, "PUT", self._session, headers, data)

    def abort(self) -> None:
        self._client.call(self._uri, "DELETE", self._session)


def _info(item: dict[str, Any]) -> ObjectInfo:
    when = item.get("updated")
    mtime_ns = nanoseconds(datetime.fromisoformat(when).timestamp()) if when else 0
    stat = FileStat(int(item.get("size") or 0), mtime_ns, item["name"].endswith("/"))
    md5 = base64.b64decode(item["md5Hash"]).hex() if item.get("md5Hash") else None
    return ObjectInfo(stat, str(item.get("generation") or "") or None, md5)


def _reason(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return body[:200].decode(errors="replace")
