"""A plugin's open files and memory regions."""

from __future__ import annotations

import contextlib
import os
import threading
import time

from tfhost._reader import NativeReader
from tfhost.abi import calls
from tfhost.abi.native import CData, address_of, ffi, lib
from tfhost.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PluginError,
    UnimplementedError,
)
from tfhost.plugins.filesystem.gate import FilesystemGate


class ClosedFileError(FailedPreconditionError, ValueError):
    """A `ValueError` too, as with Python's own files."""


class PluginReader(NativeReader):
    """`read` and `read_into` are C methods, which come back here only when something is wrong."""

    def __init__(self, gate: FilesystemGate, ops: CData, file: CData, uri: str) -> None:
        super().__init__(address_of(ops.read), address_of(file))
        self._gate, self._ops, self._uri = gate, ops, uri
        self._unclosed = [file]  # Popping is atomic, so only one closer gets it.
        gate.keep(self, file)

    @property
    def is_busy(self) -> bool:
        return self._reads_in_flight > 0

    def forked(self) -> None:
        self._reads_in_flight = 0
        if self._gate.is_stranded:
            self._detach()
            self._unclosed.clear()

    def close(self) -> None:
        try:
            file = self._unclosed.pop()
        except IndexError:
            return
        # At exit, a daemon thread that is reading will never be seen to finish.
        while self._detach() and not self._gate.refusal:
            time.sleep(0.001)
        if self._gate.refusal:
            return
        self._gate.call("cleanup", self._uri, lib.tfhost_reader_cleanup, self._ops.cleanup, file)
        self._gate.unreleased.discard(file)

    def __del__(self) -> None:
        with contextlib.suppress(Error):
            self.close()

    def _misuse(self, offset: int, size: int) -> Exception:
        if self._gate.refusal:
            return FailedPreconditionError(f"{self._uri}: {self._gate.refusal}")
        if not self._unclosed:
            return ClosedFileError(f"{self._uri}: the file is closed")
        return InvalidArgumentError(f"{self._uri}: cannot read {size} bytes at offset {offset}")

    def _irregular(self, status: int, offset: int, size: int, count: int) -> Exception | None:
        pointer = ffi.cast("TF_Status*", status)
        code = lib.TF_GetCode(pointer)
        if code not in (lib.TF_OK, lib.TF_OUT_OF_RANGE):
            return self._gate.error("read", self._uri, pointer)
        return self._miscount(offset, size, count)

    def _miscount(self, offset: int, size: int, count: int) -> Exception | None:
        if 0 <= count <= size:
            return None
        return self._gate.breach(
            "read",
            f"{self._uri}, offset={offset}",
            f"returned a count of {count} for a buffer of {size} bytes",
        )

    def read_apart(self, offset: int, buffer: memoryview) -> int:
        """`read_into`, for a plugin that leaks descriptors. The caller alone may hold this file."""
        arguments = self._ops.read, self._unclosed[0], offset, len(buffer), ffi.from_buffer(buffer)
        detail = f"offset={offset}, n={len(buffer)}"
        count: int = self._gate.call(
            "read", self._uri, lib.tfhost_reader_read_apart, *arguments, detail=detail
        )
        if error := self._miscount(offset, len(buffer), count):
            raise error
        return count


class WatchedReader(PluginReader):
    """The slower reader of a process that is traced, or is a worker."""

    def __init__(self, gate: FilesystemGate, ops: CData, file: CData, uri: str) -> None:
        super().__init__(gate, ops, file, uri)
        self._records_answers = True

    def _record(self, code: int, count: int) -> None:
        calls.answers.latest = code, count

    def read(self, offset: int, size: int, /) -> bytes:
        with self._watched(offset, size):
            return super().read(offset, size)

    def read_into(self, offset: int, buffer: memoryview, /) -> int:
        with self._watched(offset, memoryview(buffer).nbytes):
            return super().read_into(offset, buffer)

    def _watched(self, offset: int, size: int) -> contextlib.AbstractContextManager[None]:
        arguments = f"{self._uri}, offset={offset}, n={size}"
        return calls.watched(calls.Call(self._gate.library, "read", arguments))


class PluginWriter:
    def __init__(self, gate: FilesystemGate, ops: CData, file: CData, uri: str) -> None:
        self._gate, self._ops, self._uri = gate, ops, uri
        self._file: CData | None = file
        self._lock = threading.RLock()  # The ABI promises a writer one thread at a time.
        self._calls = 0
        self._process = os.getpid()
        gate.keep(self, file)

    @property
    def is_busy(self) -> bool:
        return self._calls > 0

    def forked(self) -> None:
        """The file stays the parent's: even cleaning up could send or delete what it wrote."""
        self._lock = threading.RLock()
        self._calls = 0
        self._file = None

    def append(self, data: bytes | memoryview) -> None:
        with ffi.from_buffer(data) as buffer:
            size = len(buffer)
            self._call("append", lib.tfhost_writer_append, buffer, size, detail=f"n={size}")

    def tell(self) -> int:
        return self._call("tell", lib.tfhost_writer_tell)

    def flush(self) -> None:
        self._check_open()
        if self._ops.flush:
            self._call("flush", lib.tfhost_writer_finish)

    def sync(self) -> None:
        if self._ops.sync:
            self._call("sync", lib.tfhost_writer_finish)
        else:
            self.flush()

    def close(self) -> None:
        with self._lock:
            if self._file is None:
                return
            try:
                if self._ops.close:
                    self._call("close", lib.tfhost_writer_finish)
                else:
                    self.flush()
            except PluginError:
                # Its destructor may close again, and an exception there ends the process.
                self.abandon()
                raise
            finally:
                self._clean_up()

    def abandon(self) -> None:
        """Never calls the plugin on this file again, since even its cleanup may complete it."""
        with self._lock:
            self._file = None

    def _clean_up(self) -> None:
        file, self._file = self._file, None
        if file is not None and not self._gate.refusal:
            cleanup = self._ops.cleanup
            self._gate.call("cleanup", self._uri, lib.tfhost_writer_cleanup, cleanup, file)
            self._gate.unreleased.discard(file)

    def __del__(self) -> None:
        if not self._gate.refusal:
            self.close()

    def _check_open(self) -> None:
        if self._file is None and self._process != os.getpid():
            raise FailedPreconditionError(f"{self._uri}: was opened before a fork; open it again")
        if self._file is None:
            raise ClosedFileError(f"{self._uri}: the file is closed")

    def _call(self, name: str, trampoline: CData, *args: object, detail: str = "") -> int:
        with self._lock:
            self._check_open()
            slot = getattr(self._ops, name)
            if not slot:
                raise UnimplementedError(f"{self._uri}: {self._gate.library} has no {name}")
            self._calls += 1
            try:
                result: int = self._gate.call(
                    name, self._uri, trampoline, slot, self._file, *args, detail=detail
                )
            finally:
                self._calls -= 1
            return result


def view_region(gate: FilesystemGate, ops: CData, region: CData, uri: str) -> memoryview:
    """The region's bytes. It is cleaned up when the last view of them goes."""

    def clean_up(_: object = None) -> None:
        if not gate.refusal:
            gate.call("cleanup", uri, lib.tfhost_region_cleanup, ops.cleanup, region)
            gate.unreleased.discard(region)

    gate.unreleased.add(region)
    try:
        data = gate.call("data", uri, lib.tfhost_region_data, ops.data, region)
        length = gate.call("length", uri, lib.tfhost_region_length, ops.length, region)
        if length >= 1 << 63 or (length and not data):
            raise gate.breach("data", uri, f"gave {length} bytes at {address_of(data):#x}")
    except Error:
        clean_up()
        raise
    return memoryview(ffi.buffer(ffi.gc(ffi.cast("char*", data), clean_up), length)).toreadonly()
