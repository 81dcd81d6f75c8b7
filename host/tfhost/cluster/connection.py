"""A connection to a Dask cluster, which makes its workers' device names resolve."""

from __future__ import annotations

import os
import threading
import time
from concurrent.futures import Future
from typing import Any, Self

from distributed import Client

from tfhost.cluster.clients import client_for
from tfhost.cluster.link import Transport
from tfhost.cluster.remote_device import JOB, RemoteDevice
from tfhost.cluster.shipping import register, ship
from tfhost.cluster.task_table import TaskTable
from tfhost.cluster.worker_state import StatePlugin
from tfhost.eager.core.context import changed, context
from tfhost.eager.core.conversion import constant
from tfhost.eager.core.devices import Device, DeviceName, resolvers
from tfhost.eager.core.tensor import Tensor
from tfhost.eager.variables import Variable
from tfhost.errors import DeadlineExceededError, InvalidArgumentError
from tfhost.graph import dtypes
from tfhost.graph.specs import TensorSpec
from tfhost.host import Host


class Cluster:
    """Made by `tfhost.cluster.connect`. Close it, or use it in a `with` block."""

    def __init__(
        self, client: Client | str, host: Host, workers: int, timeout: float, share_state: bool
    ) -> None:
        deadline = time.monotonic() + timeout
        self._owns_client = isinstance(client, str)
        self._client = client_for(client, timeout) if isinstance(client, str) else client
        if not isinstance(self._client, Client) or self._client.asynchronous:
            raise InvalidArgumentError("connect needs a synchronous Dask Client, or an address")
        self._transport = Transport(self._client, timeout)
        self._id = os.urandom(16).hex()
        self._share_state = share_state
        self._devices: dict[int, RemoteDevice] = {}
        try:
            self._set_up(host, deadline)
            self._wait_for(workers, deadline)
        except BaseException:
            self.close()
            raise
        resolvers.append(self._resolve)

    @property
    def devices(self) -> list[Device]:
        """The workers that are there now. `tfhost.device` takes one of these, or its `name`."""
        return [self._device(number) for number in sorted(self._transport.tasks())]

    def variable(self, name: str, initial_value: Any, *, trainable: bool = True) -> Variable:
        """The variable of this name on the remote device in force, made only if it is not there.

        It stays for as long as its worker, or with `share_state=False` for as long as this
        connection.
        """
        in_force = context.device
        if not isinstance(in_force, RemoteDevice):
            raise InvalidArgumentError(
                "a named variable lives on a worker: make it under `with tfhost.device(...)`"
            )
        device = self._device(in_force.number)
        with changed(device=None, trace=None):
            value = constant(initial_value)
        resource = Tensor(device.named_variable(name, value._array()), dtypes.resource, device)
        return Variable._of_resource(
            resource, TensorSpec(value.shape, value.dtype, name), trainable
        )

    def close(self) -> None:
        """Frees this connection's tensors on the workers. Shared variables stay."""
        if self._resolve in resolvers:
            resolvers.remove(self._resolve)
        for device in self._devices.values():
            device.close()
        if self._owns_client:
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _set_up(self, host: Host, deadline: float) -> None:
        done: Future[None] = Future()

        def register_all() -> None:
            try:
                ship(self._client, host)
                register(self._client, StatePlugin())
                register(self._client, TaskTable())
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

        # Dask waits for every worker to take a plugin, with no time limit of its own.
        threading.Thread(target=register_all, daemon=True).start()
        try:
            done.result(max(0, deadline - time.monotonic()))
        except TimeoutError:
            raise DeadlineExceededError(
                f"the workers did not take the host's plugins within {self._transport.timeout:g} s"
            ) from None

    def _wait_for(self, workers: int, deadline: float) -> None:
        while (count := len(self._transport.tasks())) < workers:
            if time.monotonic() > deadline:
                raise DeadlineExceededError(
                    f"the cluster has {count} of {workers} workers "
                    f"after {self._transport.timeout:g} s"
                )
            time.sleep(0.05)

    def _resolve(self, name: DeviceName) -> Device | None:
        if name._replace(task=0) != DeviceName(JOB):
            return None
        is_known = name.task in self._devices or name.task in self._transport.tasks()
        return self._device(name.task) if is_known else None

    def _device(self, number: int) -> RemoteDevice:
        new = RemoteDevice(self._transport, self._id, number, self._share_state)
        return self._devices.setdefault(number, new)
