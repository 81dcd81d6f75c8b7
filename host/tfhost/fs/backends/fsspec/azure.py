"""Azure Blob Storage, on the SDK client that adlfs has set up."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from azure.core import MatchConditions
from azure.core.exceptions import ResourceNotFoundError

from tfhost.errors import (
    AbortedError,
    AlreadyExistsError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backend import DIRECTORY, FileStat
from tfhost.fs.backends.durable import temporary_name
from tfhost.fs.backends.fsspec.remote import FsspecClient, made_progress, nanoseconds
from tfhost.fs.backends.objects import NOTHING, ObjectInfo
from tfhost.fs.failures import ChangedError

_LONGEST_APPEND = 4 << 20
_FOLDER = {"hdi_isfolder": "true"}
# The SDK waits 15 s before its first retry. tfhost's own come sooner.
_ONCE: dict[str, Any] = {"retry_total": 0}


class AzureClient(FsspecClient):
    can_append = True

    def path(self, uri: str) -> str:
        _scheme, host, path = uris.parse(uri)
        if self._prefix or not ("@" in host or host.endswith(".core.windows.net")):
            return super().path(uri)
        # The host is CONTAINER@ACCOUNT.dfs.core.windows.net, or names the account alone.
        return (host.rpartition("@")[0] + path).lstrip("/")

    def split(self, uri: str) -> tuple[str, str]:
        container, key = super().split(uri)
        if "\\" in key or {".", ".."} & set(key.split("/")):
            raise InvalidArgumentError(
                f"{uri}: Azure would take a name with a backslash, '.' or '..' for another blob's"
            )
        return container, key

    def blob(self, uri: str) -> Any:
        return self.filesystem(uri).service_client.get_blob_client(*self.split(uri))

    def call(self, uri: str, method: str, *arguments: Any, size: int = 0, **options: Any) -> Any:
        return self.run(
            uri, lambda _: getattr(self.blob(uri), method)(*arguments, **options, **_ONCE), size
        )

    def head(self, uri: str, version: str | None = None) -> ObjectInfo:
        found = self.call(uri, "get_blob_properties", version_id=version)
        if version and found.version_id != version:
            raise NotFoundError(f"{uri}: the store has no version {version}")
        return _info(uri, found)._replace(version=version)

    def list(
        self, uri: str, *, recursive: bool = False, limit: int | None = None
    ) -> Iterator[tuple[str, ObjectInfo]]:
        name, prefix = self.listing_prefix(uri)
        token = None

        async def next_page(adlfs: Any) -> tuple[Sequence[Any], str | None]:
            container = adlfs.service_client.get_container_client(name)
            lister = container.list_blobs if recursive else container.walk_blobs
            found = lister(prefix or None, include=["metadata"], results_per_page=limit, **_ONCE)
            pages = found.by_page(token)
            return [entry async for entry in await anext(pages)], pages.continuation_token

        while True:
            entries, token = self.run(uri, next_page)
            for entry in entries:
                is_blob = hasattr(entry, "etag")
                info = _info(entry.name, entry) if is_blob else ObjectInfo(DIRECTORY)
                yield entry.name[len(prefix) :], info
            if not token:
                return

    def read_range(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes:
        async def download(_adlfs: Any) -> bytes:
            options = {"version_id": info.version, "decompress": False, **_condition(info.tag)}
            stream = await self.blob(uri).download_blob(offset, size, **options, **_ONCE)
            return bytes(await stream.readall())

        return self.run(uri, download, size)

    def put(self, uri: str, data: bytes, replaces: str | None = None) -> None:
        options = {"overwrite": True, **_condition(replaces)}
        try:
            self.call(uri, "upload_blob", data, size=len(data), **options)
        except AlreadyExistsError:
            if replaces is not None:
                raise ChangedError.at(uri) from None
            if not self.is_append_blob(uri):
                raise
            self.delete(uri)
            self.call(uri, "upload_blob", data, size=len(data), **options)

    def is_append_blob(self, uri: str) -> bool:
        """A blob's type cannot change, so such a blob must be deleted before it is replaced."""
        with suppress(NotFoundError, PermissionError):
            return self.head(uri).is_appendable
        return False

    def put_marker(self, uri: str) -> None:
        try:
            self.call(f"{uri}/", "upload_blob", b"", overwrite=True, metadata=_FOLDER)
        except InvalidArgumentError:
            # An account with a hierarchical namespace takes no name that ends in a slash.
            self.call(uri, "upload_blob", b"", metadata=_FOLDER)

    def append(self, uri: str, data: bytes) -> None:
        if not data:
            with suppress(AlreadyExistsError, ChangedError):
                self.call(uri, "create_append_blob", **_condition(NOTHING))
        for start in range(0, len(data), _LONGEST_APPEND):
            block = data[start : start + _LONGEST_APPEND]
            try:
                self.call(uri, "append_block", block, size=len(block))
            except NotFoundError:
                self.append(uri, b"")
                self.call(uri, "append_block", block, size=len(block))

    def begin_upload(self, uri: str) -> _Upload:
        return _Upload(self, uri)

    def copy(self, source: str, info: ObjectInfo, target: str) -> None:
        if self.blob(source).account_name != self.blob(target).account_name:
            raise UnimplementedError(f"{source} and {target} are in different accounts")
        url = self.blob(source).url
        if info.version:
            url += f"{'&' if '?' in url else '?'}versionid={quote(info.version)}"
        pin = {f"source_{name}": value for name, value in _condition(info.tag).items()}

        async def copy_and_wait(_adlfs: Any) -> None:
            blob = self.blob(target)
            started = await blob.start_copy_from_url(url, **pin, **_ONCE)
            status, reason, progress, delay = started["copy_status"], None, None, 0.05
            while status == "pending":
                await asyncio.sleep(delay)
                delay = min(2 * delay, 2, self.timeout / 4)
                state = (await blob.get_blob_properties(**_ONCE)).copy
                status, reason = state.status, state.status_description
                if state.id != started["copy_id"]:
                    status, reason = "aborted", "another client replaced it"
                if state.progress != progress:
                    progress = state.progress
                    made_progress()
            if status != "success":
                raise AbortedError(f"{target}: the server's copy of {source} {status}: {reason}")

        try:
            self.run(source, copy_and_wait, min(info.stat.size, 16 << 20))
        except AlreadyExistsError as error:
            # The server does not copy onto a blob of another type. The caller then uploads.
            raise UnimplementedError(str(error)) from None

    async def _delete(self, entry: tuple[str, str | None]) -> None:
        uri, tag = entry
        with suppress(ResourceNotFoundError):
            await self.blob(uri).delete_blob(**_condition(tag), **_ONCE)

    def create_bucket(self, uri: str) -> None:
        name = self.split(uri)[0]
        self.run(uri, lambda adlfs: adlfs.service_client.create_container(name, **_ONCE))

    def delete_bucket(self, uri: str) -> None:
        name = self.split(uri)[0]
        self.run(uri, lambda adlfs: adlfs.service_client.delete_container(name, **_ONCE))


class _Upload:
    def __init__(self, client: AzureClient, uri: str) -> None:
        self._client = client
        self._target = uri
        # An append blob stays until all of its replacement is in the store, under another name.
        aside = uris.join(uris.dirname(uri), temporary_name())
        self._uri = aside if client.is_append_blob(uri) else uri
        # Two uploads of one blob share its staged blocks. All their names must be of one length.
        self._id = os.urandom(13).hex()
        self._blocks: set[str] = set()

    def put_part(self, index: int, data: bytes) -> None:
        name = f"{self._id}{index:06}"
        self._client.call(self._uri, "stage_block", name, data, size=len(data))
        self._blocks.add(name)

    def complete(self, replaces: str | None = None) -> None:
        client, uri, blocks = self._client, self._uri, sorted(self._blocks)
        client.call(uri, "commit_block_list", blocks, **_condition(replaces))
        if uri != self._target:
            client.delete(self._target)
            client.copy(uri, client.head(uri), self._target)
            client.delete(uri)

    def abort(self) -> None:
        """The server drops staged blocks after a week, and has no request to do so sooner."""


def _condition(tag: str | None) -> dict[str, Any]:
    if tag == NOTHING:
        return {"match_condition": MatchConditions.IfMissing}
    return {"etag": tag, "match_condition": MatchConditions.IfNotModified} if tag else {}


def _info(name: str, blob: Any) -> ObjectInfo:
    flags = {key.lower() for key, value in (blob.metadata or {}).items() if value == "true"}
    is_directory = name.endswith("/") or bool(flags & {"hdi_isfolder", "is_directory"})
    md5 = blob.content_settings.content_md5
    return ObjectInfo(
        FileStat(blob.size, nanoseconds(blob.last_modified.timestamp()), is_directory),
        # A listing gives it without the quotes.
        '"{}"'.format(blob.etag.strip('"')),
        bytes(md5).hex() if md5 else None,
        is_appendable=blob.blob_type == "AppendBlob",
    )
