"""What a model, which is untrusted data, may do to files."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tfhost.errors import FailedPreconditionError, PermissionDeniedError
from tfhost.graph import Node, traits
from tfhost.graph.checkpoint import Checkpoint

if TYPE_CHECKING:
    from tfhost.fs.router import Router

_HOW_TO_ALLOW = "if you trust the model, pass --allow-io (allow_io=True in Python)"


class FileAccess:
    def __init__(
        self, files: Router | None = None, own_files: Iterable[str] = (), allow_io: bool = False
    ) -> None:
        self._files = files
        self._own_files = tuple(own_files)
        self._allow_io = allow_io
        self._checkpoints: dict[str, Checkpoint] = {}

    def allow_reading(self, own_files: Iterable[str]) -> None:
        """More of the model's own files. A checkpoint among them is opened afresh."""
        for uri in own_files:
            self._checkpoints.pop(uri, None)
            self._own_files = (*self._own_files, uri)

    def check_ops(self, nodes: Iterable[Node]) -> None:
        for node in () if self._allow_io else nodes:
            if (
                node.op in traits.CALLS_PYTHON
                or node.op in traits.USES_FILES
                or node.attrs.get("debug_urls")
            ):
                act = "calls Python" if node.op in traits.CALLS_PYTHON else "reads or writes files"
                raise PermissionDeniedError(f"{node} {act}, which is refused; {_HOW_TO_ALLOW}")

    def read_file(self, uri: str) -> bytes:
        return self._router_for(uri, "read").read_bytes(uri)

    def write_file(self, uri: str, data: bytes, *, append: bool = False) -> None:
        files = self._router_for(uri, "write")
        with files.open(uri, "ab") if append else files.replacing_file(uri) as stream:
            stream.write(data)

    def open_checkpoint(self, prefix: str) -> Checkpoint:
        files = self._router_for(prefix, "read")
        if prefix not in self._own_files:
            return Checkpoint(files, prefix)
        # A TF1 model opens its checkpoint once for each variable.
        if prefix not in self._checkpoints:
            self._checkpoints[prefix] = Checkpoint(files, prefix)
        return self._checkpoints[prefix]

    def _router_for(self, uri: str, verb: str) -> Router:
        if not (self._allow_io or (verb == "read" and self._is_own(uri))):
            raise PermissionDeniedError(f"the model may not {verb} {uri!r}; {_HOW_TO_ALLOW}")
        if self._files is None:
            raise FailedPreconditionError("this session has no filesystem")
        return self._files

    def _is_own(self, uri: str) -> bool:
        for root in self._own_files:
            if uri == root:
                return True
            if uri.startswith(f"{root}/"):
                # Servers decode escapes, and fsspec chains URIs with "::".
                return not re.search(r"(^|[/\\])\.\.([/\\]|$)|%2[ef]|::|\0", uri[len(root) :], re.I)
        return False
