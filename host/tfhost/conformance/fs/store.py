"""A plugin's filesystem under test, in the plugin's own process."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import cast

from tfhost.abi import installed
from tfhost.conformance.filesystem import check_in
from tfhost.conformance.fs import behaviour, contract, pitfalls
from tfhost.conformance.fs.sandbox import Sandbox
from tfhost.conformance.fs.survey import Survey, survey
from tfhost.conformance.outcome import Mismatch, Outcome
from tfhost.errors import Error, OpError, PermissionDeniedError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend, Reader
from tfhost.fs.layers.base import Layer
from tfhost.fs.layers.fallbacks import WithFallbacks
from tfhost.fs.schemes import set_plugin_options
from tfhost.plugins import Library, PluginSet
from tfhost.plugins.filesystem.backend import PluginBackend
from tfhost.plugins.filesystem.raw import RawFilesystem
from tfhost.plugins.placement import InProcess

RULES = behaviour.RULES | contract.RULES | pitfalls.RULES

_POSIX_FS = f"{installed.PLUGIN_DIR}/libposix_fs.so"
_WRITES = {"open_writer", "open_appender", "copy_file", "rename_file", "delete_file"}
_WRITES |= {"create_dir", "recursively_create_dir", "delete_dir", "delete_recursively"}


class Store:
    """`is_given` says whether the user chose `root`, which may then have files to read."""

    def __init__(
        self,
        library: Library,
        scheme: str,
        options: Mapping[str, object],
        root: str,
        is_given: bool,
    ) -> None:
        self._backend = cast(PluginBackend, InProcess().filesystem(library, scheme))
        self._raw = RawFilesystem(self._backend)
        self._scheme, self._options = scheme, options
        self._root, self._is_given = root, is_given
        self._left_open: list[object] = []
        self._configure()

    def _configure(self) -> None:
        set_plugin_options(self._backend, self._scheme, self._options)

    def check(self, rule: str, directory: str) -> Outcome:
        try:
            return check_in(self._sandbox(directory), rule, RULES[rule])
        finally:
            if rule == "options":  # It sets what it has read, and a secret may read as "***".
                self._configure()

    def leave_files_open(self, directory: str) -> None:
        box = self._sandbox(directory)
        with contextlib.suppress(UnimplementedError):
            if box.can_make_files:
                box.directory()
            self._left_open.append(box.fs.open_reader(box.files_to_read(b"read")[0].uri))
            if "open_writer" in box.fs.capabilities:
                self._left_open.append(writer := box.fs.open_writer(box.uri("written")))
                writer.append(b"never closed")

    def remove(self, directory: str) -> None:
        """What a rule left when its process ended."""
        self._sandbox(directory).remove()

    def _sandbox(self, directory: str) -> Sandbox:
        existing = self._existing
        backend = _Bounded(self._backend, read_only=existing is not None)
        root = self._root
        if existing and any(file.uri == root for file in existing.files):
            root = uris.dirname(root)
        setup = (backend, root) if existing is None else self._local_setup
        box = Sandbox(backend, root, setup, existing=existing, name=directory)
        box.raw = self._raw
        return box

    @cached_property
    def _existing(self) -> Survey | None:
        """None for a store that can be written to."""
        nothing = Survey([], [], [])
        fs = WithFallbacks(self._backend)
        can_write = "open_writer" in fs.capabilities
        if not self._is_given or (can_write and not self._refuses_writes()):
            return None if can_write else nothing
        found = survey(fs, self._root)
        # With nothing to read either, the refusal is a fault that the rules should show.
        return None if can_write and not found.files else found

    def _refuses_writes(self) -> bool:
        with contextlib.suppress(Error):
            if (
                _first_bytes(self._backend, self._root)
                and not self._backend.stat(self._root).is_directory
            ):
                return True  # Nothing can be made under a file.
        box = Sandbox(self._backend, self._root, (self._backend, self._root))
        try:
            box.directory()
            box.file("probe")
        except Error as error:
            is_read_only = "read-only" in str(error).lower()  # EROFS has no code of its own.
            return is_read_only or isinstance(error, PermissionDeniedError | UnimplementedError)
        finally:
            box.remove()
        return False

    @cached_property
    def _local_setup(self) -> tuple[Backend, str] | None:
        """A way to make files for a plugin that cannot, if it turns out to read local ones."""
        _, authority, folder = uris.parse(self._root)
        if authority or folder in ("", "/"):
            return None
        with contextlib.suppress(OSError, Error), tempfile.TemporaryDirectory(dir=folder) as fresh:
            uri = uris.join(self._root, f"{os.path.basename(fresh)}/probe")
            before = _first_bytes(self._backend, uri)
            Path(fresh, "probe").write_bytes(b"probe")
            if _first_bytes(self._backend, uri) != before:
                return InProcess().filesystem(PluginSet().vetted(_POSIX_FS), ""), folder
        return None


def _first_bytes(backend: Backend, uri: str) -> bytes | None:
    with contextlib.suppress(OpError), contextlib.closing(backend.open_reader(uri)) as reader:
        return reader.read(0, 5)
    return None


class _Bounded(Layer):
    """Ends the fall-backs' loops, which a wrong answer can keep going for ever."""

    def __init__(self, inner: Backend, read_only: bool) -> None:
        super().__init__(inner)
        self._read_only = read_only
        self._listings = 0

    @property
    def capabilities(self) -> frozenset[str]:
        return self.inner.capabilities - _WRITES if self._read_only else self.inner.capabilities

    def get_children(self, uri: str) -> list[str]:
        self._listings += 1
        if self._listings > 2000:
            raise Mismatch("a walk of the tree to end", f"it has reached {uri[:200]}")
        return self.inner.get_children(uri)

    def open_reader(self, uri: str) -> Reader:
        return _BoundedReader(self.inner.open_reader(uri), uri)


class _BoundedReader:
    def __init__(self, inner: Reader, uri: str) -> None:
        self._inner, self._uri = inner, uri
        self._reads = self._bytes = 0
        self.read_into, self.close = inner.read_into, inner.close

    def read(self, offset: int, size: int) -> bytes:
        data = self._inner.read(offset, size)
        self._reads, self._bytes = self._reads + 1, self._bytes + len(data)
        if self._reads > 1000 or self._bytes > 64 << 20:
            raise Mismatch(f"{uris.basename(self._uri)} to end", f"more bytes at {offset}")
        return data
