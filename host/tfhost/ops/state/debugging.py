"""Assertions, printing and the clock."""

from __future__ import annotations

import sys
import time

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph.attrs import to_text
from tfhost.graph.dtypes import Array
from tfhost.ops.core.context import KernelContext, Value
from tfhost.ops.core.registry import op
from tfhost.ops.core.static import no_outputs, scalar, unchanged
from tfhost.terminal import printable_text


def _summary(tensors: list[Array], limit: int) -> str:
    def summarize(tensor: Array) -> str:
        shown = tensor.flat[: limit if limit >= 0 else None]
        words = [to_text(item) if isinstance(item, bytes) else str(item) for item in shown]
        return f"[{' '.join(words)}{'...' if len(shown) < tensor.size else ''}]"

    return " ".join(map(summarize, tensors))


@op("Assert", shape=no_outputs)
def assert_(condition: Array, data: list[Array], *, summarize: int) -> None:
    if condition.size != 1:
        raise InvalidArgumentError(f"the condition has shape {list(condition.shape)}, not []")
    if not condition:
        raise InvalidArgumentError(f"assertion failed: {_summary(data, summarize)}")


@op("Timestamp", shape=scalar)
def timestamp() -> Array:
    return np.array(time.time())


@op("Print", shape=unchanged)
def print_and_pass_on(input: Value, data: list[Array], *, message: str, summarize: int) -> Value:
    print(printable_text(message + _summary(data, summarize)), file=sys.stderr)
    return input


@op("PrintV2", shape=no_outputs)
def print_text(input: Array, *, output_stream: str, end: str, ctx: KernelContext) -> None:
    if output_stream.startswith("file://"):
        ctx.runtime.write_file(output_stream, input.item() + end.encode(), append=True)
    else:
        stream = sys.stdout if output_stream == "stdout" else sys.stderr
        print(printable_text(input.item().decode(errors="replace") + end), end="", file=stream)
