"""The server's life: load the models, open the ports, follow the config, and drain on a signal."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from tfhost.environment import Environment
from tfhost.graph.protos import serving_pb2 as pb
from tfhost.serve import config, listeners, log, memory
from tfhost.serve.admission import Admission
from tfhost.serve.failures import as_error
from tfhost.serve.manager import Manager
from tfhost.serve.rest import RestApi
from tfhost.serve.rpc import GrpcApi
from tfhost.serve.samples import curl_commands
from tfhost.serve.servable import LoadOptions
from tfhost.serve.versions import Retries

# After draining, the time left to a load or a run that is still on a thread.
_EXIT_SECONDS = 5
_SIGNALS = signal.SIGTERM, signal.SIGINT


@dataclass(frozen=True)
class Settings:
    """A port of 0 is not opened, and an interval of 0 means no polling."""

    models: Sequence[pb.ModelConfig]
    # Whether to exit, rather than wait, if a model cannot be loaded at the start.
    needs_models: bool
    config_file: str | None
    config_poll_seconds: float
    allows_reload: bool
    load: LoadOptions
    retries: Retries
    poll_seconds: float
    host: str
    max_request_bytes: int
    rest_port: int
    rest_tls: config.Tls | None
    rest_timeout: float | None
    allows_cors: bool
    metrics_path: str | None
    grpc_port: int
    grpc_socket: str | None
    grpc_tls: config.Tls | None
    grpc_arguments: Mapping[str, int | str]


def serve(environment: Environment, settings: Settings, show: Callable[[str], None]) -> None:
    """Returns after SIGTERM or Ctrl-C. `show` prints a line for the user."""
    memory.use_one_heap()
    asyncio.run(_Server(environment, settings, show).run())


class _Server:
    def __init__(
        self, environment: Environment, settings: Settings, show: Callable[[str], None]
    ) -> None:
        self._files, self._settings, self._show = environment.router, settings, show
        self._manager = Manager(environment, settings.load, settings.retries, settings.poll_seconds)
        self._stop = asyncio.Event()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in _SIGNALS:
            loop.add_signal_handler(number, self._on_signal)
        # As in TensorFlow Serving, a port that accepts means that the models have been loaded.
        loading = asyncio.create_task(self._manager.configure(self._settings.models))
        stopping = asyncio.create_task(self._stop.wait())
        await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
        if not self._stop.is_set():
            loading.result()
            await self._listen()
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()

    def _on_signal(self) -> None:
        """A second signal kills at once."""
        for number in _SIGNALS:
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        log.info("stopping, once the requests in flight are answered")
        self._stop.set()

    async def _listen(self) -> None:
        settings, manager = self._settings, self._manager
        for model in manager.models.values():
            if settings.needs_models and model.problem and not model.loaded:
                raise model.problem
        admission = Admission(manager, settings.max_request_bytes)
        host, ports, lines = settings.host, [], []
        targets = [listeners.address(host, settings.grpc_port)] if settings.grpc_port else []
        targets += [f"unix:{settings.grpc_socket}"] if settings.grpc_socket else []
        if targets:
            rpc = GrpcApi(manager, admission, settings.allows_reload)
            ports.append(
                listeners.grpc_port(rpc, targets, settings.grpc_tls, settings.grpc_arguments)
            )
            lines.append(f"gRPC: {', '.join(targets)}")
        if port := settings.rest_port:
            rest = RestApi(
                manager,
                admission,
                settings.rest_timeout,
                settings.metrics_path,
                settings.allows_cors,
            )
            ports.append(listeners.rest_port(rest, host, port, settings.rest_tls))
            reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            scheme = "https" if settings.rest_tls else "http"
            origin = f"{scheme}://{listeners.address(reachable, port)}"
            lines.append(f"REST: {scheme}://{listeners.address(host, port)}")
            for model in manager.models.values():
                if model.loaded:
                    lines += curl_commands(model.loaded[max(model.loaded)], origin)

        opened = asyncio.Barrier(len(ports) + 1)
        work = asyncio.gather(*(self._hold(port, opened) for port in ports))
        following = asyncio.create_task(self._announce_and_follow(opened, lines))
        try:
            await work
        finally:
            following.cancel()

    async def _hold(self, port: AbstractAsyncContextManager[None], opened: asyncio.Barrier) -> None:
        """A task for each port, so that both drain at the same time."""
        async with port:
            await opened.wait()
            await self._stop.wait()

    async def _announce_and_follow(self, opened: asyncio.Barrier, lines: list[str]) -> None:
        await opened.wait()
        for line in lines:
            self._show(line)
        uri, seconds = self._settings.config_file, self._settings.config_poll_seconds
        current, complaint = self._settings.models, ""
        while uri and seconds > 0:
            await asyncio.sleep(seconds)
            try:
                models = await asyncio.to_thread(config.read_models, self._files, uri)
            except Exception as cause:
                if complaint != (complaint := str(as_error(cause))):
                    log.warning("%s; the models stay as they are", complaint)
                continue
            complaint = ""
            if models != current:
                await self._manager.configure(current := models)
