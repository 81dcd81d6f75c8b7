"""The entry points that a library may have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Kind(NamedTuple):
    name: str
    entry_point: str
    # Has `register(gate: Gate, entry: CData) -> Registration`, which calls the entry point and
    # raises PluginError, with the field and the fix, for whatever is wrong with the result.
    module: str


class Registration(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """What was registered, for the cache and the listing: schemes, a device type or ops."""

    @property
    def warnings(self) -> Sequence[str]: ...


# In the order that TensorFlow calls them, on which some plugins rely.
KINDS = (
    Kind("kernel", "TF_InitKernel", "tfhost.plugins.kernels"),
    Kind("graph", "TF_InitGraph", "tfhost.plugins.graph.plugin_pass"),
    Kind("filesystem", "TF_InitPlugin", "tfhost.plugins.filesystem"),
)
