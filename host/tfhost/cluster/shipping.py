"""Sends a host's plugin libraries and filesystem settings to Dask workers."""

from __future__ import annotations

import hashlib
import os
import pickle
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, SchedulerPlugin, Worker, WorkerPlugin

from tfhost.abi import installed
from tfhost.errors import FailedPreconditionError
from tfhost.fs.settings import Settings
from tfhost.host import Host, default_host, environment_of
from tfhost.plugins.discovery.record import Library

_PATH_VARIABLE = "TFHOST_PLUGIN_PATH"
# Tells a worker that is a thread of the client's own process, and so needs nothing.
_THIS_IMPORT = os.urandom(8)


def _this_process() -> tuple[bytes, int]:
    return _THIS_IMPORT, os.getpid()


@dataclass(frozen=True)
class _ShippedLibrary:
    path: str
    # None for a plugin made of several libraries, which only works where it is installed.
    content: bytes | None

    @classmethod
    def of(cls, library: Library) -> _ShippedLibrary:
        return cls(library.path, None if library.needs_worker else Path(library.path).read_bytes())

    def install(self, folder: Path) -> str:
        """Returns the directory to search for it."""
        if self.content is None:
            if not os.path.exists(self.path):
                raise FailedPreconditionError(
                    f"{self.path} is a plugin made of several libraries, which is not shipped: "
                    "install it at the same path on every worker"
                )
            return os.path.dirname(self.path)
        folder.mkdir(mode=0o700)
        # Only names like this are searched for; a library loaded by its path may have any.
        copy = folder / f"{os.path.basename(self.path).removesuffix('.so')}.so"
        copy.write_bytes(self.content)
        copy.chmod(0o500)
        return str(folder)


class HostPlugin(WorkerPlugin):
    """Dask runs `setup` on each worker, also on those that join later."""

    # The name is a digest of the content, so a second client with the same host changes nothing.
    idempotent = True

    def __init__(self, host: Host) -> None:
        self._libraries = [
            _ShippedLibrary.of(library)
            for library in environment_of(host).plugins.libraries()
            if not library.reason and os.path.dirname(library.path) != installed.PLUGIN_DIR
        ]
        self._settings = _pickled(environment_of(host).router.settings)
        config = environment_of(host).config
        self._options: dict[str, Any] = {"isolate": config.isolate, "trace": config.trace}
        content = pickle.dumps((self._libraries, self._settings, self._options))
        self.name = f"tfhost-{hashlib.sha256(content).hexdigest()[:16]}"
        self._origin = _this_process()

    def setup(self, worker: Worker) -> None:
        self._folder = tempfile.mkdtemp(prefix="tfhost-", dir=worker.local_directory)
        is_client = self._origin == _this_process()
        # A directory each keeps their order of precedence.
        directories = [
            os.path.dirname(library.path)
            if is_client
            else library.install(Path(self._folder, str(index)))
            for index, library in enumerate(self._libraries)
        ]
        self.host = Host(directories, **self._options)
        self._configure(self.host)
        if not is_client:
            # The user's own tasks reach the plugins through gfile, default_host() or a new Host.
            searched = [*directories, os.environ.get(_PATH_VARIABLE, "")]
            os.environ[_PATH_VARIABLE] = os.pathsep.join(filter(None, searched))
            self._configure(default_host())

    def teardown(self, worker: Worker) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _configure(self, host: Host) -> None:
        for name, shipped in pickle.loads(self._settings)._asdict().items():
            getattr(environment_of(host).router.settings, name).update(shipped)
        host.rescan()


def _pickled(settings: Settings) -> bytes:
    try:
        data: bytes = cloudpickle.dumps(settings)
    except (TypeError, pickle.PicklingError) as error:
        raise FailedPreconditionError(
            f"a registered filesystem or an option cannot be sent to the workers: {error}"
        ) from None
    return data


def ship(client: Client, host: Host) -> str:
    """Returns the name by which `host_on` finds the host's twin on a worker."""
    plugin = HostPlugin(host)
    register(client, plugin)
    return plugin.name


def register(client: Client, plugin: WorkerPlugin | SchedulerPlugin) -> None:
    try:
        client.register_plugin(plugin)
    except ModuleNotFoundError as error:
        raise FailedPreconditionError(
            f"the scheduler and each worker need the package {error.name} installed"
        ) from None


def host_on(worker: Worker, name: str) -> Host:
    plugin: Any = worker.plugins[name]
    if not hasattr(plugin, "host"):
        # Dask only logs a failure on a worker that joins later. This raises it to the caller.
        plugin.setup(worker)
    host: Host = plugin.host
    return host
