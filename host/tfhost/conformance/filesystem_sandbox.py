"""What a filesystem rule works with: a fresh directory, and ways to state what it expects."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing, suppress

from tfhost.errors import Code, Error, OpError
from tfhost.fs import uri as uris
from tfhost.fs.backend import Backend
from tfhost.fs.layers.fallbacks import WithFallbacks


class Mismatch(Error):
    def __init__(self, expected: str, actual: str) -> None:
        super().__init__(f"expected {expected}, got {actual}")
        self.expected = expected
        self.actual = actual


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise Mismatch(f"{what}: {_brief(expected)}", _brief(actual))


def expect_status(what: str, operation: Callable[[], object], *codes: Code) -> None:
    try:
        operation()
    except OpError as error:
        if error.code is Code.UNIMPLEMENTED:
            raise
        code, actual = error.code, f"{error.code.name}: {error}"
    else:
        code, actual = Code.OK, "OK"
    if code not in codes:
        raise Mismatch(f"{what}: {' or '.join(code.name for code in codes)}", actual)


def _brief(value: object) -> str:
    text = repr(value)
    if isinstance(value, bytes) and len(value) > 32:
        return f"{len(value)} bytes, {value[:12]!r} to {value[-12:]!r}"
    return text if len(text) <= 200 else text[:197] + "..."


class Sandbox:
    """A directory of its own under `root`. Names given to its methods are relative to that.

    `fs` is the backend as TensorFlow would drive it, with the fall-backs, and `bare` is as it came.
    Files are set up through `setup`: a backend, and its own URI for `root`.
    """

    def __init__(
        self, backend: Backend, root: str, setup: tuple[Backend, str], process: Callable[[], int]
    ) -> None:
        # Of fixed length, so that a store which deletes by prefix cannot reach anything else.
        name = f"tfhost-check-{os.urandom(8).hex()}"
        self.bare = backend
        self.fs = WithFallbacks(backend)
        self._top = uris.join(root, name)
        self._setup = WithFallbacks(setup[0])
        self._setup_top = uris.join(setup[1], name)
        self._process = process
        self._names: set[str] = set()

    def uri(self, name: str = "") -> str:
        self._names.add(name)
        return uris.join(self._top, name)

    def directory(self, name: str = "") -> str:
        if "recursively_create_dir" in self._setup.capabilities:
            self._setup.recursively_create_dir(uris.join(self._setup_top, name))
        return self.uri(name)

    def file(self, name: str, data: bytes | None = None) -> str:
        """Makes a file, whose content is by default its own name."""
        if parent := uris.dirname(name):
            self.directory(parent)
        with closing(self._setup.open_writer(uris.join(self._setup_top, name))) as writer:
            writer.append(os.fsencode(name) if data is None else data)
        return self.uri(name)

    def read(self, name: str, offset: int, size: int) -> bytes:
        with closing(self.fs.open_reader(self.uri(name))) as reader:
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
        with suppress(Error):
            self._setup.delete_recursively(self._setup_top)
            if not self._setup.path_exists(self._setup_top):
                return
        for name in sorted(self._names, reverse=True):
            for delete in (self._setup.delete_file, self._setup.delete_dir):
                with suppress(Error):
                    delete(uris.join(self._setup_top, name))
