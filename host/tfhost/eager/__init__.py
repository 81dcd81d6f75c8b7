"""Eager execution, tracing and gradients: a thin layer over the op registry and the executor.

Every op, whether from `raw_ops`, an operator or a gradient, passes through `dispatch.apply`. That
adds it to the open trace or runs it on a device, and shows it to the recording tapes.
"""

# Importing these registers the gradients of If and While, the operators, and signature calls.
import tfhost.eager.autodiff.control_gradients
import tfhost.eager.core.operators
import tfhost.eager.models  # noqa: F401
from tfhost.eager.autodiff.checker import check_gradient, compute_gradient
from tfhost.eager.autodiff.custom import RegisterGradient, custom_gradient, stop_gradient
from tfhost.eager.autodiff.tape import GradientTape
from tfhost.eager.core.asynchronous import async_scope
from tfhost.eager.core.conversion import constant
from tfhost.eager.core.devices import Device, device
from tfhost.eager.core.dlpack import from_dlpack
from tfhost.eager.core.raw import raw_ops
from tfhost.eager.core.tensor import Tensor
from tfhost.eager.tracing.control_flow import cond, while_loop
from tfhost.eager.tracing.functions import function
from tfhost.eager.tracing.subgraphs import graph_to_function
from tfhost.eager.variables import Variable
from tfhost.graph.specs import TensorSpec

__all__ = [
    "Device",
    "GradientTape",
    "RegisterGradient",
    "Tensor",
    "TensorSpec",
    "Variable",
    "async_scope",
    "check_gradient",
    "compute_gradient",
    "cond",
    "constant",
    "custom_gradient",
    "device",
    "from_dlpack",
    "function",
    "graph_to_function",
    "raw_ops",
    "stop_gradient",
    "while_loop",
]
