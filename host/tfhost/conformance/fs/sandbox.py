"""What a filesystem rule works with: a fresh directory, and any files that were there before."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from tfhost.conformance.fs.survey import Directory, File, Survey
from tfhost.conformance.outcome import Mismatch, expect
from tfhost.errors import Error, OpError, UnimplementedError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend
from tfhost.fs.layers.fallbacks import WithFallbacks

if TYPE_CHECKING:
    from tfhost.plugins.filesystem.raw import RawFilesystem


def new_name() -> str:
    """Of fixed length, so that a store which deletes by prefix cannot reach anything else."""
    return f"tfhost-check-{os.urandom(8).hex()}"


class Sandbox:
    """A directory of its own under `root`. Names given to its methods are relative to that.

    `fs` is the backend as TensorFlow would drive it, with the fall-backs, and `bare` is as it came.
    Files are set up through `setup`, if at all: a backend, and its own URI for `root`.
    `existing` is what a read-only store has. `process` gives the id of the backend's process.
    """

    raw: RawFilesystem  # Only a plugin has this.

    def __init__(
        self,
        backend: Backend,
        root: str,
        setup: tuple[Backend, str] | None,
        *,
        existing: Survey | None = None,
        process: Callable[[], int] = os.getpid,
        name: str = "",
    ) -> None:
        name = name or new_name()
        self.bare = backend
        self.fs = WithFallbacks(backend)
        self.existing = existing or Survey([], [], [])
        self.can_make_files = setup is not None
        self._top = uris.join(root, name)
        self._setup = WithFallbacks(setup[0] if setup else backend)
        self._setup_top = uris.join(setup[1] if setup else root, name)
        self._process = process
        self._names: set[str] = set()

    def uri(self, name: str = "") -> str:
        self._names.add(name)
        return uris.join(self._top, name)

    def directory(self, name: str = "") -> str:
        self._require_setup()
        if "recursively_create_dir" in self._setup.capabilities:
            self._setup.recursively_create_dir(uris.join(self._setup_top, name))
        return self.uri(name)

    def file(self, name: str, data: bytes | None = None) -> str:
        """Makes a file, whose content is by default its own name."""
        self._require_setup()
        if parent := uris.dirname(name):
            self.directory(parent)
        with closing(self._setup.open_writer(uris.join(self._setup_top, name))) as writer:
            writer.append(os.fsencode(name) if data is None else data)
        return self.uri(name)

    def files_to_read(self, data: bytes, name: str = "f") -> list[File]:
        """A new file with these bytes, where one can be made, and the existing files."""
        if self.existing.files and not self.can_make_files:
            return self.existing.files
        return [File(self.file(name, data), len(data), data), *self.existing.files]

    def directories_to_read(self, *names: str) -> list[Directory]:
        """The same for the directory `d`, which is to hold files of these names."""
        if self.existing.directories and not self.can_make_files:
            return self.existing.directories[:8]
        for name in names:
            self.file(f"d/{name}")
        children = sorted({name.partition("/")[0] for name in names})
        return [Directory(self.uri("d"), children), *self.existing.directories[:8]]

    def missing(self) -> list[str]:
        """URIs at which there is nothing, although a file's name starts with each."""
        found = [self.file("missing-not").removesuffix("-not")] if self.can_make_files else []
        listed = {uris.join(d.uri, name) for d in self.existing.directories for name in d.children}
        for file in self.existing.files if listed else ():
            if len(uris.basename(file.uri)) > 2 and file.uri[:-1] not in listed:
                found.append(file.uri[:-1])
        return found or [self.uri("missing")]

    def local_path(self, name: str) -> str | None:
        """Where the file is, if the store keeps it as a plain local file under the same path."""
        _, authority, path = uris.parse(self.uri(name))
        return path if not authority and os.path.isfile(path) else None

    def _require_setup(self) -> None:
        if not self.can_make_files:
            hint = "" if self.existing.files else ", or a --root that has files"
            raise UnimplementedError(f"needs open_writer{hint}")

    def read(self, name: str, offset: int, size: int) -> bytes:
        return self.read_uri(self.uri(name), offset, size)

    def read_uri(self, uri: str, offset: int, size: int) -> bytes:
        with closing(self.fs.open_reader(uri)) as reader:
            return reader.read(offset, size)

    def expect_content(self, name: str, data: bytes) -> None:
        if "stat" in self.fs.capabilities:
            expect(f"size of {name}", self.fs.stat(self.uri(name)).size, len(data))
        if data:
            expect(f"content of {name}", self.read(name, 0, len(data)), data)

    def expect_untouched(self, *names: str) -> None:
        """Checks files with their default content by reading them, as `stat` may be at fault."""
        for name in names:
            data = os.fsencode(name)
            try:
                expect(f"{name} untouched", self.read(name, 0, len(data)), data)
            except OpError as error:
                raise Mismatch(
                    f"{name} untouched", f"{name} is gone ({error.code.name})"
                ) from error

    def expect_absent(self, *names: str) -> None:
        for name in names:
            expect(f"{name} exists", self.fs.path_exists(self.uri(name)), False)

    def open_descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self._process()}/fd"))

    def remove(self) -> None:
        """Best effort, since the store is under suspicion."""
        if not self.can_make_files:
            return
        with suppress(Error):
            self._setup.delete_recursively(self._setup_top)
            if not self._setup.path_exists(self._setup_top):
                return
        for name in sorted(self._names, reverse=True):
            for delete in (self._setup.delete_file, self._setup.delete_dir):
                with suppress(Error):
                    delete(uris.join(self._setup_top, name))
