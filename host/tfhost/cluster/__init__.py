"""The same model and the same plugins on many machines, through Dask distributed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfhost.cluster.clients import require_distributed
from tfhost.host import Host, default_host

if TYPE_CHECKING:
    from distributed import Client

    from tfhost.cluster.connection import Cluster

__all__ = ["connect"]


def connect(
    client: Client | str,
    host: Host | None = None,
    *,
    workers: int = 1,
    timeout: float = 30,
    share_state: bool = True,
) -> Cluster:
    """Gives a Dask cluster's workers the host's plugins, and makes each of them a device.

    `client` is a `distributed.Client` or a scheduler's address. Waits up to `timeout` seconds for
    that many `workers`; a worker that is later silent for as long counts as lost. Named variables
    are shared with other clients, unless `share_state` is false.
    """
    require_distributed()
    from tfhost.cluster.connection import Cluster

    return Cluster(client, host or default_host(), workers, timeout, share_state)
