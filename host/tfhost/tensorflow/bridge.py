"""Loads plugins/tf_bridge into TensorFlow, and shuts it before Python goes."""

from __future__ import annotations

import functools
import gc
import threading
import warnings
from typing import Any

from tfhost import lifecycle
from tfhost.abi import binding, installed
from tfhost.abi.native import CData, ffi, to_c
from tfhost.errors import FailedPreconditionError, InvalidArgumentError, TfhostWarning
from tfhost.fs import uri as uris
from tfhost.fs.router import Router
from tfhost.fs.schemes import WELL_KNOWN
from tfhost.host import Host, environment_of
from tfhost.tensorflow.server import Server

_LIBRARY = f"{installed.PREFIX}/lib/bridge/libtf_bridge.so"


class Bridge:
    """There is one in a process, since TensorFlow keeps a scheme for good."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server = Server()
        self._callback = ffi.callback("TFHostBridgeServer", self._server.serve)
        lifecycle.at_exit(lifecycle.Phase.BRIDGE, self._shut_down)

    def register(self, host: Host, named: list[str] | None) -> list[str]:
        tf = _import_tensorflow()
        router = environment_of(host).router
        with self._lock:
            owned = set(tf.io.gfile.get_registered_schemes()) - self._server.routers.keys()
            if named is None:
                schemes = sorted(_possible_schemes(router) - owned)
            else:
                schemes = [name for name in dict.fromkeys(named) if _is_free(name, owned, router)]
            new = [scheme for scheme in schemes if scheme not in self._server.routers]
            if new:
                offer = self._function("tfhost_bridge_offer", "TFHostBridgeOffer")
                for scheme in new:
                    offer(to_c(scheme), self._callback)
                tf.experimental.register_filesystem_plugin(_LIBRARY)
            self._server.routers.update(dict.fromkeys(schemes, router))
        return schemes

    def _shut_down(self) -> None:
        if not self._server.routers:
            return
        try:
            if any("tfevents" in uri for uri in self._server.paths_being_written()):
                _flush_summaries()
        finally:
            self._function("tfhost_bridge_shut", "TFHostBridgeShut")()
            self._server.close_all()

    def _function(self, name: str, c_type: str) -> CData:
        return ffi.cast(c_type, binding.find_symbol(self._library, name))

    @functools.cached_property
    def _library(self) -> CData:
        # The file itself and not a private copy: its TF_ functions must be TensorFlow's.
        return binding.open_library(_LIBRARY)


def _import_tensorflow() -> Any:
    try:
        import tensorflow
    except ModuleNotFoundError as error:
        if error.name != "tensorflow":
            raise
        raise FailedPreconditionError(
            "tfhost.tensorflow needs TensorFlow: pip install tensorflow, or use tfhost.gfile"
        ) from None
    return tensorflow


def _possible_schemes(router: Router) -> set[str]:
    """Whether one is installed shows on first use, when the error can say what to install."""
    import fsspec

    offered = {*router.providers(), *router.settings.filesystems}
    return {*offered, *WELL_KNOWN, *fsspec.available_protocols()}


def _is_free(scheme: str, owned: set[str], router: Router) -> bool:
    if scheme in owned:
        message = f"skipped {scheme}://, which TensorFlow serves itself"
        warnings.warn(message, TfhostWarning, stacklevel=5)
        return False
    if not isinstance(scheme, str) or uris.parse(f"{scheme}://") != (scheme, "", ""):
        raise InvalidArgumentError(f"{scheme!r} is not a scheme: give a name such as 's3'")
    router.mount(f"{scheme}://")  # Raises if nothing serves it.
    return True


def _flush_summaries() -> None:
    """TensorFlow writes the last of them as it destroys a writer, which is too late for Python."""
    tf = _import_tensorflow()
    for writer in gc.get_objects():
        if issubclass(type(writer), tf.summary.SummaryWriter):
            try:
                writer.flush()
            except (tf.errors.OpError, RuntimeError, ValueError) as error:
                warnings.warn(f"summaries were not saved: {error}", TfhostWarning, stacklevel=1)


BRIDGE = Bridge()
