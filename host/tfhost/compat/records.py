"""TFRecord files, under TensorFlow's names."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tfhost import lifecycle, tfrecord
from tfhost.compat.importing import not_offered

if TYPE_CHECKING:
    from tfhost.eager import Tensor


class TFRecordCompressionType:
    NONE, ZLIB, GZIP = range(3)


class TFRecordOptions:
    """The other options tune zlib, and do not change what a reader gets."""

    def __init__(self, compression_type: str | int | None = None, **_: object) -> None:
        self.compression_type = compression_type


def _compression(options: TFRecordOptions | str | None) -> str | None:
    kind = options.compression_type if isinstance(options, TFRecordOptions) else options
    return ("", "ZLIB", "GZIP")[kind] if isinstance(kind, int) else kind


class TFRecordWriter:
    """The file appears when the writer is closed or dropped, or the program ends."""

    _process: int | None = None

    def __init__(self, path: str, options: TFRecordOptions | str | None = None) -> None:
        self._writer = tfrecord.Writer(path, _compression(options))
        self._process = os.getpid()
        lifecycle.at_exit(lifecycle.Phase.FILES, self.__del__)

    def __del__(self) -> None:
        # A forked child leaves the file to its parent.
        if self._process == os.getpid():
            self.close()

    def write(self, record: bytes | str) -> None:
        self._writer.write(as_bytes(record))

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def tf_record_iterator(path: str, options: TFRecordOptions | str | None = None) -> Iterator[bytes]:
    return tfrecord.read(path, _compression(options) or "auto")


class _Records:
    def __init__(self, read: Callable[[], Iterator[bytes]]) -> None:
        self.as_numpy_iterator = read

    def __iter__(self) -> Iterator[Tensor]:
        from tfhost.eager import constant

        return map(constant, self.as_numpy_iterator())

    def take(self, count: int) -> _Records:
        end = None if count < 0 else count
        return _Records(lambda: itertools.islice(self.as_numpy_iterator(), end))

    def skip(self, count: int) -> _Records:
        window = (0, 0) if count < 0 else (count, None)
        return _Records(lambda: itertools.islice(self.as_numpy_iterator(), *window))

    def prefetch(self, buffer_size: int) -> Self:
        return self

    def __getattr__(self, name: str) -> NoReturn:
        raise not_offered(f"tensorflow.data.Dataset.{name}")


class TFRecordDataset(_Records):
    """The records of the files, in order."""

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ) -> None:
        paths = filenames.numpy() if hasattr(filenames, "numpy") else filenames
        super().__init__(lambda: tfrecord.read(paths, compression_type or "auto"))


def as_bytes(bytes_or_text: bytes | str, encoding: str = "utf-8") -> bytes:
    if isinstance(bytes_or_text, str):
        return bytes_or_text.encode(encoding)
    return bytes_or_text if isinstance(bytes_or_text, bytes) else bytes(memoryview(bytes_or_text))


def as_text(bytes_or_text: bytes | str, encoding: str = "utf-8") -> str:
    return bytes_or_text if isinstance(bytes_or_text, str) else str(bytes_or_text, encoding)
