"""A bucket, from the few operations that the plugins get right: on one object, or one level."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress

from tfhost.errors import (
    DataLossError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfhost.fs import uri as uris
from tfhost.fs.backend import DIRECTORY, FileStat, Reader, Writer
from tfhost.fs.failures import (
    ChangedError,
    IsDirectoryError,
    NotEmptyError,
)
from tfhost.fs.layers.base import Arguments, Layer, Result
from tfhost.fs.layers.buckets import Buckets, child_names
from tfhost.fs.layers.fallbacks import listing_of, pump
from tfhost.fs.layers.versions import Pinning
from tfhost.plugins.filesystem.backend import PluginBackend
from tfhost.plugins.filesystem.handles import ClosedFileError
from tfhost.plugins.filesystem.tensorflow_io.reading import SizedReader


class Bucket(Buckets):
    """A subclass for each plugin says how it differs, in the methods at the end."""

    uri_form = "BUCKET/KEY"
    measures_before_each_read = False

    def __init__(self, plugin: PluginBackend) -> None:
        super().__init__()
        self.plugin = _Translating(plugin, self.translated)
        self.open_plugin_writer = plugin.open_writer

    def open_reader(self, uri: str) -> Reader:
        return self.open_sized(uri)

    def open_sized(self, uri: str) -> SizedReader:
        if self.is_root(self.checked(uri)):
            raise IsDirectoryError.at(uri)
        reader = self.plugin.open_reader(uri)

        def fetch(offset: int, buffer: memoryview) -> int:
            with self.translated():
                return self.fetch(reader, offset, buffer)

        return SizedReader(
            uri,
            lambda: self.stat_file(uri),
            fetch,
            reader.close,
            always_measure=self.measures_before_each_read,
        )

    def open_writer(self, uri: str) -> Writer:
        self.check_target(uri)
        return Upload(self, uri)

    def open_appender(self, uri: str) -> Writer:
        if self.find(uri) is None:
            return self.open_writer(uri)
        return self._upload_of(uri, uri)

    def delete_recursively(self, uri: str) -> None:
        """A bucket is emptied, and stays."""
        top = self.checked(uri)
        if not self.stat(uri).is_directory:
            self.plugin.delete_file(top)
            return
        paths = [top]
        for path in paths:
            paths += [self.checked(f"{path}/{name}") for name in self._list(path)]
        parents = {uris.dirname(path) for path in paths}
        for path in reversed(paths[1:]):
            # A listing does not tell a file from an empty directory, and a name can be both.
            self.discard(path)
            if path in parents or self.find(path):
                self.discard(f"{path}/")
        if not self.is_root(top):
            self.discard_marker(top)

    def copy_file(self, source: str, target: str) -> None:
        self._copy(source, self.stat_file(source), target)

    def _copy(self, source: str, stat: FileStat, target: str) -> None:
        self.check_copy(source, target)
        if self.copies_on_the_server(stat.size):
            with self.replacing(target):
                self.plugin.copy_file(source, target)
        else:
            self._upload_of(source, target).close()

    def rename_file(self, source: str, target: str) -> None:
        if self.is_same_object(source, target):
            self.stat_file(source)
            return
        if self.renames_on_the_server(source, target):
            self.stat_file(source)
            self.check_target(target)
            self.plugin.rename_file(source, target)
        else:
            stat = self.stat_file(source)
            self._copy(source, stat, target)
            if self.find(source) != stat or self.stat(target).size != stat.size:
                raise ChangedError.at(source)
            self.plugin.delete_file(source)

    def _upload_of(self, source: str, target: str) -> Writer:
        with closing(Pinning(self).open_reader(source)) as reader:
            upload = Upload(self, target)
            with upload.abandoned_on_failure():
                pump(reader, upload.append)
            return upload

    def checked(self, uri: str) -> str:
        """The URI without slashes at its end, if it names what it seems to."""
        path = uri.rstrip("/")
        scheme, _, rest = uri.partition("://")
        names = rest.rstrip("/").split("/")
        depth = self.uri_form.count("/")
        if len(names) < depth or not all(names[:depth]):
            raise InvalidArgumentError(f"{uri}: a path here is {scheme}://{self.uri_form}")
        if part := self.misread_part(names[depth:]):
            raise InvalidArgumentError(
                f"{uri}: the plugin would take a name with {part} in it for another object's"
            )
        return path

    def is_root(self, path: str) -> bool:
        return path.count("/") == self.uri_form.count("/") + 1

    def is_same_object(self, first: str, second: str) -> bool:
        return self.canonical(first) == self.canonical(second)

    def keys(self, path: str) -> list[str]:
        return self.plugin.get_children(f"{path}/")

    def entries(self, path: str) -> Iterator[tuple[str, FileStat]]:
        counts = Counter(key.rstrip("/") for key in self.keys(path))
        names = child_names(counts)
        yield from listing_of(self, path, names).items()
        for name, count in counts.items():
            if name in (".", ".."):
                yield name, DIRECTORY
            elif name and count > 1 and not self.may_be_folder_blob(f"{path}/{name}"):
                # Both a file and a directory, though `stat` shows only one.
                yield from [(name, FileStat(0, 0, False)), (f"{name}/", DIRECTORY)]
        # The plugins leave keys such as `a//b` out of the listing of `a`.
        below = child_names(self.keys(f"{path}/"))
        if below and below != names:
            yield "/", DIRECTORY

    def discard_marker(self, path: str) -> None:
        self.discard(f"{path}/")
        self._check_gone(path)

    def delete_root(self, path: str) -> None:
        raise UnimplementedError(f"{path}: the plugin cannot delete a bucket")

    def _check_gone(self, directory: str) -> None:
        found = self.find(directory)
        if found and found.is_directory:
            raise NotEmptyError(f"{directory}: directory not empty; keys with '//' are not listed")

    def _list(self, path: str) -> list[str]:
        names = (name.rstrip("/") for name in self.plugin.get_children(f"{path}/"))
        return [name for name in dict.fromkeys(names) if name not in ("", ".", "..")]

    def discard(self, key: str) -> None:
        with suppress(NotFoundError):
            self.plugin.delete_file(key)

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self.translate(error) from None

    def translate(self, error: Error) -> Error:
        """The error with the code that its message calls for."""
        return error

    def misread_part(self, names: list[str]) -> str | None:
        """What the plugin would change in the key with these names."""
        return None

    def may_be_folder_blob(self, path: str) -> bool:
        return False

    def canonical(self, uri: str) -> str:
        return uri

    def stat_root(self, path: str) -> FileStat:
        return self.plugin.stat(f"{path}/")

    def stat_key(self, path: str, *, confirm: bool = True) -> FileStat:
        return self.plugin.stat(path)

    def create_root(self, path: str) -> None:
        raise NotFoundError(f"{path}: no such bucket, and the plugin cannot make one")

    def fetch(self, reader: Reader, offset: int, buffer: memoryview) -> int:
        return reader.read_into(offset, buffer)

    def put_marker(self, path: str) -> None:
        Upload(self, f"{path}/").close()

    def copies_on_the_server(self, size: int) -> bool:
        return True

    def renames_on_the_server(self, source: str, target: str) -> bool:
        return False

    def replacing(self, uri: str) -> AbstractContextManager[object]:
        """Entered for as long as an object may be changing."""
        return nullcontext()

    def after_upload(self) -> None:
        pass


class Upload:
    """The plugins gather a file on the local disk, and send all of it at each flush."""

    def __init__(self, bucket: Bucket, uri: str) -> None:
        self._bucket = bucket
        self._uri = uri
        self._size = 0
        self._failure: BaseException | None = None
        self._writer = bucket.open_plugin_writer(uri)
        self._writer.append(b"")  # Or S3's makes no object.

    def append(self, data: bytes | memoryview) -> None:
        with self.abandoned_on_failure():
            self._writer.append(data)
        self._size += memoryview(data).nbytes

    def tell(self) -> int:
        self.append(b"")  # Raises if the file is closed.
        return self._size

    def flush(self) -> None:
        self._send(self._writer.flush)

    def sync(self) -> None:
        self._send(self._writer.sync)

    def close(self) -> None:
        try:
            self._send(self._writer.close)
        finally:
            self._failure = None
            self._bucket.after_upload()

    @contextmanager
    def abandoned_on_failure(self) -> Iterator[None]:
        """Closing would put part of the file in the old object's place, or on S3 none of it."""
        if self._failure:
            raise DataLossError(f"{self._uri}: not saved, after this failure: {self._failure}")
        try:
            yield
        except ClosedFileError:
            raise
        except BaseException as error:
            self._failure = error
            self._writer.abandon()
            raise

    def _send(self, operation: Callable[[], None]) -> None:
        bucket = self._bucket
        with self.abandoned_on_failure(), bucket.translated(), bucket.replacing(self._uri):
            operation()


class _Translating(Layer):
    def __init__(
        self, plugin: PluginBackend, translated: Callable[[], AbstractContextManager[None]]
    ) -> None:
        super().__init__(plugin)
        self._translated = translated

    def _call(
        self, operation: str, method: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        with self._translated():
            return method(*arguments)
