"""Run TensorFlow's C plugins and TensorFlow's graphs without TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfhost import cluster, compat, errors, gfile, tfrecord
    from tfhost.cluster.parallel import ParallelDevice
    from tfhost.eager import (
        Device,
        GradientTape,
        RegisterGradient,
        Tensor,
        TensorSpec,
        Variable,
        async_scope,
        check_gradient,
        compute_gradient,
        cond,
        constant,
        custom_gradient,
        device,
        from_dlpack,
        function,
        graph_to_function,
        raw_ops,
        stop_gradient,
        while_loop,
    )
    from tfhost.execute import Session
    from tfhost.execute.model import Model
    from tfhost.graph import Graph, Node
    from tfhost.graph.dtypes import (
        bfloat16,
        complex64,
        complex128,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        string,
        uint8,
        uint16,
        uint32,
        uint64,
    )
    from tfhost.graph.dtypes import bool_ as bool  # noqa: F401
    from tfhost.host import Host, default_host
    from tfhost.ops.core.cancellation import run_limits
    from tfhost.ops.core.registry import register_op
    from tfhost.optimize.optimizer import OptimizeResult

    __version__: str

__all__ = [
    "Device",
    "GradientTape",
    "Graph",
    "Host",
    "Model",
    "Node",
    "OptimizeResult",
    "ParallelDevice",
    "RegisterGradient",
    "Session",
    "Tensor",
    "TensorSpec",
    "Variable",
    "async_scope",
    "bfloat16",
    "check_gradient",
    "cluster",
    "compat",
    "complex64",
    "complex128",
    "compute_gradient",
    "cond",
    "constant",
    "custom_gradient",
    "default_host",
    "device",
    "errors",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "function",
    "gfile",
    "graph_to_function",
    "int8",
    "int16",
    "int32",
    "int64",
    "raw_ops",
    "register_op",
    "run_limits",
    "stop_gradient",
    "string",
    "tfrecord",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "while_loop",
]

# Each name loads on first use, so that file I/O never pays for NumPy or protobuf.
_MODULES = ("cluster", "compat", "errors", "gfile", "tfrecord")
# The other names are element types, or are in `eager`.
_HOMES = {
    "Graph": "graph",
    "Host": "host",
    "Model": "execute.model",
    "Node": "graph",
    "OptimizeResult": "optimize.optimizer",
    "ParallelDevice": "cluster.parallel",
    "Session": "execute",
    "default_host": "host",
    "register_op": "ops.core.registry",
    "run_limits": "ops.core.cancellation",
}


def __getattr__(name: str) -> Any:
    # `bool` stays out of `__all__`, where a star import would hide the built-in.
    if name not in (*__all__, "bool", "__version__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = _load(name)
    return value


def _load(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name in _MODULES:
        return _module(name)
    if name in _HOMES:
        return getattr(_module(_HOMES[name]), name)
    return _module("graph.dtypes").find(name) or getattr(_module("eager"), name)


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
