"""What tfhost asks of an object store: single requests on keys, which are taken literally.

A client knows nothing of directories, caches nothing and checks nothing first. It is safe from
many threads. Its failures are `OpError`s, and it leaves retrying to its caller.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from tfhost.fs.backend import FileStat

# As `replaces`: the write fails if there is an object already.
NOTHING = ""
# A file larger than this moves in parts of this size.
PART_SIZE = 8 << 20


class ObjectInfo(NamedTuple):
    """`stat.is_directory` is set for a common prefix, a marker `dir/` and an Azure folder blob."""

    stat: FileStat
    # The ETag or generation, which changes with every write.
    tag: str | None = None
    # In hex. For an object that S3 got in N parts it is "HEX-N", the MD5 of the parts' MD5s.
    md5: str | None = None
    # The store's name for an old version, if that is what was asked for.
    version: str | None = None
    # Whether `append` works on it, as on Azure's append blobs.
    is_appendable: bool = False


class Upload(Protocol):
    """An object that arrives in parts. Nothing of it shows before `complete`."""

    def put_part(self, index: int, data: bytes) -> None:
        """Parts count from 0, and all but the last have at least 5 MiB. One may be sent again."""

    def complete(self, replaces: str | None = None) -> None: ...
    def abort(self) -> None: ...


class ObjectClient(Protocol):
    """An `info` pins a request to that version of the object, and `replaces` is the tag that the
    object must still have. If it has changed, the request raises `ChangedError`.
    """

    # Whether an upload takes its parts side by side, and in any order.
    parallel_parts: bool
    can_append: bool

    def split(self, uri: str) -> tuple[str, str]:
        """The bucket and the key. Either may be empty."""

    def head(self, uri: str, version: str | None = None) -> ObjectInfo: ...
    def list(
        self, uri: str, *, recursive: bool = False, limit: int | None = None
    ) -> Iterator[tuple[str, ObjectInfo]]:
        """The keys below `uri/`, less that prefix; its own marker is "". Unless `recursive`,
        deeper keys show as "name/". `limit` is a hint of how many will be looked at.
        """

    def read(self, uri: str, info: ObjectInfo, offset: int, size: int) -> bytes:
        """Exactly these bytes, which must lie within the object."""

    def put(self, uri: str, data: bytes, replaces: str | None = None) -> None: ...
    def put_marker(self, uri: str) -> None:
        """Stores the empty object `uri/`."""

    def append(self, uri: str, data: bytes) -> None:
        """Adds to an appendable object, which is made if it is missing. Must not be repeated."""

    def begin_upload(self, uri: str) -> Upload: ...
    def copy(self, source: str, info: ObjectInfo, target: str) -> None:
        """Copies on the server, and returns once the copy is whole."""

    def delete(self, uri: str, tag: str | None = None) -> None:
        """It is no error if there is no such object."""

    def delete_many(self, objects: Sequence[tuple[str, str | None]]) -> None:
        """`delete` for each URI and tag, in as few requests as the store allows."""

    def buckets(self, uri: str) -> Sequence[str]: ...
    def create_bucket(self, uri: str) -> None: ...
    def delete_bucket(self, uri: str) -> None: ...
