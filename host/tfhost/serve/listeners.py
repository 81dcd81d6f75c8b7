"""The two ports: opening them, with TLS if asked, and closing them without losing a request."""

from __future__ import annotations

import asyncio
import logging
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import grpc
from aiohttp import web
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tfhost.errors import InvalidArgumentError, UnavailableError
from tfhost.serve.config import Tls
from tfhost.serve.rest import RestApi
from tfhost.serve.rpc import MODEL_SERVICE, PREDICTION_SERVICE, GrpcApi

DRAIN_SECONDS = 30
# While draining, how long an idle connection stays open: its next request may be on its way.
QUIET_SECONDS = 0.5


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def check_port(host: str, port: int) -> None:
    """So that a port in use is reported before the models are loaded, and with its cause."""
    try:
        family, _, _, _, target = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(target)
    except OSError as error:
        place = address(host, port)
        raise UnavailableError(f"cannot listen on {place}: {error.strerror}") from None


def tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # `ssl` takes a key only from a path, and this one is never on a disk.
        with open(os.memfd_create("key"), "w+b", buffering=0) as file:
            file.write(tls.key + b"\n" + tls.certificate)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
        if tls.client_ca is not None:
            context.load_verify_locations(cadata=tls.client_ca.decode("ascii", "ignore"))
            context.verify_mode = ssl.CERT_REQUIRED
    except (ssl.SSLError, ValueError) as error:
        raise InvalidArgumentError(
            f"TLS needs PEM certificates and their key, without a password: {error}"
        ) from None
    return context


@asynccontextmanager
async def rest_port(api: RestApi, host: str, port: int, tls: Tls | None) -> AsyncIterator[None]:
    # aiohttp answers malformed HTTP with 400 itself, and would log a traceback for each.
    silent = logging.Logger("aiohttp", logging.CRITICAL)
    server = web.Server(api.handle, access_log=None, logger=silent, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=5)
    await runner.setup()
    site = web.TCPSite(runner, host, port, ssl_context=tls and tls_context(tls), backlog=1024)
    try:
        await site.start()
        yield
        # aiohttp's own shutdown would stop reading the bodies that are still arriving.
        api.is_draining = True
        await site.stop()
        await _drain(api, server)
    finally:
        await runner.cleanup()


async def _drain(api: RestApi, server: web.Server) -> None:
    start = last_busy = time.monotonic()
    while True:
        await asyncio.sleep(0.02)
        now, transports = time.monotonic(), [each.transport for each in server.connections]
        # A connection without a transport is closing, once it has sent the rest of its answer.
        if api.admission.in_flight or any(not t or t.get_write_buffer_size() for t in transports):
            last_busy = now
        if not transports or now > min(start + DRAIN_SECONDS, last_busy + QUIET_SECONDS):
            return


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    def __init__(self, api: GrpcApi) -> None:
        self._manager = api.manager

    async def Check(self, request: Any, context: Any) -> Any:
        if request.service not in ("", PREDICTION_SERVICE, MODEL_SERVICE):
            await context.abort(grpc.StatusCode.NOT_FOUND, "there is no such service")
        status = "SERVING" if self._manager.is_ready else "NOT_SERVING"
        return health_pb2.HealthCheckResponse(status=status)

    async def Watch(self, _: Any, context: Any) -> None:
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "use Check")


@asynccontextmanager
async def grpc_port(
    api: GrpcApi, targets: list[str], tls: Tls | None, arguments: Mapping[str, int | str]
) -> AsyncIterator[None]:
    options = {
        "grpc.max_receive_message_length": api.admission.max_request_bytes,
        # Otherwise a second server would share the port, and half of the requests, in silence.
        "grpc.so_reuseport": 0,
        **arguments,
    }
    server = grpc.aio.server(handlers=api.handlers(), options=list(options.items()))
    health_pb2_grpc.add_HealthServicer_to_server(_Health(api), server)
    for target in targets:
        try:
            if tls:
                pair, verifies = (tls.key, tls.certificate), tls.client_ca is not None
                credentials = grpc.ssl_server_credentials([pair], tls.client_ca, verifies)
                server.add_secure_port(target, credentials)
            else:
                server.add_insecure_port(target)
        except RuntimeError:
            raise UnavailableError(f"cannot listen on {target}") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(DRAIN_SECONDS)
