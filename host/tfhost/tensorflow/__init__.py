"""Gives TensorFlow itself the filesystems of a tfhost `Host`."""

from __future__ import annotations

from collections.abc import Iterable

from tfhost import lifecycle
from tfhost.host import Host, default_host
from tfhost.tensorflow.bridge import BRIDGE

__all__ = ["register"]


def register(schemes: Iterable[str] | str | None = None, *, host: Host | None = None) -> list[str]:
    """Makes TensorFlow open `schemes` through `host`, or through the default host.

    Without `schemes`, it takes all that the host could serve. A scheme that TensorFlow has already
    is skipped, with a warning if it was named. Returns the schemes that were not skipped.
    """
    named = [schemes] if isinstance(schemes, str) else schemes
    registered = BRIDGE.register(host or default_host(), None if named is None else list(named))
    lifecycle.run_early(lifecycle.Phase.BRIDGE)
    return registered
