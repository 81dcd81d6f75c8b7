"""Sends a host's plugin libraries and filesystem settings to Dask workers."""

from __future__ import annotations

import functools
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
        self._directories = None if is_client else directories
        _configure(self.host, environment_of(self.host).router.settings, self._settings)
        _follow_latest(worker)

    def teardown(self, worker: Worker) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def become_default(self) -> None:
        """The user's own tasks reach the plugins through gfile, default_host() or a new Host."""
        if self._directories is not None:
            own_path, own_settings = _before_any_host()
            searched = filter(None, [*self._directories, own_path])
            os.environ[_PATH_VARIABLE] = os.pathsep.join(searched)
            _configure(default_host(), own_settings, self._settings)


class LatestHost(WorkerPlugin):
    """Names the host that the workers' `default_host()` follows. Each replaces the one before."""

    name = "tfhost-latest-host"

    def __init__(self, host_name: str) -> None:
        self.host_name = host_name

    def setup(self, worker: Worker) -> None:
        _follow_latest(worker)


def _follow_latest(worker: Worker) -> None:
    """A worker that joins later may set up the two plugins in either order."""
    latest: Any = worker.plugins.get(LatestHost.name)
    plugin: Any = latest and worker.plugins.get(latest.host_name)
    if hasattr(plugin, "host"):
        plugin.become_default()


@functools.cache
def _before_any_host() -> tuple[str, Settings]:
    settings = environment_of(default_host()).router.settings
    return os.environ.get(_PATH_VARIABLE, ""), settings.copy()


def _configure(host: Host, own: Settings, shipped: bytes) -> None:
    """Gives `host` the shipped settings over the worker's own, and none from an earlier host."""
    settings = own.copy()
    for name, values in pickle.loads(shipped)._asdict().items():
        getattr(settings, name).update(values)
    environment_of(host).router.settings = settings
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
    register(client, LatestHost(plugin.name))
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
