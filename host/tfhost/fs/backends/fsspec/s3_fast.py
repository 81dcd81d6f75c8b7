"""S3 with less work for each request. botocore spends several times the CPU that obstore does.

obstore is never configured from the user's options. A bucket's first request goes through s3fs,
and if it succeeds, obstore is set up to repeat it for other keys: the same address, region and
credentials. If that request had anything more, such as a header for encryption, obstore is not
used. Whatever fails in obstore is sent again through s3fs, whose answer counts.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote
from xml.etree import ElementTree

from tfhost import lifecycle
from tfhost.fs.backends.fsspec.s3 import S3Client
from tfhost.fs.backends.objects import ObjectInfo
from tfhost.fs.failures import ChangedError, StalledError

Result = TypeVar("Result")

# botocore renews credentials at least ten minutes before they expire.
_ROUTE_SECONDS = 300
_SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(.+?)/\d{8}/([^/]+)/s3/aws4_request")
_PLAIN_HEADER = re.compile(
    "accept-encoding|amz-sdk-.*|authorization|content-length|content-md5|expect|host|if-match|range"
    "|transfer-encoding|user-agent|x-amz-(checksum-.*|content-sha256|date|decoded-content-length"
    "|sdk-checksum-algorithm|security-token|trailer)|x-amzn-trace-id|content-encoding"
)
# obstore would obey these variables, and s3fs does not know them.
_FOREIGN_VARIABLE = re.compile(
    "AWS_(.*PROXY|SSE_|SERVER_SIDE|S3_EXPRESS|REQUEST_PAYER|CHECKSUM_|UNSIGNED|ALLOW_INVALID)"
)
# obstore tidies or refuses these keys.
_UNUSUAL_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")

# Set during our own requests, so that the hooks leave alone those of the user's own s3fs.
_sent: ContextVar[list[Any] | None] = ContextVar("sent", default=None)


class _Route(NamedTuple):
    """How to reach a bucket: by an obstore `S3Store`, or with None by s3fs."""

    store: Any
    expires: float


class FastS3Client(S3Client):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._routes: dict[tuple[str, str], _Route] = {}

    def read(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes:
        return bytes(self.read_buffer(uri, info, offset, size))

    def read_buffer(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes | memoryview:
        """As `read`, without the copy into a `bytes`."""
        return super().read(uri, info, offset, size)

    def read_range(self, uri: str, info: ObjectInfo, offset: int, size: int) -> Any:
        def get(store: Any, key: str) -> Any:
            options: dict[str, Any] = {"if_match": info.tag} if info.tag else {}
            if size != info.stat.size:
                options["range"] = (offset, offset + size)
            answer = store.get(key, options=options)
            if info.tag and (answer.meta["e_tag"] or info.tag).strip('"') != info.tag.strip('"'):
                raise ChangedError.at(uri)
            return memoryview(answer.bytes())

        through_s3fs = functools.partial(super().read_range, uri, info, offset, size)
        return through_s3fs() if info.version else self._request("GET", uri, get, through_s3fs)

    def put(self, uri: str, data: bytes, replaces: str | None = None) -> None:
        def put(store: Any, key: str) -> None:
            store.put(key, data, use_multipart=False)

        through_s3fs = functools.partial(super().put, uri, data, replaces)
        if replaces is None:
            self._request("PUT", uri, put, through_s3fs, len(data))
        else:
            through_s3fs()

    def _request(
        self,
        method: str,
        uri: str,
        through_obstore: Callable[[Any, str], Result],
        through_s3fs: Callable[[], Result],
        size: int = 0,
    ) -> Result:
        bucket, key = self.split(uri)
        if _is_forked or _UNUSUAL_KEY.search(key):
            return through_s3fs()
        route = self._routes.get((method, bucket))
        if route is None or route.expires < time.monotonic():
            with _recording() as sent:
                result = through_s3fs()
            store = self._store_like(sent[-1], uri) if sent else None
            self._routes[method, bucket] = _Route(store, time.monotonic() + _ROUTE_SECONDS)
            return result
        if route.store:
            started = time.monotonic()
            try:
                return through_obstore(route.store(), key)
            except ChangedError:
                raise
            except Exception as error:
                # A large upload may be slow and not stalled, and s3fs is given longer for it.
                was_silent = time.monotonic() - started >= self.timeout and size < 1 << 20
                if was_silent and re.search("timed? ?out", str(error), re.IGNORECASE):
                    raise StalledError.at(uri, self.timeout) from None
            # s3fs may succeed where obstore cannot, and then has the next second to itself.
            result = through_s3fs()
            self._routes[method, bucket] = _Route(None, time.monotonic() + 1)
            return result
        return through_s3fs()

    def run(self, uri: str, work: Callable[[Any], Any], size: int = 0) -> Any:
        sent = _sent.get()

        async def hooked(s3fs: Any) -> Any:
            await s3fs.set_session()
            _add_hooks(await s3fs.get_s3(self.split(uri)[0] or None))
            _sent.set([] if sent is None else sent)
            return await work(s3fs)

        return super().run(uri, hooked, size)

    def _store_like(self, request: Any, uri: str) -> Callable[[], Any] | None:
        """Makes a store whose requests are like `request`, if obstore's can be."""
        from botocore.utils import get_environ_proxies  # type: ignore[import-untyped]

        bucket, key = self.split(uri)
        s3fs, path = self.filesystem(uri), "/" + quote(key, safe="/~")
        authorization = os.fsdecode(request.headers.get("Authorization", ""))
        signature = _SIGNATURE.match(authorization)
        config, session = s3fs.s3.meta.config, s3fs.s3._endpoint.http_session
        is_plain = (
            importlib.util.find_spec("obstore")
            and request.url.endswith(path)
            and (signature or not authorization)
            and all(_PLAIN_HEADER.fullmatch(name.lower()) for name in request.headers)
            and not s3fs.s3_additional_kwargs
            and (request.url.startswith("http:") or getattr(session, "_verify", None) is True)
            and not (config.proxies or config.client_cert or get_environ_proxies(request.url))
            and not any(map(_FOREIGN_VARIABLE.match, os.environ))
        )
        if not is_plain:
            return None
        credentials = None
        if signature:
            signer = s3fs.s3._request_signer
            credentials = self.run(uri, lambda _: signer._credentials.get_frozen_credentials())
            if credentials.access_key != signature[1]:
                return None
        address, region = request.url.removesuffix(path), signature[2] if signature else "us-east-1"
        return functools.partial(_store, bucket, address, region, credentials, self.timeout)


@functools.lru_cache(32)
def _store(bucket: str, address: str, region: str, credentials: Any, timeout: float) -> Any:
    from obstore.store import S3Store

    def provide() -> Any:
        key, secret, token = credentials[:3]
        return {
            "access_key_id": key,
            "secret_access_key": secret,
            "token": token,
            "expires_at": None,
        }

    limit = timedelta(seconds=timeout)
    options: Any = {"connect_timeout": limit, "read_timeout": limit, "timeout": timedelta(days=1)}
    return S3Store(
        bucket,
        # In this style the endpoint is the bucket's own address, wherever its name is in that.
        virtual_hosted_style_request=True,
        endpoint=address,
        aws_endpoint_url_s3=address,
        region=region,
        skip_signature=credentials is None,
        credential_provider=provide if credentials else None,
        client_options=options | {"allow_http": address.startswith("http:")},
        retry_config={
            "max_retries": 0,
            "retry_timeout": limit,
            "backoff": {"init_backoff": limit, "max_backoff": limit, "base": 2},
        },
    )


@contextmanager
def _recording() -> Iterator[list[Any]]:
    sent: list[Any] = []
    token = _sent.set(sent)
    try:
        yield sent
    finally:
        _sent.reset(token)


def _add_hooks(client: Any) -> None:
    if not hasattr(client, "_has_tfhost_hooks"):
        client._has_tfhost_hooks = True
        client.meta.events.register_last("before-send.s3", _record)
        client.meta.events.register("before-parse.s3.ListObjectsV2", _parse_listing)


def _record(request: Any, **_: Any) -> None:
    if (sent := _sent.get()) is not None:
        sent.append(request)


def _parse_listing(response_dict: Any, customized_response_dict: Any, **_: Any) -> None:
    """Takes the keys out of a listing, which botocore is slow to parse."""
    if _sent.get() is None or response_dict["status_code"] != 200:
        return
    with suppress(ElementTree.ParseError, TypeError, ValueError):
        root = ElementTree.fromstring(response_dict["body"])
        space = root.tag[: root.tag.find("}") + 1]
        names = [space + name for name in ("Key", "Size", "ETag", "LastModified")]
        found: list[Any] = [map(item.findtext, names) for item in root.findall(f"{space}Contents")]
        customized_response_dict["Contents"] = [
            {"Key": key, "Size": int(size), "ETag": tag, "LastModified": datetime.fromisoformat(at)}
            for key, size, tag, at in found
        ]
        root[:] = [child for child in root if child.tag != f"{space}Contents"]
        response_dict["body"] = ElementTree.tostring(root)


# obstore's threads do not survive a fork.
_is_forked = False


def _after_fork() -> None:
    global _is_forked
    _is_forked = "obstore" in sys.modules


lifecycle.after_fork(_after_fork)
