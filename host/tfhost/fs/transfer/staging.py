"""Files that take their destination's place only when they are complete.

On an object store that is what an upload does. Elsewhere the content is written under a temporary
name beside its destination, synced, and renamed.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

from tfhost.errors import Error, PermissionDeniedError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend
from tfhost.fs.backends import durable, local
from tfhost.fs.failures import IsDirectoryError
from tfhost.fs.files import RawWriter, WriteFile
from tfhost.fs.layers.buckets import refuse_version
from tfhost.fs.layers.fallbacks import COPY_CHUNK, copy_bytes

if TYPE_CHECKING:
    from tfhost.fs.router import Router


def staged_file(router: Router, uri: str) -> RenamedFile | UploadFile:
    """A file that takes the place of `uri` on `commit`, or vanishes on `discard`."""
    return UploadFile(router, uri) if router.mount(uri).client else RenamedFile(router, uri)


class UploadFile(io.BufferedWriter):
    def __init__(self, router: Router, uri: str) -> None:
        from tfhost.fs.backends.object_files import StagedWriter

        refuse_version(uri)
        client = router.mount(uri).client
        assert client
        self.path = uri
        self._cache = router.cache
        self._writer = StagedWriter(client, uri, router.settings.retries(uris.parse(uri)[0]))
        self._sink = RawWriter(self._writer, uri, "wb", 0)
        super().__init__(self._sink, 256 << 10)

    def commit(self) -> None:
        try:
            self.close()
            with self._cache.changing(self.path):
                self._sink.attempt(self._writer.commit)
        finally:
            self._writer.abort()

    def discard(self) -> None:
        self._sink.close()
        self._writer.abort()


class RenamedFile(WriteFile):
    def __init__(self, router: Router, uri: str) -> None:
        self._router = router
        self._destination = local.resolve(uri) if local.is_link(uri) else uri
        self._staged = sibling(self._destination)
        # A remote store has it all once the file is closed, and a local path is synced by name.
        self._syncs_itself = not (router.mount(uri).is_remote or local.path_of(uri))
        with reported_as(uri, self._staged):
            super().__init__(router.backend(uri), self._staged)
        local.copy_permissions(self._destination, self._staged)

    def commit(self) -> None:
        try:
            with reported_as(self._destination, self._staged):
                if self._syncs_itself and not self.closed:
                    with suppress(UnimplementedError):
                        self.sync()
                self.close()
                local.sync(self._staged)
                _rename_over(self._router, self._staged, self._destination)
                local.sync_parents(self._destination)
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        with suppress(Error):
            self.close()
        # A forked child gets here as it exits, while its parent is still writing.
        if self._opened_by == os.getpid():
            with suppress(Error):
                self._router.backend(self._staged).delete_file(self._staged)


@contextmanager
def replacing_file(router: Router, uri: str) -> Iterator[IO[bytes]]:
    mount = router.mount(uri)
    can_rename = "rename_file" in mount.backend.capabilities
    try:
        if uri.endswith("/") or router.is_directory(uri):
            raise IsDirectoryError.at(uri)
    except PermissionDeniedError:
        # Credentials that may only write cannot rename an object either.
        can_rename &= not mount.is_object_store
    if local.is_read_only(uri):
        raise PermissionDeniedError(f"{uri}: permission denied")
    if local.is_stream(uri):
        with WriteFile(mount.backend, uri) as stream:
            yield stream
    elif not (mount.client or can_rename):
        yield from _spooled(router, uri)
    else:
        file = staged_file(router, uri)
        try:
            with reported_as(uri, file.path):
                yield file
        except BaseException:
            file.discard()
            raise
        file.commit()


def is_directory(router: Router, uri: str) -> bool:
    """False too where we may not look, since credentials can allow writing alone."""
    try:
        return router.is_directory(uri)
    except PermissionDeniedError:
        return False


def _spooled(router: Router, uri: str) -> Iterator[IO[bytes]]:
    """For a store that cannot rename: it is at least left alone until the content is complete."""
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as spool, open(os.dup(spool.fileno()), "wb") as file:
        yield file
        file.close()
        spool.seek(0)
        with WriteFile(router.backend(uri), uri) as destination:
            shutil.copyfileobj(spool, destination, COPY_CHUNK)


def _rename_over(router: Router, source: str, target: str) -> None:
    mount = router.mount(target)
    backend = mount.backend
    if "rename_file" in mount.native:
        with suppress(UnimplementedError):
            backend.rename_file(source, target)
            return
    if backend.path_exists(target):
        _overwrite_with_backup(router, source, target)
    else:
        with removed_on_failure(router, target):
            _overwrite(backend, source, target)
    remove_quietly(router, source)


def _overwrite_with_backup(router: Router, source: str, target: str) -> None:
    backend = router.backend(target)
    backup = backup_name(target)

    def put_back() -> None:
        _overwrite(backend, backup, target)
        remove_quietly(router, backup)

    with removed_on_failure(router, backup):
        _overwrite(backend, target, backup)
    try:
        _overwrite(backend, source, target)
    except BaseException:
        restore(put_back, backup, target)
        raise
    remove_quietly(router, backup)


def _overwrite(backend: Backend, source: str, target: str) -> None:
    """Many plugins fill the slots that they lack with a function that refuses."""
    try:
        backend.copy_file(source, target)
    except UnimplementedError:
        copy_bytes(backend, source, target)


def restore(put_back: Callable[[], None], backup: str, uri: str) -> None:
    try:
        put_back()
    except Error as error:
        raise error.within(
            f"replacing {uri} failed; look for its old content in {backup}"
        ) from error


def sibling(uri: str) -> str:
    """A new temporary name beside `uri`. Those that killed processes left there are deleted."""
    if path := local.path_of(uri):
        durable.sweep(durable.parent(path))
    return uris.join(uris.dirname(uri), durable.temporary_name())


def backup_name(uri: str) -> str:
    """Never swept away, as it may hold the only copy of the old content."""
    return uris.join(uris.dirname(uri), f".tfhost-{os.urandom(8).hex()}.old")


def remove_quietly(router: Router, uri: str) -> None:
    """For tidying up, where a failure must not hide the outcome of the real work."""
    with suppress(Error):
        backend = router.backend(uri)
        if router.is_directory(uri):
            backend.delete_recursively(uri)
        else:
            backend.delete_file(uri)


@contextmanager
def removed_on_failure(router: Router, uri: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        remove_quietly(router, uri)
        raise


@contextmanager
def reported_as(uri: str, staged: str) -> Iterator[None]:
    """Errors name the destination: the user has never heard of the temporary name."""
    try:
        yield
    except Error as error:
        message = str(error).replace(staged, uri)
        error.args = (message.replace(uris.basename(staged), uris.basename(uri)),)
        raise
