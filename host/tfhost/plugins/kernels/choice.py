"""Finds the kernels that fit a node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tfhost.graph import Node, dtypes
from tfhost.graph.dtypes import DType
from tfhost.graph.signature import OpSignature
from tfhost.plugins.kernels.registration import KernelEntry, KernelRegistration


class KernelTable:
    """Kernels by op: the highest priority first, and then in the order of their libraries."""

    def __init__(self, registrations: Iterable[KernelRegistration]) -> None:
        self.by_op: dict[str, list[KernelEntry]] = {}
        self._retired: dict[str, tuple[int, str]] = {}
        for registration in registrations:
            for kernel in registration.kernels:
                self.by_op.setdefault(kernel.op, []).append(kernel)
            for name, items, _ in registration.ops:
                if "removed_in" in items:
                    self._retired[name] = int(items["removed_in"][0]), items["explanation"][0]
        for kernels in self.by_op.values():
            kernels.sort(key=lambda kernel: -kernel.priority)

    def fitting(self, node: Node, signature: OpSignature) -> list[KernelEntry]:
        kernels = self.by_op.get(node.op)
        if not kernels:
            return []
        attrs = {**signature.defaults, **node.attrs}
        return [kernel for kernel in kernels if _fits(kernel, attrs)]

    def describe_choices(self, op: str) -> str:
        """For an error: the types that an op's kernels take."""
        choices = [
            ", ".join(
                f"{name}={'|'.join(dtypes.from_number(n).name for n in sorted(numbers))}"
                for name, numbers in kernel.constraints.items()
            )
            or f"the label {kernel.label!r}"
            for kernel in self.by_op.get(op, ())
        ]
        return "; ".join(dict.fromkeys(choices))

    def why_retired(self, op: str, producer: int) -> str | None:
        version, explanation = self._retired.get(op, (producer + 1, ""))
        if producer < version:
            return None
        return f"the op was removed in graph version {version}: {explanation}"


def _fits(kernel: KernelEntry, attrs: Mapping[str, Any]) -> bool:
    for name, numbers in kernel.constraints.items():
        value = attrs.get(name)
        for dtype in value if isinstance(value, tuple) else (value,):
            if not isinstance(dtype, DType) or dtype.number not in numbers:
                return False
    return bool(kernel.label == attrs.get("_kernel", ""))
