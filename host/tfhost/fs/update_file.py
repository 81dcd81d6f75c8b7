"""A file that is both read and written, on stores that can only write from start to end."""

from __future__ import annotations

import io
import shutil
import tempfile
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from tfhost.errors import Error, InvalidArgumentError, NotFoundError
from tfhost.fs.failures import as_os_error
from tfhost.fs.files import ReadFile, WriteFile

if TYPE_CHECKING:
    from tfhost.fs.router import Router


class UpdateFile:
    """`access` is "r", "w" or "a", as in the modes "r+", "w+" and "a+".

    As in TensorFlow, reads and writes each start at the beginning and go their own way. After a
    `seek` they share one position, as in Python. A write before the end then works on a local
    copy, which replaces the file at each flush.
    """

    def __init__(self, router: Router, uri: str, access: str) -> None:
        self._router = router
        self._uri = uri
        self._access = access
        self._reader: ReadFile | None = None
        self._writer: WriteFile | None = None
        self._copy: IO[bytes] | None = None
        self._position = 0
        self._shares_position = False
        self._is_flushed = True

    def read(self, size: int | None = -1) -> bytes:
        return self._advance(self._source().read(-1 if size is None else size))

    def readline(self) -> bytes:
        return self._advance(self._source().readline())

    def _advance(self, data: bytes) -> bytes:
        self._position += len(data)
        return data

    def _source(self) -> IO[bytes]:
        if not (self._copy or self._reader):
            self.flush()
            try:
                self._reader = self._router.open(self._uri)
            except NotFoundError:
                if self._access == "r":
                    raise
        source = self._copy or self._reader or io.BytesIO()
        source.seek(self._position)
        return source

    def current_size(self) -> int:
        return self._writer.tell() if self._writer else self._source().seek(0, io.SEEK_END)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int) -> None:
        if offset < 0:
            raise as_os_error(InvalidArgumentError(f"{self._uri}: seek before the start"))
        self._position, self._shares_position = offset, True

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._close_reader()
        if self._shares_position and self._access != "a" and not self._copy:
            is_at_end = (self._writer or self._access == "w") and (
                self._open_writer().tell() == self._position
            )
            if not is_at_end:
                self._make_copy()
        target = self._source() if self._copy else self._open_writer()
        target.write(data)
        self._is_flushed = False
        if self._shares_position:
            self._position = target.tell()

    def _open_writer(self) -> WriteFile:
        if not self._writer:
            self._writer = self._router.open(self._uri, "ab" if self._access == "a" else "wb")
        return self._writer

    def _make_copy(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with self._router.chunks(self._uri) as chunks:
            copy.writelines(chunks)
        self._copy = copy

    def flush(self) -> None:
        if self._is_flushed:
            return
        if self._copy:
            self._copy.seek(0)
            with self._router.replacing_file(self._uri) as file:
                shutil.copyfileobj(self._copy, file)
        else:
            self._open_writer().flush()
        self._is_flushed = True

    def close(self) -> None:
        self._close_reader()
        if self._copy:
            with self._copy:
                self.flush()
        elif self._writer or self._access != "r":
            self._open_writer().close()

    def _close_reader(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            reader.close()

    def __del__(self) -> None:
        if self._copy and not self._copy.closed:
            with suppress(Error):
                self.close()
