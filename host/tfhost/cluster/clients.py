"""Gets a Dask client: for an existing cluster, or for a new one on this machine."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfhost.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError

if TYPE_CHECKING:
    from distributed import Client

_LOOPBACK = "127.0.0.1"


def require_distributed() -> None:
    if importlib.util.find_spec("distributed") is None:
        raise FailedPreconditionError(
            "workers need Dask: install tfhost with its 'cluster' extra, or pip install distributed"
        )


def client_for(address: str, timeout: float) -> Client:
    require_distributed()
    from distributed import Client

    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except OSError:
        raise UnavailableError(f"no scheduler answered at {address} within {timeout:g} s") from None
    except ValueError as error:
        raise InvalidArgumentError(f"{address!r} is not a scheduler's address: {error}") from None


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """Worker processes that listen on loopback only, and end with the block."""
    require_distributed()
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            # Dask serves its status routes even without a dashboard, by default on a fixed port.
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            # Dask cannot spill a model, so pausing a worker that holds a large one would stall it.
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
