"""S3, on the connection of s3fs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from tfhost.errors import NotFoundError, OpError, UnimplementedError
from tfhost.fs.backend import DIRECTORY, FileStat
from tfhost.fs.backends.fsspec.remote import FsspecClient, in_parallel, nanoseconds, read_body
from tfhost.fs.backends.objects import NOTHING, ObjectInfo
from tfhost.fs.failures import ChangedError, from_http_status

_LONGEST_SINGLE_COPY = 256 << 20
_MOST_PARTS = 10_000
_KEYS_PER_DELETE = 1000
_MD5 = re.compile(r"[0-9a-f]{32}(-\d+)?")
_STATUS_FOR_DELETE_ERROR = {"AccessDenied": 403, "PreconditionFailed": 412, "NotImplemented": 501}


class S3Client(FsspecClient):
    def split(self, uri: str) -> tuple[str, str]:
        bucket, key = super().split(uri)
        if bucket.startswith("arn:"):  # The name of an access point has a slash in it.
            bucket, key = self.filesystem(uri)._find_bucket_key(self.path(uri))
        return bucket, key

    def call(self, method: str, uri: str, size: int = 0, **arguments: Any) -> Any:
        """A request on an object. s3fs adds the user's arguments, such as those for encryption."""
        bucket, key = self.split(uri)
        return self.run(
            uri, lambda s3fs: s3fs._call_s3(method, Bucket=bucket, Key=key, **arguments), size
        )

    def write(
        self, method: str, uri: str, tag: str | None, size: int = 0, **arguments: Any
    ) -> None:
        """A request that holds only if the object has `tag`, on servers that know conditions."""
        if tag is not None:
            condition = {"IfNoneMatch": "*"} if tag == NOTHING else {"IfMatch": tag}
            with suppress(UnimplementedError):
                self.call(method, uri, size, **arguments, **condition)
                return
        self.call(method, uri, size, **arguments)

    def head(self, uri: str, version: str | None = None) -> ObjectInfo:
        found = self.call("head_object", uri, **_version(version))
        if version and found.get("VersionId") != version:
            raise NotFoundError(f"{uri}: the store has no version {version}")
        info = _info(uri, found["ContentLength"], found)._replace(version=version)
        # With these, the ETag only looks like an MD5.
        is_encrypted = "SSECustomerAlgorithm" in found or "SSEKMSKeyId" in found
        return info._replace(md5=None) if is_encrypted else info

    def list(
        self, uri: str, *, recursive: bool = False, limit: int | None = None
    ) -> Iterator[tuple[str, ObjectInfo]]:
        bucket, prefix = self.listing_prefix(uri)
        query: dict[str, Any] = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": limit or 1000}
        if not recursive:
            query["Delimiter"] = "/"
        while True:
            page = self.run(uri, lambda s3fs: s3fs._call_s3("list_objects_v2", **query))
            for entry in page.get("Contents", ()):
                yield entry["Key"][len(prefix) :], _info(entry["Key"], entry["Size"], entry)
            for entry in page.get("CommonPrefixes", ()):
                yield entry["Prefix"][len(prefix) :], ObjectInfo(DIRECTORY)
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def read_range(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes:
        bucket, key = self.split(uri)
        query = {"Range": f"bytes={offset}-{offset + size - 1}", **_version(info.version)}
        if info.tag:
            query["IfMatch"] = info.tag

        async def get(s3fs: Any) -> bytes:
            response = await s3fs._call_s3("get_object", Bucket=bucket, Key=key, **query)
            async with response["Body"]:
                # Not every server honours the condition.
                if info.tag and response.get("ETag", info.tag).strip('"') != info.tag.strip('"'):
                    raise ChangedError.at(uri)
                return await read_body(response["Body"])

        return self.run(uri, get)

    def put(self, uri: str, data: bytes, replaces: str | None = None) -> None:
        self.write("put_object", uri, replaces, len(data), Body=data)

    def begin_upload(self, uri: str) -> _Upload:
        return _Upload(self, uri)

    def copy(self, source: str, info: ObjectInfo, target: str) -> None:
        bucket, key = self.split(source)
        origin: dict[str, Any] = {
            "CopySource": {"Bucket": bucket, "Key": key, **_version(info.version)}
        }
        if info.tag:
            origin["CopySourceIfMatch"] = info.tag
        try:
            if info.stat.size <= _LONGEST_SINGLE_COPY:
                self.call("copy_object", target, info.stat.size, **origin)
            else:
                self._copy_in_parts(origin, info.stat.size, target)
        except ChangedError:
            raise ChangedError.at(source) from None

    def _copy_in_parts(self, origin: dict[str, Any], size: int, target: str) -> None:
        part_size = max(_LONGEST_SINGLE_COPY, -(-size // _MOST_PARTS))
        upload = _Upload(self, target)
        bucket, key = self.split(target)

        async def copy_part(start: int) -> None:
            number = start // part_size + 1
            done = await self.filesystem(target)._call_s3(
                "upload_part_copy",
                Bucket=bucket,
                Key=key,
                UploadId=upload.id,
                PartNumber=number,
                CopySourceRange=f"bytes={start}-{min(start + part_size, size) - 1}",
                **origin,
            )
            upload.add(number, done["CopyPartResult"])

        try:
            self.run(target, lambda _: in_parallel(copy_part, range(0, size, part_size)), part_size)
            upload.complete()
        except BaseException:
            with suppress(OpError):
                upload.abort()
            raise

    def delete(self, uri: str, tag: str | None = None) -> None:
        with suppress(NotFoundError):
            self.write("delete_object", uri, tag)

    def delete_many(self, objects: Sequence[tuple[str, str | None]]) -> None:
        by_bucket: dict[str, dict[str, tuple[str, str | None]]] = {}
        for uri, tag in objects:
            bucket, key = self.split(uri)
            if key.isprintable():
                by_bucket.setdefault(bucket, {})[key] = uri, tag
            else:  # A batch is XML, which cannot hold every character.
                self.delete(uri, tag)
        for bucket, by_key in by_bucket.items():
            keys = [*by_key]
            for start in range(0, len(keys), _KEYS_PER_DELETE):
                batch = {key: by_key[key] for key in keys[start : start + _KEYS_PER_DELETE]}
                try:
                    self._delete_batch(bucket, batch)
                except UnimplementedError:
                    for uri, tag in batch.values():
                        self.delete(uri, tag)

    def _delete_batch(self, bucket: str, batch: dict[str, tuple[str, str | None]]) -> None:
        entries = [{"Key": key} | ({"ETag": tag} if tag else {}) for key, (_, tag) in batch.items()]
        first = next(iter(batch.values()))[0]
        request = {"Objects": entries, "Quiet": True}
        done = self.run(
            first, lambda s3fs: s3fs._call_s3("delete_objects", Bucket=bucket, Delete=request)
        )
        for failure in done.get("Errors", ()):
            if (code := failure.get("Code")) != "NoSuchKey":
                uri = batch.get(failure.get("Key"), (first,))[0]
                status = _STATUS_FOR_DELETE_ERROR.get(code, 500)
                raise from_http_status(status, uri, f"not deleted: {code}")

    def create_bucket(self, uri: str) -> None:
        self.filesystem(uri).dircache.clear()
        self.run(uri, lambda s3fs: s3fs._mkdir(self.split(uri)[0]))

    def delete_bucket(self, uri: str) -> None:
        self.run(uri, lambda s3fs: s3fs._call_s3("delete_bucket", Bucket=self.split(uri)[0]))


class _Upload:
    def __init__(self, client: S3Client, uri: str) -> None:
        self._client = client
        self._uri = uri
        self._parts: dict[int, dict[str, Any]] = {}
        self.id = client.call("create_multipart_upload", uri)["UploadId"]

    def put_part(self, index: int, data: bytes) -> None:
        part = {"UploadId": self.id, "PartNumber": index + 1, "Body": data}
        self.add(index + 1, self._client.call("upload_part", self._uri, len(data), **part))

    def add(self, number: int, answer: dict[str, Any]) -> None:
        self._parts[number] = {"PartNumber": number, "ETag": answer["ETag"]}
        if kind := self._client.filesystem(self._uri).s3_additional_kwargs.get("ChecksumAlgorithm"):
            self._parts[number][f"Checksum{kind}"] = answer[f"Checksum{kind}"]

    def complete(self, replaces: str | None = None) -> None:
        parts = {"Parts": [self._parts[number] for number in sorted(self._parts)]}
        arguments = {"UploadId": self.id, "MultipartUpload": parts}
        # The server may take minutes to join the parts.
        size = len(self._parts) << 20
        self._client.write("complete_multipart_upload", self._uri, replaces, size, **arguments)

    def abort(self) -> None:
        self._client.call("abort_multipart_upload", self._uri, UploadId=self.id)


def _version(version: str | None) -> dict[str, Any]:
    return {"VersionId": version} if version else {}


def _info(key: str, size: int, entry: dict[str, Any]) -> ObjectInfo:
    when = entry.get("LastModified")
    stat = FileStat(size, nanoseconds(when.timestamp()) if when else 0, key.endswith("/"))
    tag = entry.get("ETag") or None
    md5 = _MD5.fullmatch(tag.strip('"')) if tag else None
    return ObjectInfo(stat, tag, md5 and md5[0])
