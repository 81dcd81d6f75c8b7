"""One scheme of a plugin as a `Backend`: its slots, and nothing that it lacks."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from tfhost.abi import calls
from tfhost.abi.calls import Gate
from tfhost.abi.native import CData, ffi, lib, take_bytes, to_c
from tfhost.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from tfhost.fs.backend import FileStat, OptionValue
from tfhost.plugins.filesystem import handles, options
from tfhost.plugins.filesystem.gate import FilesystemGate
from tfhost.plugins.filesystem.tables import Tables

_SCHEME_AND_HOST = re.compile(r"[A-Za-z][\w+.-]*://[^/]*", re.ASCII)

_METHOD_OF_SLOT = {
    "new_random_access_file": "open_reader",
    "new_writable_file": "open_writer",
    "new_appendable_file": "open_appender",
    "new_read_only_memory_region_from_file": "map_file",
    "get_filesystem_configuration": "get_options",
    "set_filesystem_configuration": "set_option",
    "set_filesystem_configuration_option": "set_option",
} | {
    name: name
    for name in (
        "create_dir",
        "recursively_create_dir",
        "delete_file",
        "delete_dir",
        "delete_recursively",
        "rename_file",
        "copy_file",
        "path_exists",
        "stat",
        "is_directory",
        "get_file_size",
        "get_children",
        "get_matching_paths",
        "flush_caches",
    )
}


def default_translation(uri: str) -> str:
    """What TensorFlow passes to a plugin without `translate_name`: the cleaned path alone."""
    if prefix := _SCHEME_AND_HOST.match(uri):
        uri = uri[prefix.end() :] or "/"
    path = posixpath.normpath(uri) if uri else ""
    return path[1:] if path.startswith("//") else path


class PluginBackend:
    def __init__(self, gate: FilesystemGate, tables: Tables) -> None:
        self._gate = gate
        self._tables = tables
        self._ops = tables.filesystem
        self._filesystem = ffi.new("TF_Filesystem*")
        self.capabilities = frozenset(
            method for slot, method in _METHOD_OF_SLOT.items() if getattr(self._ops, slot)
        )
        self._call("init", f"{tables.scheme}://", lib.tfhost_fs_init)
        gate.cleanups.append(self._clean_up)

    def _clean_up(self, gate: Gate) -> None:
        """The last call, through a gate of its own since the library's is shut by then."""
        arguments = self._ops.cleanup, self._filesystem
        gate.call("cleanup", f"{self._tables.scheme}://", lib.tfhost_fs_cleanup, *arguments)

    def open_reader(self, uri: str) -> handles.PluginReader:
        if not self._tables.reader.read:
            raise self._lacks("read", uri)
        file = ffi.new("TF_RandomAccessFile*")
        self._on_path("new_random_access_file", uri, lib.tfhost_fs_new_reader, file)
        reader = handles.WatchedReader if calls.watchers else handles.PluginReader
        return reader(self._gate, self._tables.reader, file, uri)

    def open_writer(self, uri: str) -> handles.PluginWriter:
        return self._open_writer("new_writable_file", uri)

    def open_appender(self, uri: str) -> handles.PluginWriter:
        return self._open_writer("new_appendable_file", uri)

    def map_file(self, uri: str) -> memoryview:
        region = ffi.new("TF_ReadOnlyMemoryRegion*")
        self._on_path(
            "new_read_only_memory_region_from_file", uri, lib.tfhost_fs_new_region, region
        )
        return handles.view_region(self._gate, self._tables.region, region, uri)

    def create_dir(self, uri: str) -> None:
        self._on_path("create_dir", uri, lib.tfhost_fs_on_path)

    def recursively_create_dir(self, uri: str) -> None:
        self._on_path("recursively_create_dir", uri, lib.tfhost_fs_on_path)

    def delete_file(self, uri: str) -> None:
        self._on_path("delete_file", uri, lib.tfhost_fs_on_path)

    def delete_dir(self, uri: str) -> None:
        self._on_path("delete_dir", uri, lib.tfhost_fs_on_path)

    def delete_recursively(self, uri: str) -> None:
        files, directories = ffi.new("uint64_t*"), ffi.new("uint64_t*")
        self._on_path("delete_recursively", uri, lib.tfhost_fs_delete_tree, files, directories)
        if files[0] or directories[0]:
            left = f"reported OK but left {files[0]} files and {directories[0]} directories"
            raise self._gate.breach("delete_recursively", uri, left)

    def rename_file(self, source: str, target: str) -> None:
        self._on_paths("rename_file", source, target)

    def copy_file(self, source: str, target: str) -> None:
        self._on_paths("copy_file", source, target)

    def path_exists(self, uri: str) -> bool:
        try:
            self._on_path("path_exists", uri, lib.tfhost_fs_on_path)
        except NotFoundError:
            return False
        return True

    def stat(self, uri: str) -> FileStat:
        found = ffi.new("TF_FileStatistics*")
        self._on_path("stat", uri, lib.tfhost_fs_stat, found)
        return FileStat(found.length, found.mtime_nsec, found.is_directory)

    def is_directory(self, uri: str) -> bool:
        return bool(self._on_path("is_directory", uri, lib.tfhost_fs_is_directory))

    def get_file_size(self, uri: str) -> int:
        return int(self._on_path("get_file_size", uri, lib.tfhost_fs_file_size))

    def get_children(self, uri: str) -> list[str]:
        return self._list("get_children", uri)

    def get_matching_paths(self, pattern: str) -> list[str]:
        matches = self._list("get_matching_paths", pattern)
        # A plugin that was given a bare path answers with bare paths.
        prefix = _SCHEME_AND_HOST.match(pattern)
        return [prefix[0] + path if prefix and path.startswith("/") else path for path in matches]

    def flush_caches(self) -> None:
        self._call("flush_caches", "", lib.tfhost_fs_flush_caches)

    def get_options(self) -> dict[str, OptionValue]:
        found, count = ffi.new("TF_Filesystem_Option**"), ffi.new("int*")
        self._call("get_filesystem_configuration", "", lib.tfhost_fs_get_options, found, count)
        return options.take_options(found[0], count[0], self._tables.free)

    def set_option(self, name: str, value: OptionValue) -> None:
        current = self.get_options().get(name) if "get_options" in self.capabilities else None
        option = options.COption(name, options.coerce(name, value, current))
        subject = f"{self._tables.scheme}.{name}"
        if self._ops.set_filesystem_configuration_option:
            slot = "set_filesystem_configuration_option"
            self._call(slot, subject, lib.tfhost_fs_set_option, option.pointer)
        else:
            slot = "set_filesystem_configuration"
            self._call(slot, subject, lib.tfhost_fs_set_options, option.pointer, 1)

    def _open_writer(self, slot: str, uri: str) -> handles.PluginWriter:
        file = ffi.new("TF_WritableFile*")
        self._on_path(slot, uri, lib.tfhost_fs_new_writer, file)
        return handles.PluginWriter(self._gate, self._tables.writer, file, uri)

    def _list(self, slot: str, uri: str) -> list[str]:
        entries = ffi.new("char***")
        count = self._on_path(slot, uri, lib.tfhost_fs_list, entries)
        if count < 0:
            raise self._gate.breach(slot, uri, f"reported OK but returned a count of {count}")
        names = lib.tfhost_take_names(entries[0], count, self._tables.free)
        if not names:
            raise self._gate.breach(slot, uri, f"returned a count of {count} but null entries")
        return take_bytes(names).decode(errors="surrogateescape").split("\0")[:-1]

    def _translate(self, uri: str) -> bytes:
        if "\0" in uri:
            raise InvalidArgumentError(f"{uri!r}: a path cannot hold a null character")
        try:
            if not self._ops.translate_name:
                return to_c(default_translation(uri))
            encoded = to_c(uri)
        except UnicodeEncodeError as error:
            raise InvalidArgumentError(f"{uri!r}: {error.reason} in a path") from None
        name = self._call("translate_name", uri, lib.tfhost_fs_translate, encoded)
        if not name:
            raise self._gate.breach("translate_name", uri, "returned null")
        path: bytes = ffi.string(name)
        self._tables.free(name)
        return path

    def _on_path(self, slot: str, uri: str, trampoline: CData, *args: object) -> Any:
        return self._call(slot, uri, trampoline, self._translate(uri), *args)

    def _on_paths(self, slot: str, source: str, target: str) -> None:
        paths = self._translate(source), self._translate(target)
        self._call(slot, f"{source} -> {target}", lib.tfhost_fs_on_paths, *paths)

    def _call(self, slot: str, subject: str, trampoline: CData, *args: object) -> Any:
        function = getattr(self._ops, slot)
        if not function:
            raise self._lacks(slot, subject)
        return self._gate.call(slot, subject, trampoline, function, self._filesystem, *args)

    def _lacks(self, slot: str, subject: str) -> UnimplementedError:
        place = subject or f"{self._tables.scheme}://"
        return UnimplementedError(f"{place}: {self._gate.library} does not implement {slot}")
