"""Calls a filesystem's slots as TensorFlow does, and reports the answers without mending them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfhost.abi import calls
from tfhost.abi.native import CData, ffi, lib
from tfhost.errors import Code, UnimplementedError, from_code
from tfhost.fs.backend import OptionValue
from tfhost.plugins.filesystem import options
from tfhost.plugins.filesystem.backend import PluginBackend


class Answer(NamedTuple):
    code: Code
    value: Any
    message: str

    def raise_if_failed(self) -> Any:
        if self.code is not Code.OK:
            raise from_code(self.code, self.message)
        return self.value


def overwrite(*arrays: CData) -> None:
    """For memory that was lent to one call, so that a plugin which kept it is found out."""
    for array in arrays:
        size = ffi.sizeof(array) - 1  # A string keeps its terminator.
        ffi.buffer(array)[:size] = b"?" * size


class RawFilesystem:
    def __init__(self, backend: PluginBackend) -> None:
        self.tables = backend._tables
        self.translate = backend._translate
        self._library = backend._gate.library
        self._filesystem = backend._filesystem

    def has(self, slot: str) -> bool:
        return bool(getattr(self.tables.filesystem, slot))

    def call(self, slot: str, subject: str, *args: object, status: bool = True) -> Answer:
        """`subject` is for the trace. The filesystem and the status are added to `args`."""
        table = self.tables.filesystem
        return self.call_in(table, slot, subject, self._filesystem, *args, status=status)

    def on_path(self, slot: str, uri: str, *args: object) -> Answer:
        return self.call(slot, uri, self.translate(uri), *args)

    def call_in(
        self, table: CData, slot: str, subject: str, *args: object, status: bool = True
    ) -> Answer:
        function = getattr(table, slot)
        if not function:
            raise UnimplementedError(f"needs {slot}")
        outcome = ffi.gc(lib.TF_NewStatus(), lib.TF_DeleteStatus)
        with calls.watched(calls.Call(self._library, slot, subject)):
            value = function(*args, outcome) if status else function(*args)
            calls.answers.latest = lib.TF_GetCode(outcome), value
        code = from_code(lib.TF_GetCode(outcome), "").code if lib.TF_GetCode(outcome) else Code.OK
        return Answer(code, value, f"{slot}({subject}): {calls.status_message(outcome)}")

    @contextlib.contextmanager
    def open(self, slot: str, uri: str) -> Iterator[RawFile]:
        """A reader or a writer, which is cleaned up afterwards but not closed."""
        reads = slot == "new_random_access_file"
        handle = ffi.new("TF_RandomAccessFile*" if reads else "TF_WritableFile*")
        path = ffi.new("char[]", self.translate(uri))
        self.call(slot, uri, path, handle).raise_if_failed()
        file = RawFile(self, self.tables.reader if reads else self.tables.writer, handle, uri, path)
        try:
            yield file
        finally:
            self.call_in(file.table, "cleanup", uri, handle, status=False)

    def get_option(self, name: str) -> Answer:
        found = ffi.new("TF_Filesystem_Option**")
        answer = self.call("get_filesystem_configuration_option", name, name.encode(), found)
        count = int(answer.code is Code.OK)
        taken = options.take_options(found[0], 1, self.tables.free) if count else {}
        return answer._replace(value=taken)

    @contextlib.contextmanager
    def setting(self, slot: str, name: str, value: OptionValue) -> Iterator[Answer]:
        """Sets an option, and overwrites the text that it lent. That stays so within the block."""
        option = options.COption(name, options.coerce(name, value, None))
        count = () if slot.endswith("_option") else (1,)
        answer = self.call(slot, name, option.pointer, *count)
        overwrite(*(each for each in option._blocks if ffi.typeof(each).cname == "char[]"))
        yield answer


class RawFile(NamedTuple):
    filesystem: RawFilesystem
    table: CData
    handle: CData
    uri: str
    path: CData  # As it was lent to the plugin.

    def call(self, slot: str, *args: object, detail: str = "") -> Answer:
        subject = f"{self.uri}, {detail}" if detail else self.uri
        return self.filesystem.call_in(self.table, slot, subject, self.handle, *args)

    def read(self, offset: int, size: int, buffer: CData) -> Answer:
        return self.call("read", offset, size, buffer, detail=f"offset={offset}, n={size}")
